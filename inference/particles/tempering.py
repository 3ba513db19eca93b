"""Carry particles from the prior to the posterior, through prior × likelihood^β.

The runs go in step, so that the density sees many points at once. Each half of them moves by a
proposal fitted to the other half: one fitted to its own particles would bias its evidence.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from posterity.core.errors import InputError
from posterity.core.posterior import Evidence
from posterity.densities.density import Density
from posterity.densities.mode import Mode
from posterity.densities.preconditioners import DensePreconditioner
from posterity.inference.limits.allowance import Allowance
from posterity.inference.optimise.modes import NO_FINITE_START
from posterity.inference.particles.runs import Runs, pooled
from posterity.inference.proposals.importance_weights import WeightedPoints, resample
from posterity.inference.proposals.student_t import Student, StudentMixture
from posterity.numerics.arrays import Array
from posterity.system.progress import Progress

_KEPT_SHARE = 0.6  # of the ESS, at each rise of β
_MOST_STAGES, _MOST_MOVES = 500, 100
_RENEWAL = 2.0  # moves go on until a particle's autocorrelation is about e^−this
_ACCEPTANCE = 0.3
_MOST_COMPONENTS, _MOST_FITTED, _EM_STEPS = 6, 2000, 6
_MODES_SHARE, _LAST_JUMPS = 0.1, 10
_CLEAR, _LIGHT_TAIL = 4, 0.6  # in standard errors, and a Pareto k
_OVERHEAD_SECONDS = 2e-7  # NumPy's, for each coordinate of a proposal


def temper(
    density: Density,
    modes: Sequence[Mode],
    shape: tuple[int, int],
    draws: int,
    allowance: Allowance,
    rng: np.random.Generator,
) -> Runs:
    """`shape` is the runs and the particles in each."""
    drawn, log_totals = density.sample_prior(math.prod(shape), rng), np.zeros(shape[0])
    particles = Particles(density, drawn, shape[0], modes, allowance, rng)
    with Progress("Tempering", 100) as progress:
        for stage in range(_MOST_STAGES + 1):
            rise = 1 - particles.power if stage == _MOST_STAGES else particles.next_rise()
            log_totals += particles.resample(rise)
            particles.refit()
            particles.renew()
            progress.update(int(100 * particles.power))
            if particles.power == 1:
                break
    particles.admit_modes()
    points = [particles.points.copy()]
    while len(points) * len(particles.points) < draws:
        particles.renew()
        points.append(particles.points.copy())
    by_run = np.concatenate([each.reshape(*shape, -1) for each in points], axis=1)
    fresh = (proposal := particles.proposals[0]).draw(2 * len(particles.points), rng)
    direct = WeightedPoints(fresh, density.folded_values(fresh) - proposal.log_density(fresh))
    return Runs(by_run, log_totals, *_reconciled(pooled(log_totals), direct))


def _reconciled(tempered: Evidence, sample: WeightedPoints) -> tuple[Evidence, float]:
    """The better evidence and its error, given importance draws from the last proposal.

    Either can miss mass, and neither is likely to find too much. So a clearly higher one wins.
    """
    direct, error = sample.evidence, tempered.standard_error
    lead = direct.log_value - tempered.log_value
    margin = _CLEAR * math.hypot(error, direct.standard_error)
    if not sample.pareto_k < _LIGHT_TAIL:
        return tempered, max(error, lead) if lead > margin else error
    better = lead > margin or (lead > -margin and direct.standard_error < error)
    return direct if better else tempered, error


class Particles:
    """The particles of all runs, end to end. With a symmetry, they stay in one copy."""

    def __init__(
        self,
        density: Density,
        points: Array,
        runs: int,
        modes: Sequence[Mode],
        allowance: Allowance,
        rng: np.random.Generator,
    ) -> None:
        shape = runs, len(points) // runs
        self._density, self._shape, self._allowance, self._rng = density, shape, allowance, rng
        self._modes = [mode for mode in modes if mode.definite]
        self.points = density.fold(points)
        self._priors, self._likelihoods = self._evaluate(self.points)
        if not np.isfinite(self._likelihoods).any():
            raise InputError(NO_FINITE_START)
        middle = shape[0] // 2 * shape[1]
        self._halves = slice(0, middle), slice(middle, None)
        self.power, self._step = 0.0, 1.0
        self.proposals: list[StudentMixture] = []

    def _evaluate(self, points: Array) -> tuple[Array, Array]:
        density = self._density
        each = density.seconds_each + _OVERHEAD_SECONDS * (density.size + 5)
        self._allowance.spend(len(points) * each)
        priors = density.log_prior(points)
        likelihoods = density.folded_values(points) - density.log_copies - priors
        return priors, np.where(np.isfinite(likelihoods), likelihoods, -np.inf)

    def next_rise(self) -> float:
        likelihoods = self._likelihoods[np.isfinite(self._likelihoods)]
        gaps, low, high = likelihoods - likelihoods.max(), -700.0, math.log(1 - self.power)

        def is_gentle(log_rise: float) -> bool:
            weights = np.exp(math.exp(log_rise) * gaps)
            return bool(weights.sum() ** 2 >= _KEPT_SHARE * len(gaps) * (weights @ weights))

        if is_gentle(high):
            return 1 - self.power
        for _ in range(16):
            middle = (low + high) / 2
            low, high = (middle, high) if is_gentle(middle) else (low, middle)
        return math.exp(low)

    def resample(self, rise: float) -> Array:
        """Raise β, and return what that adds to each run's log evidence."""
        self.power = 1.0 if rise == 1 - self.power else self.power + rise
        log_weights, count = (rise * self._likelihoods).reshape(self._shape), self._shape[1]
        totals = special.logsumexp(log_weights, axis=1)
        # A run with no possible particle counts for nothing, and copies the best run.
        sources = np.where(totals > -np.inf, np.arange(len(totals)), totals.argmax())
        weights = np.exp(log_weights[sources] - totals[sources, None])
        chosen = np.array([resample(each, count, self._rng) for each in weights])
        chosen = (chosen + count * sources[:, None]).ravel()
        self.points = self.points[chosen]
        self._priors, self._likelihoods = self._priors[chosen], self._likelihoods[chosen]
        return np.asarray(totals - math.log(count))

    def refit(self) -> None:
        self.proposals = [
            _fitted(self.points[half], self._modes, self._rng) for half in self._halves[::-1]
        ]

    def admit_modes(self) -> None:
        """A mode far from the prior gains its mass as β nears 1, too late for particles."""
        if not self._modes:
            return
        at_modes = StudentMixture.around(self._modes, _df(self._density.size))
        self.proposals = [
            StudentMixture(
                [*p.components, *at_modes.components], np.append(p.shares, at_modes.shares) / 2
            )
            for p in self.proposals
        ]
        for _ in range(_LAST_JUMPS):
            self._move(None)
        self.refit()
        self.renew()

    def renew(self) -> None:
        """Metropolis steps: independent jumps while those renew more, and else local steps."""
        renewed, by_jump, by_step = 0.0, 1.0, 0.0
        for turn in range(_MOST_MOVES):
            if turn != 1 and (by_jump > by_step or turn % 10 == 0):
                renewed += (by_jump := float(self._move(None).mean()))
            else:
                steps = np.minimum(
                    self._step * np.exp(self._rng.uniform(-1, 1, len(self.points))), 1
                )
                moved = self._move(steps)
                renewed += (by_step := float(np.mean(moved * (1 - np.sqrt(1 - steps**2)))))
                self._step = min(self._step * math.exp(2 * (moved.mean() - _ACCEPTANCE)), 1.0)
            if renewed >= _RENEWAL:
                return

    def _move(self, steps: Array | None) -> Array:
        """Both kinds of move leave the proposal q invariant, so the Metropolis ratio is of p/q."""
        rng, tried, gains = self._rng, np.empty(self.points.shape), np.empty(len(self.points))
        for half, proposal in zip(self._halves, self.proposals, strict=True):
            points = self.points[half]
            if steps is None:
                tried[half] = rng.permutation(proposal.draw(len(points), rng))
            else:
                tried[half] = _nearby(proposal, points, steps[half], rng)
            gains[half] = proposal.log_density(points) - proposal.log_density(tried[half])
        priors, likelihoods = self._evaluate(tried)
        gains += priors - self._priors + self.power * (likelihoods - self._likelihoods)
        moved = np.log(rng.random(len(gains))) < gains
        self.points[moved] = tried[moved]
        self._priors[moved], self._likelihoods[moved] = priors[moved], likelihoods[moved]
        return np.asarray(moved)


