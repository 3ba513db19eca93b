"""Where to search for a Gaussian process's hyperparameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.densities.preconditioners import DensePreconditioner
from posterity.models.common.kernel_settings import guess
from posterity.models.gaussian_process.hyperparameters import Hyperparameters
from posterity.numerics.arrays import Array

# Lengthscale as a share of the way from spacing to range, and noise as a share of sd(y).
_EXPLANATIONS = (0.5, 0.3), (0.1, 0.05), (0.9, 0.9), (0.3, 0.7), (0.75, 0.1)
_FURTHER_STARTS_PER_LEAF = 3
_WIDTH, _PERIOD_WIDTH = 0.3, 0.003  # relative


def starts(
    hyper: Hyperparameters,
    data: Data,
    scale: float,
    given: Sequence[Mapping[str, Any]],
    rng: np.random.Generator,
) -> list[DensePreconditioner]:
    """From a wiggly function with little noise to a smooth noisy one, then the priors' guess."""
    leaves = len(hyper.leaves)
    plans = [(np.full(leaves, share), noise) for share, noise in _EXPLANATIONS]
    plans += [
        (rng.uniform(size=leaves), 0.1) for _ in range(_FURTHER_STARTS_PER_LEAF * (leaves - 1))
    ]
    if given:
        thetas = [_overridden(hyper, _guess(hyper, data, scale, *plans[0]), each) for each in given]
    else:
        thetas = [_guess(hyper, data, scale, *plan) for plan in plans]
        typical = np.array([p.typical[0] for slot in hyper.slots for p in slot.priors])
        if hyper.proper:
            thetas.append(np.append(typical, thetas[0][len(typical) :]))
    widths = np.full(hyper.size, _WIDTH)
    for slot in hyper.slots:
        if slot.setting == "period":
            widths[slot.place] = _PERIOD_WIDTH
    return [hyper.space.start(theta, np.diag(theta * widths)) for theta in thetas]


def _guess(hyper: Hyperparameters, data: Data, scale: float, shares: Array, noise: float) -> Array:
    theta = np.full(hyper.size, noise * scale)
    own = guess(hyper.kernel, data.layout, hyper.slots, data.x, data.y, scale, shares)
    theta[: len(own)] = own
    return theta


def _overridden(hyper: Hyperparameters, theta: Array, values: Mapping[str, Any]) -> Array:
    places = {slot.variable.name: slot.place for slot in hyper.slots}
    if hyper.noise.prior is not None:
        places["noise_sd"] = slice(hyper.size - 1, hyper.size)
    try:
        for name, value in values.items():
            theta[places[name]] = value
    except (KeyError, ValueError, TypeError, AttributeError):
        theta[:] = np.nan
    if not (theta > 0).all():
        raise InputError(
            f"Each start is a dict of positive values for {', '.join(places)}, not {values!r}."
        )
    return theta
