"""EM for probabilistic PCA on the seen cells alone, and the coordinates that its maximum gives."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from posterity.models.common.spectrum import Spectrum
from posterity.models.pca.coordinates import PCACoordinates
from posterity.models.pca.em import PCASteps
from posterity.models.pca.seen_cells import SeenCells
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks, checkpoint
from posterity.priors import Flat
from posterity.problems.em import EMRun, State, run_em

_MOST_STARTS = 3
_CELLS_AT_ONCE = 2**20
_COLLAPSED = 1e-6  # of the narrowest column's sd
_STEPS, _TOLERANCE = 500, 1e-4
_SAME_HEIGHT, _FAR_BELOW = 0.01, 20
_SCREENED, _SCREENED_WORK, _SCREENING_STEPS = (2, 8), 10_000_000, 40


@struct
class GappySteps(PCASteps):
    """Only the scores are latent. Each column is regressed on those of the rows that have it."""

    cells: SeenCells

    def starts(self, count: int, rng: np.random.Generator) -> list[State]:
        return self.varied(min(count, _MOST_STARTS), rng)

    def varied(self, count: int, rng: np.random.Generator) -> list[State]:
        """Starts: the filled table's maximum, principal axes under heavy noise, then random.

        The noise brings components in one at a time, so a wide column cannot claim one for itself.
        """
        c, guess = self.coordinates, self._guess
        sds = np.sqrt(c.axes**2 @ c.eigenvalues)[:, None]
        found = Spectrum.of((c.axes * np.sqrt(c.eigenvalues) / np.where(sds, sds, 1)).T)
        shared = sds * (found.axes * np.sqrt(found.squares))[:, : c.components]
        random = rng.normal(0, sds / math.sqrt(c.components), (count, *shared.shape))
        starts = [guess, self._state(c.mean, shared, float(sds.max()))]
        return [*starts, *(dict(guess, loadings=w) for w in random)][:count]

    @property
    def _guess(self) -> State:
        c = self.coordinates
        variance = max(c.best_noise_variance, 4 * self._least_sd**2)
        # A component that started at 0 would stay there.
        lengths = np.sqrt(np.maximum(c.best_squares, variance / 100))
        return self._state(c.mean, c.axes[:, : c.components] * lengths, math.sqrt(variance))

    @cached_property
    def _least_sd(self) -> float:
        squares = (self.cells.rows**2).sum(axis=0) / self.coordinates.count
        return _COLLAPSED * math.sqrt(squares[squares > 0].min())

    def step(self, state: State) -> tuple[float, State]:
        c, cells, loadings, sd = self.coordinates, self.cells, state["loadings"], self._sd(state)
        if c.noise.prior is not None and not self.noise.terms.inverse and sd < self._least_sd:
            raise np.linalg.LinAlgError("the noise has collapsed")
        likelihood, regressors, products, uncertainty = self._expected(state)

        terms = self._mean_terms
        precisions, goal = 2 * terms.square * c.units**2, (terms.centre - cells.centre) / c.units
        ridge = np.full((len(goal), c.components + 1), 2 * self.loadings.terms.square)
        ridge[:, 0] = precisions
        matrices = (products + uncertainty)[:-1] + sd**2 * ridge[..., None] * np.eye(ridge.shape[1])
        targets = cells.rows.T @ regressors
        targets[:, 0] += sd**2 * precisions * goal
        fitted = np.linalg.solve(matrices, targets[..., None])[..., 0]
        if c.noise.prior is not None:
            squares = ((cells.rows - cells.seen * (regressors @ fitted.T)) ** 2).sum()
            squares += np.vecdot(fitted, np.matvec(uncertainty[:-1], fitted)).sum()
            sd = self._best_sd(squares, (cells.counts @ cells.seen).sum(), sd)

        # The scores' mean is fitted too, and folded into the columns' means.
        shift, loadings, moments = fitted[:, 0], fitted[:, 1:], (products + uncertainty)[-1]
        weighted = loadings.T * precisions
        centre = np.linalg.solve(
            c.count * np.eye(c.components) + weighted @ loadings,
            moments[0, 1:] - weighted @ (shift - goal),
        )
        centring = np.column_stack([-centre, np.eye(c.components)])
        mean = cells.centre + c.units * (shift + loadings @ centre)
        loadings = self._expanded(loadings, centring @ moments @ centring.T / c.count)
        return likelihood + self._log_prior(state), self._state(mean, loadings, sd)

    def _expected(self, state: State) -> tuple[float, Array, Array, Array]:
        """The log-likelihood, and each summary row's regressors u = (√count, its expected scores).

        Then the sums of uuᵀ and of u's covariance: over each column's rows, and last over all.
        """
        cells, w, variance = self.cells, state["loadings"], self._sd(state) ** 2
        (size, components), shift = w.shape, (state["mean"] - cells.centre) / cells.units
        pairs = (w[:, :, None] * w[:, None]).reshape(size, -1) / variance
        regressors = np.column_stack(
            [np.sqrt(cells.counts), np.empty((len(cells.rows), components))]
        )
        products, uncertainty = np.zeros((2, size + 1, components + 1, components + 1))
        misfit = (cells.counts @ cells.seen).sum() * math.log(variance)
        for at in blocks(len(cells.rows), _CELLS_AT_ONCE // max(components**2, size) + 1):
            checkpoint()
            seen, counts, u = cells.seen[at], cells.counts[at], regressors[at]
            precision = (seen @ pairs).reshape(-1, components, components) + np.eye(components)
            covariance, centred = np.linalg.inv(precision), cells.rows[at] - seen * u[:, :1] * shift
            u[:, 1:] = scores = np.matvec(covariance, centred @ w / variance)
            misfit += ((centred - seen * (scores @ w.T)) ** 2).sum() / variance + (scores**2).sum()
            misfit += 2 * counts @ np.log(np.linalg.cholesky(precision).diagonal(0, 1, 2)).sum(1)
            members = np.vstack([seen.T, np.ones(len(seen))])
            products += np.tensordot(members, u[:, :, None] * u[:, None], 1)
            uncertainty[:, 1:, 1:] += np.tensordot(members * counts, covariance, 1)
        return cells.log_constant - float(misfit) / 2, regressors, products, uncertainty


def at_maximum(rough: PCACoordinates, cells: SeenCells) -> PCACoordinates | None:
    """Coordinates of a complete table with the same maximum. None if the noise collapses.

    A prior that keeps the noise above 0 is heeded, since the likelihood may then have no maximum.
    """
    prior = rough.noise.prior
    noise = prior if prior is not None and prior.terms.inverse else Flat()
    steps = GappySteps(rough, [Flat()] * len(rough.mean), Flat(), noise, cells)
    # Gaps can give the likelihood several maxima. The starts are fixed, as the coordinates must be.
    count = int(np.clip(_SCREENED_WORK / cells.rows.size / rough.components**2, *_SCREENED))
    starts = steps.varied(count, np.random.default_rng(0))
    ends = _best_first(run_em(steps, start, _SCREENING_STEPS, 0.1) for start in starts)
    ends = _best_first(run_em(steps, end.state, _STEPS, _TOLERANCE) for end in ends)
    if not ends:
        return None
    (mean, loadings, sd), *rivals = (
        (
            end.state["mean"],
            end.state["loadings"],
            float(end.state.get("noise_sd", rough.noise.known_sd)),
        )
        for end in ends
    )
    found = Spectrum.of(loadings.T, complete=True)
    return replace(
        rough, mean=mean, axes=found.axes, eigenvalues=found.squares + sd**2, rivals=tuple(rivals)
    )


def _best_first(runs: Iterable[EMRun | None]) -> list[EMRun]:
    """One run for each distinct log-likelihood near the best."""
    kept: list[EMRun] = []
    for run in sorted(filter(None, runs), key=lambda run: -run.objective[-1]):
        if kept and run.objective[-1] < kept[0].objective[-1] - _FAR_BELOW:
            break
        if not kept or run.objective[-1] < kept[-1].objective[-1] - _SAME_HEIGHT:
            kept.append(run)
    return kept
