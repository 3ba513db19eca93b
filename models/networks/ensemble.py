"""Trained networks explore the posterior: first each without its held-out rows, then with all."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity.core.checks import Check
from posterity.models.common.noise import Noise
from posterity.models.networks.chains import Chains
from posterity.models.networks.training import Trained
from posterity.models.networks.weight_priors import next_sd
from posterity.numerics.arrays import Array, Parameters
from posterity.system.progress import tracked

NETWORKS = 5
LEAST_VARIANCE = 1e-8  # of the scaled response
_LOOSE_VARIANCE = 0.1
_WARM_UP, _SCORED, _SETTLING, _MOST_KEPT = 45, 25, 5, 80  # trajectories of each network
_MOST_SCORED_ROWS = 1000
_MOST_DIVERGED = 0.5
_LARGEST_RATIO = 1.25  # a 95% interval then still holds 88%
_FALSE_ALARMS = 0.01
_COLD, _GAIN = 0.1, 1.5  # a temperature, and a factor on the logits


@dataclass(eq=False)
class Ensemble:
    """`noise` is None for a classifier. It and `sd` are in the response's own `unit`."""

    chains: Chains
    trained: Trained
    noise: Noise | None
    unit: float
    sd: Array
    rng: np.random.Generator
    _errors: tuple[float, int] | None = None
    """The held-out errors that set the noise: their sum of squares, and their number."""
    _is_cold: bool = False

    def draws(self, count: int) -> tuple[Array, Parameters, tuple[Check, ...]]:
        """Flat weights and the other variables, with the networks' chains end to end."""
        if self.noise and self.noise.prior:
            # A network that fits its rows exactly would take σ for 0, and could then never move.
            start = (self.sd / self.unit) ** 2
            loose = start if self.trained.unseen.size else np.maximum(start, _LOOSE_VARIANCE)
            for _ in range(_SETTLING):
                self.chains.draw_precisions()
                self.chains.move(self.trained.seen, loose)
        for _ in self._explore(self.trained.seen, _WARM_UP):
            pass
        checks = self._calibrate() if self.trained.unseen.size else ()
        chains, kept = self.chains, min(math.ceil(count / NETWORKS), _MOST_KEPT)
        every = np.tile(np.arange(len(chains.rows)), (NETWORKS, 1))
        states = [
            (chains.flat, diverged, self.sd, *chains.hyper.values())
            for diverged in self._explore(every, _SETTLING + kept)
        ]
        flat, diverged, sd, *hyper = (
            np.concatenate(np.stack(each, axis=1), dtype=float)
            for each in zip(*states[_SETTLING:], strict=True)
        )
        for last in chains.loss.architecture.split(flat)[-1]:
            last[:] *= _GAIN if self._is_cold else 1
        others = dict(zip(chains.hyper, hyper, strict=True))
        others |= self.noise.parameters(sd) if self.noise else {}
        advice = "The networks could not move from their trained weights. Use fewer layers."
        moved = Check.at_most("share of steps undone", diverged.mean(), _MOST_DIVERGED, advice)
        return flat, others, (moved, *checks)

    def _explore(self, chosen: Array, count: int) -> Iterator[Array]:
        chains = self.chains
        for _ in tracked("Sampling", range(count), count):
            if not self._is_cold:
                chains.draw_precisions()
            if self.noise and self.noise.prior:
                squares, rows = self._errors or self._residuals(chosen)
                squares = np.maximum(squares, np.full(NETWORKS, rows * LEAST_VARIANCE))
                self.sd = next_sd(self.sd, self.noise.prior, squares * self.unit**2, rows, self.rng)
            yield chains.move(chosen, (self.sd / self.unit) ** 2 * (_COLD if self._is_cold else 1))

    def _residuals(self, chosen: Array) -> tuple[Array, int]:
        chains, count = self.chains, chosen.shape[1]
        return 2 * count * chains.loss.value(chains.flat, chains.rows, chosen), count

    def _held_out(self) -> tuple[Array, Array, float]:
        """Outputs (draws, networks, rows, outputs) on held-out rows, their targets, and σ²."""
        chains = self.chains
        rows = chains.rows[self.trained.unseen[:, :_MOST_SCORED_ROWS]]
        states = [
            (chains.loss.outputs(chains.flat, rows.x), (self.sd / self.unit) ** 2)
            for _ in self._explore(self.trained.seen, _SCORED)
        ]
        outputs, variances = zip(*states, strict=True)
        return np.array(outputs, float), rows.target, float(np.mean(variances))

    def _calibrate(self) -> tuple[Check, ...]:
        if self.noise is None:
            self._cool_if_too_unsure()
            return ()
        outputs, target, variance = self._held_out()
        squares, doubt = (outputs.mean(axis=0) - target) ** 2, outputs.var(axis=0)
        count = min(squares.size, len(self.chains.rows))
        if prior := self.noise.prior:
            # A network may learn its own rows' noise, so σ² grows until it explains these errors.
            while (excess := np.mean(squares / (variance + doubt))) > 1.001:
                variance *= excess
            self._errors = count * max(variance * excess, LEAST_VARIANCE), count
            total = np.full(NETWORKS, self._errors[0] * self.unit**2)
            self.sd = next_sd(self.sd, prior, total, count, self.rng)
        # A noise level that was given, or held down by its prior, may be too low to be true.
        ratio = np.sqrt(np.mean(squares / (np.mean((self.sd / self.unit) ** 2) + doubt)))
        limit = _LARGEST_RATIO * math.sqrt(special.chdtri(count, _FALSE_ALARMS) / count)
        advice = (
            "The network errs more on held-out rows than noise_sd allows, so its intervals are "
            "too narrow. Leave noise_sd out, or change l2 or the layers."
        )
        return (Check.at_most("held-out error over noise_sd", ratio, limit, advice),)

    def _cool_if_too_unsure(self) -> None:
        """Where classes barely overlap, the posterior expects far more mistakes than it makes."""
        outputs, target, _ = self._held_out()
        chances = special.softmax(self.chains.loss.logits(outputs), axis=-2).mean(axis=0).mT
        doubts = 1 - chances.max(axis=-1)
        made, expected = np.sum(chances.argmax(axis=-1) != target.argmax(axis=-1)), doubts.sum()
        sd = np.sqrt(np.sum(doubts * (1 - doubts)))
        if made < min(expected / _GAIN, expected - sd):
            self._is_cold = True
            self.chains.precisions /= _COLD
