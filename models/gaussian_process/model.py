"""Gaussian process regression."""

import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import InputError, counted
from posterity.core.layout import Inputs
from posterity.core.posterior import ClosedForm, Posterior
from posterity.core.predictive import Forecaster, NormalPredictive
from posterity.core.rows import Rows
from posterity.core.spec import number, whole_number
from posterity.core.variables import Variable
from posterity.densities.density import Density
from posterity.distributions.gaussian import covariance_root
from posterity.kernels import RBF
from posterity.kernels.base import Kernel
from posterity.kernels.stationary import Spectral
from posterity.models.common.columns import check_formula, refuse_unresolvable, spread
from posterity.models.common.kernel_settings import with_defaults
from posterity.models.common.noise import Noise, Setting, as_sd, checked_noise
from posterity.models.common.notes import binary_response
from posterity.models.gaussian_process import dense, predictions
from posterity.models.gaussian_process.approximation import LOSS, Approximation
from posterity.models.gaussian_process.basis import MOST_FUNCTIONS, BasisSolver
from posterity.models.gaussian_process.flat_density import FlatDensity
from posterity.models.gaussian_process.hyperparameters import Hyperparameters
from posterity.models.gaussian_process.one_kernel import OneKernelSolver
from posterity.models.gaussian_process.solver import Conditioned, Solver
from posterity.models.gaussian_process.starts import starts
from posterity.models.gaussian_process.sums import function_sums
from posterity.numerics.arrays import Array, Parameters
from posterity.priors import Exponential, Flat
from posterity.priors.base import ScalarPrior
from posterity.problems.model import BoundModel, Model
from posterity.problems.offers import Fitted, offered

_PREDICTION_DRAWS = 500  # each costs a factorisation
_TABLE_DRAWS = 4000  # a quadrature rule picks a few of them to factorise
_POINT_DRAWS = 4000
_ROWS_PER_FACTORISATION, _CELLS_PER_BLOCK = 4096, 2**21
_TYPICAL_ROWS = 1000  # of a prediction, whose draws may not depend on how many rows it has
_MOST_EXACT_ROWS = 500  # or twice that, where series serve a kernel's one lengthscale
_LEAST_EMULATED_COST = 100_000
_COARSENESS = 50.0  # rounding grows with the rows and with the signal over the noise


