"""Choose the preconditioners for Markov chains."""

import numpy as np

from posterity.densities.density import Density
from posterity.densities.mode import Mode
from posterity.densities.preconditioners import DiagonalPreconditioner, Preconditioner
from posterity.inference.diagnostics.normality import probe
from posterity.inference.optimise.modes import significant_modes

_FARTHEST_MEAN = 2.0  # in sds: further off, the mode is outside a parameter's 95% interval


def is_true_mode(density: Density, mode: Mode) -> bool:
    """Whether the Laplace fit at this mode is a fair picture of the posterior."""
    return mode.definite and not _is_funnel_peak(density, mode)


def chain_preconditioners(density: Density, modes: list[Mode]) -> list[Preconditioner]:
    """The Laplace fit at each mode that matters. Without a true mode, the density's own guess."""
    if not modes:
        return [density.preconditioner()]
    modes = significant_modes(modes)
    false = [_is_funnel_peak(density, mode) for mode in modes]
    if len(modes) > 1 and all(false):  # only chains that start apart can show rival solutions
        return [DiagonalPreconditioner(mode.laplace.shift, np.ones(density.size)) for mode in modes]
    return [
        density.preconditioner() if bad else m.laplace for m, bad in zip(modes, false, strict=True)
    ]


def _is_funnel_peak(density: Density, mode: Mode) -> bool:
    """Whether it is the peak of a funnel, far from the mass.

    To first order, the posterior mean lies Σ·E[∇ log p] from the mode, where the expectation is
    over the Laplace fit and Σ is its covariance.
    """
    if not density.geometry.may_have_funnel:
        return False
    if not mode.definite:
        return True
    laplace = mode.laplace
    offset = laplace.axes @ probe(density, laplace)[2].mean(axis=0)
    return not (np.abs(offset) <= _FARTHEST_MEAN * np.linalg.norm(laplace.axes, axis=1)).all()
