"""Support vector regression."""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs
from posterity.core.posterior import Posterior
from posterity.core.predictive import Forecaster
from posterity.core.rows import Rows
from posterity.core.solution import Solution
from posterity.core.spec import Tuned, number, one_of, whole_number
from posterity.core.variables import Variable
from posterity.kernels import RBF, Linear
from posterity.models.common.columns import check_formula, check_switch, spread
from posterity.models.common.point_predictive import PointPredictive
from posterity.models.penalised.base import check_columns, not_negative
from posterity.models.penalised.ridge import Ridge
from posterity.models.penalised.svr_solver import Tube, radial_sum
from posterity.numerics.arrays import Array, Parameters
from posterity.problems.model import BoundModel, PointModel
from posterity.system.progress import Progress

_MOST_KERNEL_ROWS = 50_000
# libsvm holds an RBF kernel in single precision, which alone leaves a gap that grows with the cost:
# on the diabetes data, 3e-5 at a cost of 1e4 and 8e-4 at 1e5. The linear solver has no such floor.
_RBF_GAP, _LINEAR_GAP = 1e-3, 1e-4


@dataclass(frozen=True)
class SupportVectorRegression(PointModel, tag="SupportVectorRegression"):
    """Minimise ‖w‖²/2 + cost·Σ max(0, |y − f(x)| − epsilon). The intercept is free.

    `kernel` is "linear", "rbf", or `kernels.RBF(lengthscale)` with known lengthscales.
    Settings that are left out are scaled to the data. `rows` is filled in by the fit.

    >>> import posterity as po
    >>> model = SupportVectorRegression("y ~ x", cost=100, epsilon=0.5)
    >>> po.fit(model, {"x": [0, 1, 2], "y": [0, 2, 4]}).summary()["mean"].round(3).tolist()
    [0.5, 1.5]
    """

    formula: str
    _: KW_ONLY
    kernel: str | RBF | Linear = "linear"
    cost: float | None = None
    epsilon: float | None = None
    standardize: bool | None = None
    """By default true for the linear kernel, unless a cost is given in the columns' units."""
    rows: int | None = field(default=None, repr=False)

    command = "svr"
    title = "Support vector regression"

    def __post_init__(self) -> None:
        check_formula(self.formula)
        if self.standardize is not None:
            check_switch("standardize", self.standardize)
        self._store(kernel=_checked_kernel(self.kernel))
        if self.cost is not None:
            self._store(cost=number("cost", self.cost, positive=True))
        if self.epsilon is not None:
            self._store(epsilon=not_negative("epsilon", self.epsilon))
        if self.rows is not None:
            whole_number("rows", self.rows, most=_MOST_KERNEL_ROWS)

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.formula, features=isinstance(self.kernel, RBF))

    @property
    def memorises_rows(self) -> bool:
        return isinstance(self.kernel, RBF)

    def _units(self, data: Data) -> Array:
        """What each column is divided by."""
        spreads = spread(data.statistics.mean, data.statistics.sd)[:-1]
        return spreads if self.standardize else np.ones(len(spreads))

    def resolve(self, data: Data) -> Self:
        radial = isinstance(self.kernel, RBF)
        if self.standardize is None:
            return replace(self, standardize=not radial and self.cost is None).resolve(data)
        if radial and data.count > _MOST_KERNEL_ROWS:
            raise InputError(
                f"{data.count:,} rows are past the limit of {_MOST_KERNEL_ROWS:,} for the rbf "
                "kernel. Fit a sample, or use the linear kernel on a basis."
            )
        if not radial and data.layout.intercept is None:
            raise InputError("Support vector regression has an intercept. Remove the 0 or -1.")
        check_columns(data)
        statistics, units = data.statistics, self._units(data)
        spreads = spread(statistics.mean, statistics.sd)
        scale = float(spreads[-1])
        model = replace(self, epsilon=0.1 * scale if self.epsilon is None else self.epsilon)
        if not isinstance(self.kernel, RBF):
            return replace(model, cost=self.cost or scale / self._mild_penalty(data))
        lengthscale = self.kernel.lengthscale
        if lengthscale is None:
            lengthscale = tuple((spreads[:-1] / units * math.sqrt(len(units) / 2)).tolist())
        if np.size(lengthscale) not in (1, len(units)):
            raise InputError(
                f"lengthscale has {len(lengthscale)} numbers. Give one, or one for each of the "
                f"{len(units)} inputs: {', '.join(data.layout.columns[:8])}."
            )
        return replace(model, kernel=RBF(lengthscale), cost=self.cost or scale, rows=data.count)

    def _mild_penalty(self, data: Data) -> float:
        """A penalty no larger than the least variance of a column, nor than ridge would choose.

        Ridge's choice is the smaller where y follows the difference between like columns.
        """
        sds = data.statistics.sd[:-1] / self._units(data)
        ridge = Ridge(self.formula, standardize=self.standardize).resolve(data).penalty
        assert isinstance(ridge, Tuned)
        return float(min(min(sds[sds > 0], default=1) ** 2, ridge.value or math.inf))


