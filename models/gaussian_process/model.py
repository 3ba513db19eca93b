"""Gaussian process regression."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout
from posterity.core.model import Model
from posterity.core.posterior import ClosedForm, Posterior
from posterity.core.predictive import Forecaster, NormalPredictive
from posterity.core.rows import Rows
from posterity.core.spec import number, whole_number
from posterity.core.variables import Variable
from posterity.densities.density import Density
from posterity.densities.preconditioners import DensePreconditioner
from posterity.distributions.gaussian import covariance_root
from posterity.kernels import RBF
from posterity.kernels.base import Kernel
from posterity.kernels.stationary import Spectral
from posterity.models.common.columns import check_formula, refuse_unresolvable, spread
from posterity.models.common.noise import Noise, Setting, checked_noise
from posterity.models.common.notes import binary_response
from posterity.models.gaussian_process import dense as gp_dense
from posterity.models.gaussian_process import predictions as gp_answers
from posterity.models.gaussian_process.basis import MOST_FUNCTIONS, BasisSolver
from posterity.models.gaussian_process.flat_density import FlatDensity
from posterity.models.gaussian_process.hyperparameters import Hyperparameters, with_defaults
from posterity.models.gaussian_process.one_kernel import OneKernelSolver
from posterity.models.gaussian_process.solver import Solver
from posterity.models.gaussian_process.starts import starts
from posterity.models.gaussian_process.sums import function_sums
from posterity.numerics.arrays import Array, Parameters
from posterity.priors import Exponential, Flat
from posterity.priors.base import ScalarPrior
from posterity.problems.offers import Fitted, offered

_PREDICTION_DRAWS = 500  # each costs a factorisation
_TABLE_DRAWS = 4000  # a few nodes stand for them
_POINT_DRAWS = 4000
_ROWS_PER_FACTORISATION = 4096


@dataclass(frozen=True)
class GaussianProcess(Model, tag="GaussianProcess"):
    """y ~ N(f(x), σ²), with f ~ GP(mean, kernel) integrated out.

    The kernel's settings and the noise are inferred unless they are numbers. `mean` is a
    constant, by default the response's average. Past 5,000 rows give `basis`, the number of
    basis functions along each of one or two inputs, on a box `boundary` times their range.
    `starts` lists dicts of hyperparameters to search from.

    >>> import posterity as po
    >>> model = GaussianProcess("y ~ x", kernel=RBF(1, 1), noise_sd=1, mean=0.0)
    >>> round(po.fit(model, {"x": [0, 0], "y": [1, 3]}).predict({"x": [0]})["mean"].item(), 4)
    1.3333
    """

    formula: str
    _: KW_ONLY
    kernel: Kernel = field(default_factory=RBF)
    noise_sd: Setting | None = None
    noise_variance: Setting | None = None
    mean: float | None = None
    basis: int | tuple[int, ...] | None = None
    boundary: float | tuple[tuple[float, float], ...] = 2.0
    starts: Sequence[Mapping[str, Any]] = ()

    command = "gp"
    title = "Gaussian process"

    def __post_init__(self) -> None:
        check_formula(self.formula)
        if not isinstance(self.kernel, Kernel):
            raise InputError(f"kernel must be one such as kernels.RBF(), not {self.kernel!r}.")
        self._store(**checked_noise(self.noise_sd, self.noise_variance), starts=tuple(self.starts))
        if self.mean is not None:
            self._numbers("mean")
        if not isinstance(self.boundary, tuple) and not number("boundary", self.boundary) > 1:
            raise InputError(f"boundary must be above 1, not {self.boundary}.")

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.formula, features=True)

    def resolve(self, data: Data) -> Self:
        if data.layout.response is None:
            raise InputError(
                f"The formula {self.formula!r} has no response. Write it like 'y ~ x'."
            )
        if self.basis is None and data.count > gp_dense.MOST_ROWS:
            raise InputError(
                f"The dense solver takes up to {gp_dense.MOST_ROWS:,} rows, and there are "
                f"{data.count:,}. For one or two inputs give basis=200 (--set basis=200), which "
                "approximates a stationary kernel at any size. Otherwise fit a subset."
            )
        refuse_unresolvable(data)
        mean = float(data.statistics.mean[-1]) if self.mean is None else self.mean
        scale = self._scale(data, mean)
        kernel = with_defaults(self.kernel, data, scale, boxed=self.basis is not None)
        model = replace(self, mean=mean, kernel=kernel)
        if not (self.noise_sd or self.noise_variance):
            model = replace(model, noise_sd=Exponential(1 / scale))
        if not data.statistics.sd[-1] and model._noise.power_at_zero - data.count <= -2:
            raise InputError(
                f"{data.layout.response} is constant, so the noise collapses to zero and there "
                "is no posterior. Give noise_sd a number."
            )
        return model if self.basis is None else model._with_box(data)

    def notes(self, data: Data, posterior: Posterior) -> tuple[str, ...]:
        layout = data.layout
        numbers = (term for term, c in zip(layout.terms, layout.categorical, strict=True) if not c)
        return binary_response(data, f"smooths such as s({next(numbers, 'x')})")

    def _scale(self, data: Data, mean: float) -> float:
        """The response's spread about `mean`. A few rows may agree more than known noise allows."""
        average, sd = data.statistics.mean[-1], data.statistics.sd[-1]
        known_sd = self._noise.known_sd if self.noise_sd or self.noise_variance else math.nan
        return float(spread(average, np.fmax(np.hypot(sd, average - mean), known_sd)))

    def _with_box(self, data: Data) -> Self:
        size, kernel = len(data.layout.columns), self.kernel
        plain = all(isinstance(leaf, Spectral) and leaf.inputs is None for leaf in kernel.leaves)
        if size > 2 or not plain or any(len(term) > 1 for term in kernel.terms):
            raise InputError(
                "basis= takes one or two inputs, and an RBF or Matérn kernel over all of them, "
                "or a sum of those. Leave it out for other kernels."
            )
        given = self.basis if isinstance(self.basis, tuple | list) else (self.basis,) * size
        counts = tuple(whole_number("basis", count, least=2) for count in given)
        if len(counts) != size or math.prod(counts) > MOST_FUNCTIONS:
            raise InputError(
                f"basis gives the functions along each of the {size} input(s), and their product "
                f"may be at most {MOST_FUNCTIONS:,}, not {counts}."
            )
        if isinstance(self.boundary, tuple):
            return replace(self, basis=counts)
        middle = (data.x.max(axis=0) + data.x.min(axis=0)) / 2
        half = self.boundary * spread(middle, np.ptp(data.x, axis=0)) / 2
        box = tuple(zip((middle - half).tolist(), (middle + half).tolist(), strict=True))
        return replace(self, basis=counts, boundary=box)

    @property
    def _noise(self) -> Noise:
        return Noise.of(self.noise_sd, self.noise_variance)

    def _hyper(self, layout: Layout) -> Hyperparameters:
        return Hyperparameters(self.kernel, self._noise, layout)

    def _solver(self, data: Data) -> Solver:
        assert self.mean is not None, "the model is not resolved"
        hyper = self._hyper(data.layout)
        if isinstance(self.basis, tuple):
            return BasisSolver(hyper, data, self.mean, np.array(self.boundary), self.basis)
        kind = OneKernelSolver if OneKernelSolver.serves(hyper) else gp_dense.DenseSolver
        return kind(hyper, data, self.mean)

    def priors(self, layout: Layout) -> dict[str, object]:
        return self._hyper(layout).described | {"mean": self.mean}

    def without_priors(self, layout: Layout) -> Self:
        def flat(value: object) -> object:
            if isinstance(value, tuple):
                return tuple(map(flat, value))
            return Flat() if isinstance(value, ScalarPrior) else value

        def flattened[T](spec: T, names: Sequence[str]) -> T:
            return replace(spec, **{name: flat(getattr(spec, name)) for name in names})  # type: ignore[type-var]

        leaves = (flattened(leaf, leaf.settings) for leaf in self.kernel.leaves)
        return replace(
            flattened(self, ["noise_sd", "noise_variance"]), kernel=self.kernel.with_leaves(leaves)
        )

    def variables(self, layout: Layout) -> tuple[Variable, ...]:
        # With nothing inferred, the known noise stands in so that there are draws to count.
        return self._hyper(layout).variables or (Variable("noise_sd", reported=False),)

    def description(self, data: Data) -> tuple[str, ...]:
        basis = f", on a basis of {' × '.join(map(str, np.atleast_1d(self.basis or 0)))}"
        return (
            f"Kernel: {' + '.join(self._part_names(data.layout))}{basis if self.basis else ''}",
        )

    def _part_names(self, layout: Layout) -> list[str]:
        hyper = self._hyper(layout)
        return [" * ".join(hyper.names[i] for i in term) for term in hyper.terms]

    def pymc(self, data: Data) -> Any:
        import pymc as pm

        solver = self._solver(data)
        hyper = solver.hyper
        with pm.Model(coords={"row": range(data.count)}) as model:
            values, noise_sd = hyper.pymc()
            each = zip(hyper.leaves, hyper.columns, values, strict=True)
            solver.observe([leaf.pymc(pm.gp.cov, len(at), own) for leaf, at, own in each], noise_sd)
        return model

    def closed_form(self, data: Data) -> ClosedForm | None:
        solver = self._solver(data)
        return None if solver.hyper.size else gp_answers.FixedKernel(solver)

    def density(self, data: Data) -> Density:
        from posterity.densities.tuned import TunedDensity

        solver = self._solver(data)
        hyper = solver.hyper
        if not hyper.size:
            raise InputError(
                "Every hyperparameter is fixed, so the answer is exact and there is nothing to "
                "sample or verify. Use method 'auto', or give a hyperparameter a prior."
            )

        def starts_for(rng: np.random.Generator) -> list[DensePreconditioner]:
            return starts(hyper, data, self._scale(data, solver.mean), self.starts, rng)

        kind: Callable[..., Density] = TunedDensity
        if hyper.flat:
            kind = partial(FlatDensity, hyper=hyper)
        return kind(
            hyper.space,
            solver.likelihood(),
            starts_for,
            hyper.noise.derive,
            lambda: self.pymc(data),
            hyper.proper,
        )

    def predictive(self, data: Data, parameters: Parameters, rows: Rows) -> NormalPredictive:
        solver = self._solver(data)
        return gp_answers.predictive(solver, solver.hyper.thetas(parameters), rows.x)

    def forecaster(self, data: Data, posterior: Posterior) -> Forecaster:
        from posterity.models.gaussian_process.forecast import forecaster

        solver, few = self._thinned(data, posterior)
        return forecaster(solver, solver.hyper.thetas(posterior.thinned(_TABLE_DRAWS).draws), few)

    def function_sums(
        self, data: Data, posterior: Posterior, rows: Rows, factors: Any, rng: np.random.Generator
    ) -> Array:
        solver, thetas = self._thinned(data, posterior, posterior.size)
        draws = _POINT_DRAWS if posterior.kind == "point" else posterior.size
        return function_sums(solver, thetas, rows.x, factors, draws, rng)

    def _thinned(
        self, data: Data, posterior: Posterior, most: int = _PREDICTION_DRAWS
    ) -> tuple[Solver, Array]:
        solver = self._solver(data)
        return solver, solver.hyper.thetas(posterior.thinned(most).draws)

    def rows_per_block(self, draws: int) -> int:
        return _ROWS_PER_FACTORISATION

    def log_likelihood(self, data: Data, parameters: Parameters) -> Array:
        """log p(yₙ | the other rows, θ), which is what leave-one-out must reweigh by."""
        solver = self._solver(data)
        return gp_answers.left_out(solver, solver.hyper.thetas(parameters)).log_likelihood(data.y)

    def left_out(self, data: Data, parameters: Parameters, positions: Array) -> NormalPredictive:
        solver = self._solver(data)
        return gp_answers.left_out(solver, solver.hyper.thetas(parameters), positions)

    def average_noise(self, data: Data, parameters: Parameters) -> Array:
        hyper = self._hyper(data.layout)
        return np.array([hyper.noise_variance(theta) for theta in hyper.thetas(parameters)])

    def log_likelihood_cost(self, data: Data) -> float:
        order = self._solver(data).order
        return data.count * max(order**2 / 30_000, 1)

    def checks(self, data: Data, posterior: Posterior) -> tuple[Check, ...]:
        solver, thetas = self._thinned(data, posterior, 100)
        return solver.checks(thetas)

    @offered
    def log_marginal_likelihood(self, fitted: Fitted) -> float:
        """log p(y | hyperparameters) at a point fit, or at the posterior medians."""
        solver, thetas = self._thinned(fitted.data, fitted.posterior, fitted.posterior.size)
        return solver.value(np.median(thetas, axis=0))

    @offered
    def parts(self, fitted: Fitted, new: Any) -> pd.DataFrame:
        """`mean[PART]` and `sd[PART]` of each additive part. With the constant they sum to f."""
        solver, thetas = self._thinned(fitted.data, fitted.posterior)

        def columns(rows: Rows) -> dict[str, Array]:
            x = rows.x
            solver.guard(x, thetas)
            terms = solver.hyper.terms
            (both,) = gp_answers.for_each(
                solver, thetas, lambda given: (np.array([given.marginal(x, [t]) for t in terms]),)
            )
            found = {}
            for i, name in enumerate(self._part_names(fitted.data.layout)):
                means, variances = both[:, i, 0], both[:, i, 1]
                found[f"mean[{name}]"] = means.mean(axis=0)
                found[f"sd[{name}]"] = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
            return found

        return fitted.by_row(new, columns)

    @offered
    def function_draws(
        self,
        fitted: Fitted,
        new: Any,
        draws: int = 20,
        prior: bool = False,
        seed: int | None = None,
    ) -> Array:
        """(draws, rows): the function at all rows of `new` jointly, without noise."""
        rows, rng = fitted.rows(fitted.read(new)), fitted.generator(seed)
        x = rows.x
        draws = whole_number("draws", draws, most=10_000)
        if not rows.complete.all() or not 0 < len(x) <= gp_dense.MOST_ROWS:
            raise InputError(
                f"Joint draws take from 1 to {gp_dense.MOST_ROWS:,} rows, with no missing inputs."
            )
        solver, thetas = self._thinned(fitted.data, fitted.posterior, fitted.posterior.size)
        hyper = solver.hyper
        if prior and hyper.size and fitted.posterior.kind != "point":
            if not hyper.proper:
                raise InputError("A flat prior cannot be drawn from. Give proper priors.")
            density = self.density(fitted.data)
            thetas = hyper.thetas(density.constrain(density.sample_prior(draws, rng)))
        elif not prior:
            solver.guard(x, thetas)
        chosen = rng.permutation(np.resize(rng.permutation(len(thetas)), draws))
        functions = rng.standard_normal((draws, len(x)))
        for row in np.unique(chosen):
            if prior:
                mean, cov = (
                    np.zeros(len(x)),
                    gp_dense.covariance(hyper, hyper.values(thetas[row]), x, x, hyper.terms),
                )
            else:
                mean, cov = solver.condition(thetas[row]).joint(x)
            functions[chosen == row] = (
                solver.mean + mean + functions[chosen == row] @ covariance_root(cov).T
            )
        return functions

    @offered
    def leave_one_out(self, fitted: Fitted) -> pd.DataFrame:
        """Each training row's `mean`, `sd` and `log_density`, predicted from the other rows."""
        each = gp_answers.left_out(*self._thinned(fitted.data, fitted.posterior))
        log_densities = each.log_likelihood(fitted.data.y)
        weights = special.softmax(-log_densities, axis=0)  # these take the row out of p(θ | y)
        mean = (weights * each.mean).sum(axis=0)
        variance = (weights * ((each.mean - mean) ** 2 + each.noise_variance)).sum(axis=0)
        log_density = math.log(len(weights)) - special.logsumexp(-log_densities, axis=0)
        return pd.DataFrame(
            {"mean": mean, "sd": np.sqrt(variance), "log_density": log_density}, fitted.row_index()
        )