@dataclass(frozen=True)
class GaussianProcess(Model, tag="GaussianProcess"):
    """y ~ N(f(x), σ²), with f ~ GP(mean, kernel) integrated out.

    The kernel's settings and the noise are inferred unless they are numbers. `mean` is a
    constant, by default the response's average. On many rows the fit chooses an `approximation`,
    unless it must be `exact`, or is given a `basis`: the number of sines along each of one or two
    inputs, on a box `boundary` times their range. `starts` lists dicts of hyperparameters to search
    from.

    With another `family`, such as "bernoulli", it is a `Regression` on an intercept and `gp()` of
    the formula's inputs.

    >>> import posterity as po
    >>> model = GaussianProcess("y ~ x", kernel=RBF(1, 1), noise_sd=1, mean=0.0)
    >>> round(po.fit(model, {"x": [0, 0], "y": [1, 3]}).predict({"x": [0]})["mean"].item(), 4)
    1.3333
    """

    formula: str
    family: Any = "gaussian"
    _: KW_ONLY
    kernel: Kernel = field(default_factory=RBF)
    noise_sd: Setting | None = None
    noise_variance: Setting | None = None
    mean: float | None = None
    basis: int | tuple[int, ...] | None = None
    boundary: float | tuple[tuple[float, float], ...] = 2.0
    starts: Sequence[Mapping[str, Any]] = ()
    exact: bool = False
    approximation: Approximation | None = None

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
        if not isinstance(self.exact, bool) or (self.exact and self.basis):
            raise InputError("exact must be True or False, and a basis is not exact.")
        if not isinstance(self.approximation, Approximation | None):
            raise InputError("The fit chooses the approximation. Leave it out, or give exact=True.")
        is_set = self.mean is not None or self.basis or self.starts or self.exact
        if (preset := self._preset) and is_set:
            raise InputError(
                f"mean=, basis=, exact= and starts= are for a Gaussian response. {preset.title} "
                "has an intercept, and chooses the others itself. Leave them out."
            )

    @property
    def _preset(self) -> Model | None:
        """None for a plain Gaussian response, whose function is integrated out."""
        if self.family == "gaussian":
            return None
        from posterity.models.regression.presets import LatentProcess

        noise = as_sd(self.noise_sd, self.noise_variance)
        return LatentProcess.unless_gaussian(self.formula, self.family, self.kernel, noise)

    @property
    def inputs(self) -> Inputs:
        return preset.inputs if (preset := self._preset) else Inputs(self.formula, features=True)

    @property
    def memorises_rows(self) -> bool:
        return self.approximation is not None and bool(self.approximation.points)

    def impossible(self, rows: Rows) -> Iterable[tuple[Array, str]]:
        return preset.impossible(rows) if (preset := self._preset) else ()

    def baseline_model(self, formula: str) -> Model | None:
        return preset.baseline_model(formula) if (preset := self._preset) else None

    def bind(self, data: Data) -> BoundModel:
        return preset.bind(data) if (preset := self._preset) else super().bind(data)

    def resolve(self, data: Data) -> Model:  # type: ignore[override]
        if preset := self._preset:
            return preset.resolve(data)
        if data.layout.response is None:
            raise InputError(
                f"The formula {self.formula!r} has no response. Write it like 'y ~ x'."
            )
        if self.exact and data.count > dense.MOST_ROWS:
            raise InputError(
                f"Exact algebra takes up to {dense.MOST_ROWS:,} rows, and there are "
                f"{data.count:,}. Leave out exact=True."
            )
        refuse_unresolvable(data)
        mean = float(data.statistics.mean[-1]) if self.mean is None else self.mean
        scale = self._scale(data, mean)
        kernel = with_defaults(
            self.kernel, data.layout, data.x, scale, boxed=self.basis is not None
        )
        model = replace(self, mean=mean, kernel=kernel)
        if not (self.noise_sd or self.noise_variance):
            model = replace(model, noise_sd=Exponential(1 / scale))
        if not data.statistics.sd[-1] and model._noise.power_at_zero - data.count <= -2:
            raise InputError(
                f"{data.layout.response} is constant, so the noise collapses to zero and there "
                "is no posterior. Give noise_sd a number."
            )
        return model._approximated(data, scale) if self.basis is None else model._with_box(data)

    def _approximated(self, data: Data, scale: float) -> Self:
        assert self.mean is not None
        hyper = Hyperparameters(self.kernel, self._noise, data.layout)
        most = _MOST_EXACT_ROWS * (2 if OneKernelSolver.serves(hyper) and hyper.size <= 3 else 1)
        if self.exact or data.count <= (most if hyper.size else dense.MOST_ROWS):
            return replace(self, approximation=None)
        settings = f"{hyper.described}{self.kernel}{self.mean}".encode()
        digest = zlib.crc32(data.x.tobytes() + data.y.tobytes() + settings)
        if self.approximation and self.approximation.digest == digest:
            return self
        from posterity.models.gaussian_process.growth import Growth

        found = Growth(hyper, data, self.mean).grown(scale, self.starts)
        return replace(self, approximation=replace(found, digest=digest))

    def _scale(self, data: Data, mean: float) -> float:
        """The response's spread about `mean`. A few rows may agree more than known noise allows."""
        average, sd = data.statistics.mean[-1], data.statistics.sd[-1]
        known_sd = self._noise.known_sd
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
                f"basis gives the functions along each input. It needs {counted(size, 'number')}, "
                f"whose product may be at most {MOST_FUNCTIONS:,}, not {counts}."
            )
        if isinstance(self.boundary, tuple):
            return replace(self, basis=counts)
        middle = (data.x.max(axis=0) + data.x.min(axis=0)) / 2
        half = self.boundary * spread(middle, np.ptp(data.x, axis=0)) / 2
        box = tuple(zip((middle - half).tolist(), (middle + half).tolist(), strict=True))
        return replace(self, basis=counts, boundary=box)

    @property
    def _noise(self) -> Noise:
        return Noise(as_sd(self.noise_sd, self.noise_variance) or math.nan)


