"""A Gaussian process's predictions, averaged over draws of its hyperparameters."""

from collections.abc import Callable

import numpy as np

from posterity.core.posterior import ClosedForm
from posterity.core.predictive import Forecast, NormalPredictive
from posterity.core.rows import Rows
from posterity.models.gaussian_process.solver import Conditioned, Solver
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.numerics.threads import parallel_map
from posterity.system.progress import tracked

_ALL = slice(None)


@struct
class FunctionPredictive(NormalPredictive):
    """The function is integrated out, so even one θ gives honest intervals for that θ."""

    intervals = ()


def for_each(
    solver: Solver, thetas: Array, work: Callable[[Conditioned], tuple[Array, ...]]
) -> list[Array]:
    """Each of `work`'s results, stacked over the rows of `thetas`. Repeated rows are done once."""
    distinct, where = (
        np.unique(thetas, axis=0, return_inverse=True)
        if thetas.size
        else (thetas[:1], np.zeros(len(thetas), int))
    )
    results = parallel_map(lambda theta: work(solver.condition(theta)), distinct)
    done = list(tracked("Conditioning on the data", results, len(distinct)))
    return [np.array(parts)[where] for parts in zip(*done, strict=True)]


def predictive(solver: Solver, thetas: Array, x: Array) -> FunctionPredictive:
    solver.guard(x, thetas)
    mean, variance = for_each(solver, thetas, lambda given: given.marginal(x))
    noise = np.array([[solver.hyper.noise_variance(theta)] for theta in thetas])
    return FunctionPredictive(solver.mean + mean, noise, variance)


def left_out(solver: Solver, thetas: Array, at: Array | slice = _ALL) -> FunctionPredictive:
    """Each training row, or those `at` some positions, given all the others and θ."""
    errors, variances = for_each(
        solver, thetas, lambda given: tuple(part[at] for part in given.leave_one_out())
    )
    return FunctionPredictive(solver.data.y[at] - errors, variances)


class FixedKernel(ClosedForm):
    """With every hyperparameter known there are no parameters left, only predictions."""

    def __init__(self, solver: Solver) -> None:
        self._solver = solver

    def moments(self) -> tuple[Array, Array]:
        return np.empty(0), np.empty(0)

    def quantile(self, probability: float) -> Array:
        return np.empty(0)

    def draw(self, count: int, rng: np.random.Generator) -> Parameters:
        return {"noise_sd": np.full(count, self._solver.hyper.noise.known_sd)}

    def forecast(self, rows: Rows) -> Forecast:
        return predictive(self._solver, np.empty((1, 0)), rows.x)

    def leave_out(self, rows: Rows, amounts: Array) -> Array | None:
        if rows.y is None or (amounts != 1).any():
            return None
        return np.asarray(left_out(self._solver, np.empty((1, 0))).log_likelihood(rows.y)[0])

    @property
    def log_evidence(self) -> float:
        return self._solver.value(np.empty(0))
