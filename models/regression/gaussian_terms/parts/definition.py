"""A PyMC variable for effects that PyMC has no distribution for."""

from collections.abc import Callable
from typing import Any

import numpy as np

from posterity.models.regression.gaussian_term import GaussianTerm, Theta
from posterity.numerics.arrays import Array


def by_density(
    pm: Any,
    term: GaussianTerm,
    name: str,
    dims: tuple[str, ...],
    parameters: Theta,
    log_density: Callable[..., Any],
    draw: Callable[..., Array],
    parts: Array | None = None,
) -> Any:
    """`log_density(b, *parameters)` is on the effects that the term's constraints allow.

    `draw(rng, *parameters)` may ignore those. They are met by shifting all the effects whose entry
    of `parts` is the constraint's position. The variable keeps each shift as an idle normal.
    """
    import pytensor.tensor as pt

    cells, count = term.constraints.tocoo(), term.constraints.shape[0]
    weights = cells.data / np.sqrt(np.bincount(cells.row, cells.data**2))[cells.row]
    totals = np.append(np.bincount(cells.row, weights), 1.0)  # −1 picks the last, for no constraint

    def levels(b: Any) -> Any:
        return pt.zeros(count + 1)[cells.row].inc(weights * b[cells.col])

    def centred(b: Any) -> Any:
        return b - (levels(b) / totals)[parts] if count else b

    def logp(value: Any, *own: Any) -> Any:
        idle = pm.logp(pm.Normal.dist(), levels(value)[:-1]).sum()
        return log_density(centred(value), *own) + idle

    def random(*own: Array, rng: np.random.Generator, size: tuple[int, ...] | None) -> Array:
        each = np.broadcast_arrays(*own, np.empty(size or ()))[:-1]
        found = np.array([draw(rng, *one) for one in zip(*map(np.ravel, each), strict=True)])
        if count:
            shifts = (term.constraints @ found.T).T / term.constraints.sum(axis=1)
            found -= np.pad(shifts, ((0, 0), (0, 1)))[:, parts]
        return found.reshape(*each[0].shape, -1)

    zeros = np.zeros(term.count)
    variable = pm.CustomDist(
        name,
        zeros,
        *parameters,
        logp=lambda value, _, *own: logp(value, *own),
        random=lambda _, *own, rng, size: random(*own, rng=rng, size=size),
        support_point=lambda own, *_: pt.zeros_like(own),
        signature=f"(k){',()' * len(parameters)}->(k)",
        dims=dims,
    )
    return centred(variable)