def _nearby(
    proposal: StudentMixture, points: Array, steps: Array, rng: np.random.Generator
) -> Array:
    """Crank–Nicolson steps (Cotter et al.), each within a component that its point may be from."""
    logs = [each.log_density(points) for each in proposal.components]
    noise = rng.gumbel(size=(len(logs), len(points)))
    owners, found = (np.log(proposal.shares)[:, None] + logs + noise).argmax(0), points.copy()
    for k, component in enumerate(proposal.components):
        z, step = component.gaussian.locate(points[owners == k]), steps[owners == k]
        # A Student-t is a Gaussian of random scale, which is drawn here given the point.
        squares = component.df + (z**2).sum(axis=1)
        scales = np.sqrt(squares / rng.chisquare(component.df + z.shape[1], len(z)))
        z = np.sqrt(1 - step**2)[:, None] * z + (step * scales)[:, None] * rng.normal(size=z.shape)
        found[owners == k] = component.gaussian.place(z)
    return found


def _fitted(points: Array, modes: Sequence[Mode], rng: np.random.Generator) -> StudentMixture:
    """A mixture for these points, with a share for each known mode in case they have none there."""
    size = points.shape[1]
    points = rng.permutation(points)[: max(_MOST_FITTED, 50 * size)]
    count = int(np.clip(len(points) // (5 * size * (size + 3)), 1, _MOST_COMPONENTS))
    mean, df = points.mean(axis=0), _df(size)
    gaps = (points - mean) / math.sqrt(len(points))
    floor = np.diag(1e-8 * np.linalg.norm(gaps, axis=0) + 1e-14 * np.abs(mean) + 1e-150)
    whole = DensePreconditioner(mean, np.linalg.qr(np.vstack([gaps, floor]), mode="r").T)
    proposal = StudentMixture([Student(whole, df)], np.ones(1))
    if count > 1:
        seeds = points[_spread_out(whole.locate(points), count, rng)]
        parts = [Student(DensePreconditioner(seed, whole.axes / 2), df) for seed in seeds]
        proposal = StudentMixture(parts, np.full(count, 1 / count))
        for _ in range(_EM_STEPS):
            proposal = proposal.refitted(points, np.ones(len(points)), df)
    wide = Student(DensePreconditioner(mean, 1.3 * whole.axes), 3)
    others = [wide, *(Student(mode.laplace, df) for mode in modes)]
    shares = (1 - _MODES_SHARE) * proposal.shares, np.full(len(others), _MODES_SHARE / len(others))
    return StudentMixture([*proposal.components, *others], np.concatenate(shares))


def _df(size: int) -> float:
    return max(8, 3 * size)


def _spread_out(z: Array, count: int, rng: np.random.Generator) -> list[int]:
    """Positions by k-means++ seeding."""
    chosen, nearest = [0], np.full(len(z), np.inf)
    while len(chosen) < count:
        nearest = np.minimum(nearest, ((z - z[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append(int(resample(nearest, 1, rng)[0]))
    return chosen