class BoundGaussianProcess(BoundModel, of=GaussianProcess):
    model: GaussianProcess
    has_latent_function = True

    @cached_property
    def _hyper(self) -> Hyperparameters:
        return Hyperparameters(self.model.kernel, self.model._noise, self.layout)

    def _solver(self) -> Solver:
        """A new one each time, since a solver keeps large matrices."""
        model, data = self.model, self.data
        assert model.mean is not None, "the model is not resolved"
        if isinstance(model.basis, tuple):
            return BasisSolver(self._hyper, data, model.mean, np.array(model.boundary), model.basis)
        if model.approximation:
            from posterity.models.gaussian_process.growth import solver_of

            return solver_of(self._hyper, data, model.mean, model.approximation)
        kind = OneKernelSolver if OneKernelSolver.serves(self._hyper) else dense.DenseSolver
        return kind(self._hyper, data, model.mean)

    @property
    def priors(self) -> dict[str, object]:
        return self._hyper.described | {"mean": self.model.mean}

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        # With nothing inferred, the known noise is a variable, so that the fit has draws.
        return self._hyper.variables or (Variable("noise_sd", reported=False),)

    def pymc(self) -> Any:
        import pymc as pm

        solver, hyper = self._solver(), self._hyper
        with pm.Model(coords={"row": range(self.data.count)}) as model:
            values, noise_sd = hyper.pymc()
            each = zip(hyper.leaves, hyper.columns, values, strict=True)
            solver.observe([leaf.pymc(pm.gp.cov, len(at), own) for leaf, at, own in each], noise_sd)
        return model

    @cached_property
    def closed_form(self) -> ClosedForm | None:
        return None if self._hyper.size else predictions.FixedKernel(self._solver())

    def new_density(self) -> Density:
        from posterity.densities.tuned import TunedDensity

        solver, hyper = self._solver(), self._hyper
        if not hyper.size:
            raise InputError(
                "Every hyperparameter is fixed, so the answer is exact and there is nothing to "
                "sample or verify. Use method 'auto', or give a hyperparameter a prior."
            )

        scale = self.model._scale(self.data, solver.mean)
        starts_for: Callable[..., Any] = partial(starts, hyper, self.data, scale, self.model.starts)
        likelihood, definition = solver.likelihood(), self._definition
        if found := self.model.approximation:
            starts_for, definition = (lambda _: [found.gaussian]), hyper.pymc_priors
            plateaus = hyper.plateaus if likelihood.cost >= _LEAST_EMULATED_COST else None
            likelihood = replace(likelihood, plateaus=plateaus, coarseness=_COARSENESS)
        kind: Callable[..., Density] = TunedDensity
        if hyper.flat:
            kind = partial(FlatDensity, hyper=hyper)
        return kind(hyper.space, likelihood, starts_for, lambda _: {}, definition, hyper.proper)

    def without_priors(self) -> BoundModel:
        def flat(value: object) -> object:
            if isinstance(value, tuple):
                return tuple(map(flat, value))
            return Flat() if isinstance(value, ScalarPrior) else value

        def flattened[T](spec: T, names: Sequence[str]) -> T:
            return replace(spec, **{name: flat(getattr(spec, name)) for name in names})  # type: ignore[type-var]

        leaves = (flattened(leaf, leaf.settings) for leaf in self.model.kernel.leaves)
        model = replace(self.model, noise_sd=flat(self.model._noise.setting), noise_variance=None)  # type: ignore[arg-type]
        model = replace(model, kernel=model.kernel.with_leaves(leaves))
        return model.bind(self.data)

    def checks(self, posterior: Posterior) -> tuple[Check, ...]:
        return self._solver().checks(self._hyper.thetas(posterior.thinned(100).draws))

    def refined(self, posterior: Posterior) -> BoundModel | None:
        model = self.model
        if all(check.passed or check.name != LOSS for check in posterior.checks):
            return None
        from posterity.models.gaussian_process.growth import Growth

        assert model.approximation is not None and model.mean is not None  # noqa: PT018
        theta = np.median(self._hyper.thetas(posterior.draws), axis=0)
        found = Growth(self._hyper, self.data, model.mean).refined(model.approximation, theta)
        return replace(model, approximation=found).bind(self.data) if found else None

    def finished(self, posterior: Posterior) -> Posterior:
        if not (self.model.approximation and posterior.evidence):
            return posterior
        return replace(posterior, evidence=replace(posterior.evidence, kind="approximation"))

    def _affordable(self, parameters: Parameters, rows: int) -> tuple[Solver, Array]:
        """θ for each draw. If they are too many to predict from, evenly spaced ones stand in."""
        solver, thetas = self._solver(), self._hyper.thetas(parameters)
        count = min(solver.affordable(rows), len(thetas))
        return solver, thetas[np.arange(len(thetas)) % count * len(thetas) // count]

    def predictive(self, parameters: Parameters, rows: Rows) -> NormalPredictive:
        return predictions.predictive(*self._affordable(parameters, _TYPICAL_ROWS), rows.x)

    def forecaster(self, posterior: Posterior) -> Forecaster:
        from posterity.models.gaussian_process.forecast import forecaster

        solver, few = self._thinned(posterior)
        if solver.affordable(_TYPICAL_ROWS) < _PREDICTION_DRAWS:
            return lambda rows: predictions.predictive(solver, few, rows.x)
        return forecaster(solver, solver.hyper.thetas(posterior.thinned(_TABLE_DRAWS).draws), few)

    def function_sums(
        self,
        posterior: Posterior,
        rows: Rows,
        factors: Any,
        rng: np.random.Generator,
        jointly: bool = True,
        origins: Array | None = None,
    ) -> Array:
        solver, thetas = self._thinned(posterior, posterior.size)
        draws = _POINT_DRAWS if posterior.kind == "point" else posterior.size
        return function_sums(solver, thetas, rows.x, factors, draws, rng, jointly, origins)

    def _thinned(
        self, posterior: Posterior, most: int = _PREDICTION_DRAWS, rows: int = _TYPICAL_ROWS
    ) -> tuple[Solver, Array]:
        most = min(most, (solver := self._solver()).affordable(rows))
        return solver, self._hyper.thetas(posterior.thinned(most).draws)

    def rows_per_block(self, draws: int) -> int:
        return _ROWS_PER_FACTORISATION

    def rows_per_forecast(self, draws: int) -> int:
        few = self._solver().affordable(_TYPICAL_ROWS)
        return max(_ROWS_PER_FACTORISATION, _CELLS_PER_BLOCK // few)

    def log_likelihood(self, parameters: Parameters, some: slice = slice(None)) -> Array:
        """log p(yₙ | the other rows, θ), which gives the importance weights for leave-one-out."""

        def scores(given: Conditioned) -> tuple[Array]:
            errors, variances = (each[some] for each in given.leave_one_out())
            return (NormalPredictive(0 * errors, variances).log_likelihood(errors),)

        return predictions.for_each(*self._affordable(parameters, self.data.count), scores)[0]

    def left_out(self, parameters: Parameters, positions: Array) -> NormalPredictive:
        return predictions.left_out(*self._affordable(parameters, self.data.count), positions)

    def average_noise(self, parameters: Parameters) -> Array:
        hyper = self._hyper
        return np.array([hyper.noise_variance(theta) for theta in hyper.thetas(parameters)])

    @property
    def log_likelihood_cost(self) -> float:
        order = self._solver().order
        return self.data.count * max(order**2 / 30_000, 1)

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        return (f"Kernel: {' + '.join(self._part_names())}, {self._solver().description}",)

    def _part_names(self) -> list[str]:
        return [" * ".join(self._hyper.names[i] for i in term) for term in self._hyper.terms]

    def notes(self, posterior: Posterior) -> tuple[str, ...]:
        layout = self.layout
        numbers = (term for term, c in zip(layout.terms, layout.categorical, strict=True) if not c)
        return binary_response(self.data, f"smooths such as s({next(numbers, 'x')})")

    @offered
    def log_marginal_likelihood(self, fitted: Fitted) -> float:
        """log p(y | hyperparameters) at a point fit, or at the posterior medians."""
        return self._solver().value(np.median(self._hyper.thetas(fitted.posterior.draws), axis=0))

    @offered
    def parts(self, fitted: Fitted, new: Any) -> pd.DataFrame:
        """`mean[PART]` and `sd[PART]` of each additive part. With the constant they sum to f."""
        solver, thetas = self._thinned(fitted.posterior)

        def columns(rows: Rows) -> dict[str, Array]:
            x = rows.x
            solver.guard(x, thetas)
            terms = solver.hyper.terms
            (both,) = predictions.for_each(
                solver, thetas, lambda given: (np.array([given.marginal(x, [t]) for t in terms]),)
            )
            found = {}
            for i, name in enumerate(self._part_names()):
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
        if not rows.complete.all() or not 0 < len(x) <= dense.MOST_ROWS:
            raise InputError(
                f"Joint draws take from 1 to {dense.MOST_ROWS:,} rows, with no missing inputs."
            )
        solver, thetas = self._thinned(fitted.posterior, fitted.posterior.size)
        hyper = solver.hyper
        if prior and hyper.size and fitted.posterior.kind != "point":
            if not hyper.proper:
                raise InputError("A flat prior cannot be drawn from. Give proper priors.")
            thetas = hyper.thetas(self.density.constrain(self.density.sample_prior(draws, rng)))
        elif not prior:
            solver.guard(x, thetas)
        chosen = rng.permutation(np.resize(rng.permutation(len(thetas)), draws))
        functions = rng.standard_normal((draws, len(x)))
        for row in np.unique(chosen):
            if prior:
                mean = np.zeros(len(x))
                cov = dense.covariance(hyper, hyper.values(thetas[row]), x, x, hyper.terms)
            else:
                mean, cov = solver.condition(thetas[row]).joint(x)
            functions[chosen == row] = (
                solver.mean + mean + functions[chosen == row] @ covariance_root(cov).T
            )
        return functions

    @offered
    def leave_one_out(self, fitted: Fitted) -> pd.DataFrame:
        """Each training row's `mean`, `sd` and `log_density`, predicted from the other rows."""
        each = predictions.left_out(*self._thinned(fitted.posterior, rows=self.data.count))
        log_densities = each.log_likelihood(self.data.y)
        weights = special.softmax(-log_densities, axis=0)  # these take the row out of p(θ | y)
        mean = (weights * each.mean).sum(axis=0)
        variance = (weights * ((each.mean - mean) ** 2 + each.noise_variance)).sum(axis=0)
        log_density = math.log(len(weights)) - special.logsumexp(-log_densities, axis=0)
        return pd.DataFrame(
            {"mean": mean, "sd": np.sqrt(variance), "log_density": log_density}, fitted.row_index()
        )
