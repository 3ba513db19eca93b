"""What probabilistic PCA requires of a table with missing cells, and how PyMC is told of them."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.solution import Solution
from posterity.models.pca.coordinates import PCACoordinates
from posterity.models.pca.gappy_em import at_maximum
from posterity.models.pca.seen_cells import SeenCells
from posterity.numerics.arrays import Array
from posterity.numerics.patterns import Patterns
from posterity.problems.em import EMSteps, run_em

_MOST_PYMC_CELLS = 100_000_000
_STEPS, _TOLERANCE, _CONVERGED = 5000, 1e-7, 1e-3
_CURE = "That leaves nothing to the noise. Ask for fewer components, or give noise_sd as a number."
_REFINED: WeakKeyDictionary[Patterns, dict[object, PCACoordinates | None]] = WeakKeyDictionary()


def refuse_empty_columns(data: Data) -> None:
    if not (seen := data.patterns.seen).all():
        raise InputError(
            f"The column {data.layout.columns[seen.argmin()]!r} has no value in any row. Leave it "
            "out."
        )


def require_spare_cells(data: Data, components: int) -> None:
    """A row's scores fit K of its cells, and the mean and loadings fit (D − K)(K + 1) more."""
    rows, counts = data.patterns.stand_ins
    spare = counts @ np.maximum((~np.isnan(rows)).sum(axis=1) - components, 0)
    if spare <= (rows.shape[1] - components) * (components + 1):
        raise InputError(
            f"components={components} is too many for the {data.patterns.seen.sum():,.0f} seen "
            f"cells of these {data.count:,} rows, which it can fit exactly. {_CURE}"
        )


def refined(rough: PCACoordinates, data: Data) -> PCACoordinates:
    """The filled table's coordinates, moved by EM to the maximum likelihood. It is cached."""
    known = _REFINED.setdefault(data.patterns, {})
    if (key := (rough.components, rough.noise, rough.units.tobytes())) not in known:
        known[key] = at_maximum(rough, SeenCells.of(data.patterns, rough.units))
    if (found := known[key]) is None:
        raise InputError(
            f"components={rough.components} fits the seen cells of these {data.count:,} rows "
            f"exactly. {_CURE}"
        )
    return found


def solution(steps: EMSteps, rng: np.random.Generator) -> Solution:
    """The result of one run of EM, from the best known start."""
    if (run := run_em(steps, steps.starts(1, rng)[0], _STEPS, _TOLERANCE)) is None:
        raise InputError(f"The components fit the seen cells exactly. {_CURE}")
    advice = "EM was still climbing. Use EM(priors=False), with more iterations."
    check = Check.at_most("gain left to EM", run.still_to_gain, _CONVERGED, advice)
    return Solution(steps.parameters(run.state), (check,))


def unlinked_columns(data: Data) -> tuple[str, ...]:
    """A note, if the columns fall into sets that no row joins."""
    seen = ~np.isnan(data.patterns.stand_ins[0])
    linked = np.arange(seen.shape[1]) == 0
    while ((wider := seen[seen[:, linked].any(axis=1)].any(axis=0)) != linked).any():
        linked = wider
    if linked.all():
        return ()
    first, other = data.layout.columns[0], data.layout.columns[linked.argmin()]
    note = (
        f"No row links {first!r} with {other!r}, even through other columns, so the data cannot "
        "tell how they vary together. Do not impute one from the other."
    )
    return (note,)


def pymc_marginals(mean: Any, covariance: Any, x: Array) -> tuple[Any, Any, Array]:
    """A mean, a covariance and values for each row, whose density is that of its seen cells.

    A missing cell becomes an independent N(0, 1/2π) observed at 0, where its density is 1.
    """
    if x.size * x.shape[1] > _MOST_PYMC_CELLS:
        raise InputError(
            f"With missing cells the PyMC model holds a covariance for each row, and rows × "
            f"columns² is past the limit of {_MOST_PYMC_CELLS:,}. Use a sample of the rows."
        )
    seen = ~np.isnan(x)
    padding = ~seen[:, None] * np.eye(x.shape[1]) / (2 * math.pi)
    return mean * seen, covariance * (seen[:, None] & seen[..., None]) + padding, np.nan_to_num(x)
