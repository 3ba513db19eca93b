"""Laplace's approximation to part of a posterior, checked by what it predicts."""

import numpy as np

from posterity.core.checks import Check
from posterity.core.posterior import Posterior
from posterity.densities.density import Density
from posterity.densities.preconditioners import Preconditioner
from posterity.inference.diagnostics.reweighting import matched_normals
from posterity.inference.optimise.modes import find_modes
from posterity.numerics.arrays import Array
from posterity.problems.conditional import Conditional
from posterity.system.progress import tracked

_CHAINS, _WARM_UP, _KEPT, _LEAPS = 16, 10, 20, 6
_ACCEPTANCE, _LEAST_ACCEPTANCE = 0.8, 0.3
_COMPARED_DRAWS = 1000


def approximate(part: Conditional, method: str, draws: int, rng: np.random.Generator) -> Posterior:
    """It has no evidence, since that of one part is not the model's."""
    checks = part.checks
    if not isinstance(density := part.posterior, Density):
        values = density(draws, rng)
    else:
        mode = find_modes(density, rng)[0]
        laplace = mode.laplace
        points = laplace.place(matched_normals(draws, density.size, rng))
        own = laplace.place(rng.standard_normal((_COMPARED_DRAWS, density.size)))
        true, accepted = _hamiltonian(density, laplace, rng)
        advice = "The posterior is far from this Gaussian. Give firmer priors."
        checks += (
            Check.at_least("Hessian definite", mode.definite, True, advice),
            Check.at_least(
                "acceptance of the checking chains", accepted, _LEAST_ACCEPTANCE, advice
            ),
            part.compare(*(part.completed(density.constrain(each)) for each in (own, true))),
        )
        values = density.constrain(points)
    return Posterior(method, part.completed(values), "independent", checks, records=part.records)


def _hamiltonian(
    density: Density, laplace: Preconditioner, rng: np.random.Generator
) -> tuple[Array, float]:
    """Short exact chains, and their acceptance rate.

    Importance weights collapse in hundreds of dimensions, however good the predictions are.
    """

    def at(z: Array) -> tuple[Array, Array]:
        values, gradients = density.values_and_gradients(laplace.place(z))
        return values, laplace.pull_back(gradients)

    z = rng.standard_normal((_CHAINS, density.size))
    value, slope = at(z)
    size, kept, rates = 0.5 * density.size**-0.25, [], []
    for turn in tracked("Checking", range(_WARM_UP + _KEPT), _WARM_UP + _KEPT):
        step = size * rng.uniform(0.5, 1.5, (_CHAINS, 1))
        momentum = rng.standard_normal(z.shape)
        energy = (momentum**2).sum(axis=1) / 2 - value
        end, end_slope = z, slope
        for _ in range(_LEAPS):
            momentum = momentum + step / 2 * end_slope
            end = end + step * momentum
            end_value, end_slope = at(end)
            momentum = momentum + step / 2 * end_slope
        gain = energy + end_value - (momentum**2).sum(axis=1) / 2
        moved = np.log(rng.random(_CHAINS)) < gain
        z, slope = np.where(moved[:, None], end, z), np.where(moved[:, None], end_slope, slope)
        value = np.where(moved, end_value, value)
        if turn < _WARM_UP:
            size *= np.exp(moved.mean() - _ACCEPTANCE)
        else:
            kept.append(z)
            rates.append(moved.mean())
    return laplace.place(np.vstack(kept)), float(np.mean(rates))
