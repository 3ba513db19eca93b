"""EM for probabilistic PCA, from the covariance alone."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from posterity.core.errors import InputError
from posterity.models.pca.coordinates import PCACoordinates
from posterity.models.pca.density import log_constant
from posterity.models.pca.scores import Scores
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.priors.base import PriorForm, ScalarPrior
from posterity.problems.em import EMSteps, State

_MOST_STARTS = 3  # the likelihood has one maximum, so further starts only guard against saddles
_FIRST_NOISE = 1e-6  # a large one would shrink the weaker components onto a saddle


@struct
class PCASteps(EMSteps):
    """Each prior is Normal or flat, except that of the noise.

    Plain EM corrects the loadings' lengths by only σ²/λ at each step. So each step also fits the
    covariance of the scores, and folds it into the loadings (parameter expansion).
    """

    coordinates: PCACoordinates
    means: Sequence[ScalarPrior]
    loadings: ScalarPrior
    noise: ScalarPrior

    @cached_property
    def _root(self) -> Array:
        c = self.coordinates
        return np.asarray((c.axes * np.sqrt(c.eigenvalues)).T[c.eigenvalues > 0])

    @cached_property
    def _mean_terms(self) -> PriorForm:
        return PriorForm(*np.transpose([prior.terms for prior in self.means]))

    def _state(self, mean: Array, loadings: Array, sd: float) -> State:
        noise = {"noise_sd": np.array(sd)} if self.coordinates.noise.prior else {}
        return {"mean": mean, "loadings": loadings, **noise}

    def _sd(self, state: State) -> float:
        return float(state.get("noise_sd", self.coordinates.noise.known_sd))

    def starts(self, count: int, rng: np.random.Generator) -> list[State]:
        c = self.coordinates
        scale = math.sqrt(c.eigenvalues.mean())
        shape = min(count, _MOST_STARTS), len(c.mean), c.components
        return [self._state(c.mean, w, _FIRST_NOISE * scale) for w in rng.normal(0, scale, shape)]

    def from_user(self, state: State) -> State:
        if (
            self._sd(state) <= 0
            or np.linalg.matrix_rank(state["loadings"]) < self.coordinates.components
        ):
            raise InputError("EM's start needs a noise_sd above 0 and loadings of full rank.")
        return state

    def step(self, state: State) -> tuple[float, State]:
        c, mean, loadings, sd = self.coordinates, state["mean"], state["loadings"], self._sd(state)
        rows = np.vstack([self._root, (c.mean - mean) / c.units])
        given = Scores(loadings[None], np.array([[sd**2]]))
        scores, uncertainty = (rows @ given.gain)[0], given.covariance[0]
        misfit = given.log_determinant[0, 0] + given.misfit(rows[None]).sum()
        objective = log_constant(c) - c.count / 2 * misfit + self._log_prior(state)

        precision = 2 * self.loadings.terms.square / c.count
        second = scores.T @ scores + uncertainty
        ridge = precision * sd**2 * np.eye(c.components)
        loadings = np.linalg.solve(second + ridge, scores.T @ rows).T
        if c.noise.prior is not None:
            squares = ((rows - scores @ loadings.T) ** 2).sum()
            squares += (loadings @ uncertainty * loadings).sum()
            sd = self._best_sd(c.count * squares, c.count * len(mean), sd)
        loadings = self._expanded(loadings, second)
        return float(objective), self._state(self._best_mean(loadings, sd), loadings, sd)

    def _log_prior(self, state: State) -> float:
        total = self._mean_terms.log_density(state["mean"]).sum()
        total += self.loadings.log_density(state["loadings"]).sum()
        return float(total + self.noise.log_density(np.array(self._sd(state))))

    def _expanded(self, loadings: Array, second: Array) -> Array:
        """With the scores' best covariance Γ folded in. It solves precision·ΓWᵀWΓ + Γ = second."""
        precision = 2 * self.loadings.terms.square / self.coordinates.count
        left, lengths, _ = np.linalg.svd(loadings @ np.linalg.cholesky(second), full_matrices=False)
        return np.asarray(
            left * lengths * np.sqrt(2 / (1 + np.sqrt(1 + 4 * precision * lengths**2)))
        )

    def _best_sd(self, squares: float, cells: float, current: float) -> float:
        from scipy.optimize import minimize_scalar

        unguided = math.sqrt(squares / cells)
        if not self.noise.proper:
            return unguided
        terms, top = self.noise.terms, self.noise.support.bounds[1]

        def cost(log_ratio: float) -> float:
            sd = unguided * np.exp(log_ratio)
            misfit = cells * (log_ratio + np.expm1(-2 * log_ratio) / 2)
            return float(misfit - terms.log_density(sd)) if sd < top else math.inf

        now = math.log(current / unguided)
        found = minimize_scalar(cost, bracket=(now, now - 0.1))
        return unguided * math.exp(found.x) if found.fun < cost(now) else current

    def _best_mean(self, loadings: Array, sd: float) -> Array:
        """Given the covariance C, with the scores integrated out."""
        c, terms = self.coordinates, self._mean_terms
        precisions, gap = 2 * terms.square * c.units**2, (terms.centre - c.mean) / c.units
        if not (precisions * gap).any():
            return c.mean
        identity = np.eye(len(gap))
        shrinkage = (loadings @ loadings.T + sd**2 * identity) * precisions
        return np.asarray(
            c.mean + c.units * np.linalg.solve(c.count * identity + shrinkage, shrinkage @ gap)
        )

    def parameters(self, state: State) -> Parameters:
        turned = self.coordinates.axes.T @ state["loadings"]
        return self.coordinates.parameters(
            state["mean"][None], turned[None], np.array([self._sd(state)])
        )
