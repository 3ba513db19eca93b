"""Where else a density of unknown shape may have a mode."""

from contextlib import suppress

import numpy as np

from posterity.core.errors import InputError
from posterity.densities.density import Density
from posterity.densities.preconditioners import DensePreconditioner
from posterity.numerics.arrays import Array

MOST_SCREENED = 200
_DRAWS, _STRETCHES = 1024, (3.0, 10.0, 30.0)
_SCANNED, _MOST_ON_A_LINE = 4096, 1024
_REACH = 1000.0  # sds
_EACH = 4
_NEARLY_AS_HIGH = 10.0  # in log density


class Screen:
    """Values at many draws from the prior, and along each parameter's line through a mode."""

    def __init__(
        self, density: Density, start: DensePreconditioner, rng: np.random.Generator
    ) -> None:
        self._density, self._size = density, density.size
        drawn = start.place(2 * rng.standard_normal((_DRAWS, density.size)))
        if density.proper:
            with suppress(InputError):
                drawn = density.sample_prior(_DRAWS, rng)
        self._drawn = drawn = np.where(np.isfinite(drawn), drawn, start.shift)
        # Data that conflict with a heavy-tailed prior put a mode where no draw of it goes.
        middle, stretches = np.median(drawn, axis=0), rng.choice(_STRETCHES, (_DRAWS // 2, 1))
        points = np.vstack([drawn, middle + stretches * (drawn[: _DRAWS // 2] - middle)])
        self._waiting = points[np.argsort(-density.values(points), kind="stable")]

    def starts(
        self, best: DensePreconditioner | None, count: int = _EACH
    ) -> list[DensePreconditioner]:
        """The next best draws, any copies of `best`, and the highest peaks on its lines."""
        points, self._waiting = np.split(self._waiting, [count])
        if best is not None:
            points = np.vstack([points, self._copies(best.shift), self._peaks(best)])
        return [DensePreconditioner(point, np.eye(self._size)) for point in points]

    def _copies(self, mode: Array) -> Array:
        """The mode with labels swapped. Few draws lead to it, and they may all find one copy."""
        points = self._density.swapped(mode)
        values = self._density.values(np.vstack([mode, points]))
        return np.asarray(points[values[1:] > values[0] - _NEARLY_AS_HIGH])

    def _peaks(self, mode: DensePreconditioner) -> Array:
        half = min(_SCANNED // self._size, _MOST_ON_A_LINE) // 4 * 2
        offsets = np.sinh(np.linspace(-1, 1, half + 1) * np.arcsinh(_REACH))[:, None]
        offsets[half // 2] = 0
        around = mode.shift + offsets * np.linalg.norm(mode.axes, axis=1)
        places = np.sort(np.vstack([around, self._drawn[:half]]), axis=0).T
        lines = np.tile(mode.shift, (*places.shape, 1))
        lines[np.arange(self._size), :, np.arange(self._size)] = places
        values = self._density.values(lines.reshape(-1, self._size)).reshape(places.shape)
        inner = values[:, 1:-1]
        peaks = inner > np.maximum(values[:, :-2], values[:, 2:]) + 1e-9 * np.abs(inner)
        peaks &= places[:, 1:-1] != mode.shift[:, None]
        return np.asarray(lines[:, 1:-1][peaks][np.argsort(-inner[peaks])[: 2 * _EACH]])