class BoundSupportVectors(BoundModel, of=SupportVectorRegression):
    model: SupportVectorRegression

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        if not isinstance(self.model.kernel, RBF):
            return (Variable("coef", {"term": self.layout.columns}),)
        # A slot for every row gives each resample of the bootstrap the same shapes.
        slots, inputs = {"slot": tuple(range(self.model.rows or 0))}, {"input": self.layout.columns}
        return (
            Variable("intercept"),
            Variable("lengthscale", inputs),
            Variable("weights", slots, reported=False),
            Variable("support", {**slots, **inputs}, reported=False),
        )

    def solve(self, rng: np.random.Generator) -> Solution:
        model, data = self.model, self.data
        assert model.cost is not None, "the model is not resolved"
        mean, sd, units = data.statistics.mean, data.statistics.sd, model._units(data)
        scale = spread(mean, sd)[-1]
        if isinstance(model.kernel, RBF):
            units = units * model.kernel.lengthscale
        x, y = (data.x - mean[:-1]) / units * (sd[:-1] > 0), (data.y - mean[-1]) / scale
        tube = Tube(x, y, model.cost / scale, (model.epsilon or 0.0) / scale)
        with Progress("Solving"):
            weights, level, gap = tube.radial() if isinstance(model.kernel, RBF) else tube.linear()
        weights, intercept, records = scale * weights, mean[-1] + scale * level, {}
        if isinstance(model.kernel, RBF):
            support = np.where(weights[:, None] != 0, data.x, 0)
            found = {"intercept": intercept, "lengthscale": units}
            found |= {"weights": weights, "support": support}
            records["support_vectors"] = np.array(np.count_nonzero(weights))
        else:
            found = {"coef": weights / units}
            found["coef"][self.layout.intercept] = intercept - mean[:-1] @ found["coef"]
        advice = "The solver stopped short of the minimum. Lower the cost, or set standardize=True."
        most = _RBF_GAP if isinstance(model.kernel, RBF) else _LINEAR_GAP
        check = Check.at_most("relative duality gap", gap, most, advice)
        return Solution(
            {name: np.array([value]) for name, value in found.items()}, (check,), records
        )

    def predictive(self, parameters: Parameters, rows: Rows) -> PointPredictive:
        if not isinstance(self.model.kernel, RBF):
            return PointPredictive(parameters["coef"] @ rows.x.T)
        fits = (parameters[name] for name in ("intercept", "lengthscale", "weights", "support"))
        means = [
            intercept
            + radial_sum(rows.x / length, support[weights != 0] / length, weights[weights != 0])
            for intercept, length, weights, support in zip(*fits, strict=True)
        ]
        return PointPredictive(np.array(means))

    def shortcuts(self, posterior: Posterior) -> dict[str, Forecaster]:
        # The mean of several fits is the mean function, not the mean of their support vectors.
        return {"mean": partial(self.predictive, posterior.draws)}

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        model, count = self.model, posterior.records.get("support_vectors")
        kernel = "rbf" if isinstance(model.kernel, RBF) else "linear"
        columns = ", on standardised columns" if model.standardize else ""
        line = f"Kernel: {kernel}{columns}; cost = {model.cost:.6g}, epsilon = {model.epsilon:.6g}."
        return (line,) if count is None else (line, f"Support vectors: {int(count):,}")


def _checked_kernel(kernel: object) -> str | RBF:
    if isinstance(kernel, str):
        one_of("kernel", kernel, "linear", "rbf")
        return RBF() if kernel == "rbf" else kernel
    if kernel == Linear():
        return "linear"
    if isinstance(kernel, RBF) and kernel.amplitude in (None, 1) and kernel.inputs is None:
        if kernel.shared and kernel.lengthscale is None:
            raise InputError("A shared lengthscale has no default here. Give RBF a number.")
        each = kernel.lengthscale if isinstance(kernel.lengthscale, tuple) else [kernel.lengthscale]
        if isinstance(each[0], float | None):
            return RBF(kernel.lengthscale)
    raise InputError(
        f"kernel must be 'linear', 'rbf' or RBF(lengthscale) with numbers only, not {kernel}. "
        "For priors and other kernels, use GaussianProcess."
    )
