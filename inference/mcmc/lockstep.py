"""Hamiltonian chains that take their steps together, so that gradients are matrix products.

Rough gradients only steer a path, which stays reversible and keeps volumes. The density's own value
decides whether its end is accepted, so the chains are exact.
"""

import math
from dataclasses import replace

import numpy as np

from posterity.densities.density import Density
from posterity.densities.preconditioners import DensePreconditioner
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.lapack import solve_lower
from posterity.system.progress import Progress

_PATH, _JITTER = 1.8, (0.55, 1.25)  # a path of π/2 forgets its start
_FIRST_STEP, _MOST_STEPS, _FIRST_SPREAD = 0.1, 64, 0.25
_ACCEPTANCE, _RATE = 0.8, 0.4
_WINDOWS = 0.15, 0.2, 0.35, 0.3  # shares of warm-up. The last only settles the step
_DIVERGENT, _HALVINGS = 1000.0, 3


class Lockstep:
    """The coordinates follow the Hessian's average over warm-up. That at the mode is too flat."""

    def __init__(
        self, density: Density, start: DensePreconditioner, chains: int, rng: np.random.Generator
    ) -> None:
        assert density.concave is not None
        self._density, self._concave, self._rng = density, density.concave, rng
        self._step, self._halvings = _FIRST_STEP, 0
        self._kept: list[tuple[Array, Parameters]] = []
        self._use(start, _FIRST_SPREAD * rng.standard_normal((chains, density.size)))

    def _use(self, frame: DensePreconditioner, z: Array) -> None:
        self.frame, self._gradients = frame, self._concave.rough_gradients(frame)
        self._z, self._force = z, self._gradients(z) + z
        self._values = self._density.values(frame.place(z))

    def warm_up(self, sweeps: int) -> None:
        for window, share in enumerate(_WINDOWS, 1):
            visited, steps, count = [], [], math.ceil(share * sweeps)
            for _ in range(count):
                miss = self._sweep()["acceptance_rate"].mean() - _ACCEPTANCE
                self._step = min(self._step * math.exp(_RATE * miss), _PATH)
                visited.append((self._z, self._force - self._z))
                steps.append(self._step)
            if window < len(_WINDOWS):
                self._adapt(*map(np.vstack, zip(*visited[count // 3 :], strict=True)))
        self._step = math.exp(np.log(steps[count // 3 :]).mean())

    def _adapt(self, z: Array, gradients: Array) -> None:
        frame = self.frame
        root = np.linalg.cholesky(self._concave.precision(frame.place(z), frame.axes))
        # A Newton step from the points' mean takes out most of its Monte Carlo error.
        centre = z.mean(axis=0) @ root + solve_lower(root, gradients.mean(axis=0)[:, None])[:, 0]
        frame = replace(frame, axes=solve_lower(root, frame.axes.T).T)
        self._use(replace(frame, shift=frame.place(centre)), self._z @ root - centre)

    def sample(self, count: int) -> tuple[Array, Parameters]:
        """The chains end to end, once each has `count` draws, with their statistics."""
        with Progress("Sampling", count) as progress:
            while len(self._kept) < count:
                stats = self._sweep()
                self._kept.append((self._z, stats))
                if stats["diverging"].any() and self._halvings < _HALVINGS:
                    self._step, self._halvings = stats["step_size"].max() / 2, self._halvings + 1
                    self._kept.clear()
                progress.update(len(self._kept))
        z, every = zip(*self._kept, strict=True)
        joined = {name: np.ravel([each[name] for each in every], order="F") for name in every[0]}
        return self.frame.place(np.stack(z, axis=1).reshape(-1, self._density.size)), joined

    def _sweep(self) -> Parameters:
        """One path for each chain. Its steps solve the N(0, I) part of the motion exactly."""
        z, force, rng = self._z, self._force, self._rng
        count = min(math.ceil(_PATH / self._step), _MOST_STEPS)
        step = min(self._step, _PATH / count) * rng.uniform(*_JITTER, (len(z), 1))
        momentum = rng.standard_normal((len(z), z.shape[1]))
        cos, sin = np.cos(step), np.sin(step)
        energy = (momentum**2).sum(axis=1) / 2 - self._values
        for turn in range(count):
            momentum += (step if turn else step / 2) * force
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            force = self._gradients(z) + z
        values = self._density.values(self.frame.place(z))
        rise = ((momentum + step / 2 * force) ** 2).sum(axis=1) / 2 - values - energy
        rise[np.isnan(rise)] = np.inf
        chances = np.exp(np.minimum(-rise, 0))
        moves = rng.random(len(z)) < chances
        self._values = np.where(moves, values, self._values)
        self._z = np.where(moves[:, None], z, self._z)
        self._force = np.where(moves[:, None], force, self._force)
        return {
            "lp": self._values,
            "acceptance_rate": chances,
            "n_steps": np.full(len(z), count),
            "step_size": step[:, 0],
            "energy": energy,
            "diverging": rise > _DIVERGENT,
        }
