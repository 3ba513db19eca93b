"""Hamiltonian dynamics on all the weights of several networks, a batch of rows at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from posterity.models.networks.loss import Examples, Loss
from posterity.models.networks.training import BIAS_SD
from posterity.models.networks.weight_priors import GivenSd
from posterity.numerics.arrays import Array
from posterity.numerics.threads import checkpoint

_LEAPS, _BATCH = 30, 256
_ERROR, _ERROR_PER_WEIGHT = 0.2, 0.02  # the change in energy that the step size aims at
_DIVERGENCE = 4  # times that
_FORGETTING = 0.2


class Chains:
    """There is no Metropolis step, which would need far shorter steps and all the rows in each.

    The step size holds the error in energy to a few percent of the energy itself, and a trajectory
    that errs much more is undone. Single precision is ample for that, and twice as fast.
    """

    def __init__(
        self,
        loss: Loss,
        priors: Sequence[GivenSd],
        rows: Examples,
        disturbed: Callable[[Examples], Examples],
        flat: Array,
        rng: np.random.Generator,
    ) -> None:
        self.loss, self._priors, self._disturbed, self._rng = loss, priors, disturbed, rng
        self.rows = Examples(rows.x.astype(np.float32), rows.target.astype(np.float32))
        self.flat = flat.astype(np.float32)
        self.hyper = {
            name: np.full(len(flat), prior.typical[0])
            for layer in priors
            for name, prior in layer.hyperpriors.items()
        }
        self.precisions = np.full_like(self.flat, BIAS_SD**-2)
        self._step = np.full(len(flat), 0.5 / math.sqrt(flat.shape[1]))
        self._information: Array | None = None

    def draw_precisions(self) -> None:
        layers = (self.loss.architecture.split(each) for each in (self.flat, self.precisions))
        for prior, (_, weights), (_, precisions) in zip(self._priors, *layers, strict=True):
            precisions[:] = prior.precisions(weights.astype(float), self.hyper, self._rng)

    def move(self, chosen: Array, variance: Array) -> Array:
        """One trajectory each, under the loss of its `chosen` rows over its `variance`.

        Return which of them diverged.
        """
        rng, loss, precisions, count = self._rng, self.loss, self.precisions, chosen.shape[1]
        weight = (count / variance)[:, None].astype(np.float32)
        # Whole passes over the rows let the batches' errors cancel.
        parts = np.array_split(rng.permuted(chosen, axis=1), math.ceil(count / _BATCH), axis=1)
        batches = [self._disturbed(self.rows[part]) for part in parts]
        steps = self._steps(loss.gradient(self.flat, batches[0], squared=True) * weight**2 / count)

        def energy(flat: Array, momentum: Array) -> Array:
            misfit = sum(loss.total(flat, batch) for batch in batches) / variance
            return np.asarray(misfit + (precisions * flat**2 + momentum**2).sum(1, float) / 2)

        def kick(flat: Array, batch: Examples) -> Array:
            return np.asarray(steps * (weight * loss.gradient(flat, batch) + precisions * flat))

        flat, momentum = self.flat.copy(), np.zeros_like(self.flat)
        momentum[:] = rng.standard_normal(flat.shape)
        before = energy(flat, momentum)
        # In this order, long steps widen the draws. Drifting first would narrow them.
        momentum -= kick(flat, batches[-1]) / 2
        for batch in batches * math.ceil(_LEAPS / len(batches)):
            checkpoint()
            flat += steps * momentum
            momentum -= (last := kick(flat, batch))
        momentum += last / 2
        error = np.abs(energy(flat, momentum) - before) / (_ERROR + _ERROR_PER_WEIGHT * len(flat.T))
        sound = error < _DIVERGENCE
        self._step = np.minimum(self._step * np.select([error < 1, sound], [1.1, 0.9], 0.7), 1)
        self.flat = np.where(sound[:, None], flat, self.flat)
        return np.asarray(~sound)

    def _steps(self, information: Array) -> Array:
        """In proportion to each weight's sd given the others, by a running mean of curvature."""
        known = information if self._information is None else self._information
        self._information = known + _FORGETTING * (information - known)
        sizes = self._step * self._rng.uniform(0.7, 1.3, len(self._step))
        return np.asarray(sizes[:, None] / np.sqrt(self._information + self.precisions), np.float32)
