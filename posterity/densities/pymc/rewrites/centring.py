"""A PyMC model in coordinates that centre each element as far as its data call for.

Gorinova, Moore and Hoffman (2020) learn a point between the centred and the non-centred form. Here
that point follows the scale: each element has a Gaussian stand-in for its likelihood, and is
standardised under that times its prior. With no data it is non-centred, and with many it is
centred, except deep in the funnel. The map is triangular with an exact Jacobian, so a poor stand-in
costs only speed.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from posterity.densities.density import Density
from posterity.densities.geometry import Geometry
from posterity.densities.preconditioners import (
    DensePreconditioner,
    DiagonalPreconditioner,
    Preconditioner,
)
from posterity.densities.pymc.density import PyMCDensity, distributions_in, is_light_tailed
from posterity.densities.pymc.flat_graph import GraphDensity
from posterity.densities.pymc.rewrites import banded
from posterity.densities.pymc.rewrites.location_scale import gaussian_like, whitened
from posterity.densities.pymc.rewrites.relabelling import Relabelling
from posterity.densities.pymc.rewrites.scales import Polar, Stretch
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks, sole_use_of_pytensor

_NUDGE, _FIRST_NUDGES = 0.01, 8
_FARTHEST = 5.0  # in its own sds, from the draws to a stand-in's peak
_VALUES_PER_BLOCK = 2**21
_FACTOR = "cholesky-cov-packed"
_STRETCHED = "log", "logodds", "interval", _FACTOR  # PyMC's transforms
_HEAVY_TAILED = pm.StudentT, pm.Cauchy, pm.MvStudentT
_FROM_DRAWS = 4  # of the starts


@struct
class _Standardised:
    """One variable, whose values are v, or R·v if it `is_whitened`.

    `form` is the prior of v as `banded` takes it, in terms of the value variables.
    """

    variable: Any
    columns: slice
    form: list[Any]
    form_at: Callable[[Array], list[Array]]
    stand_in: Any

    @property
    def is_whitened(self) -> bool:
        return len(self.form) > 2

    def placed(self, points: Array, z: Array) -> tuple[Array, Array]:
        """v and the band of L, where the variables that it depends on are at `points`."""
        root, c = self.form_at(points)
        return banded.placed(root, c, self.stand_in.get_value(), z)

    def values(self, points: Array, z: Array) -> tuple[Array, Array]:
        """With the log Jacobian."""
        root, c = self.form_at(points)
        v, bands = banded.placed(root, c, self.stand_in.get_value(), z)
        if self.is_whitened:
            return banded.times(root, v), np.log(root[..., 0] / bands[..., 0]).sum(axis=1)
        return v, -np.log(bands[..., 0]).sum(axis=1)

    def located(self, points: Array) -> Array:
        root, c = self.form_at(points)
        v, stand_in = points[:, self.columns], self.stand_in.get_value()
        if self.is_whitened:
            v = banded.placed(root, v, 0 * stand_in, 0 * c)[0]
        mean, bands = banded.placed(root, c, stand_in, 0 * c)
        return banded.times(bands, v - mean, transposed=True)

    def symbolic(self, form: list[Any], z: Any) -> tuple[Any, Any]:
        """As `values`, from its `form` in terms of the point."""
        v, log_jacobian = banded.symbolic(form[0], form[1], self.stand_in, z)
        if self.is_whitened:
            return form[2] @ v, log_jacobian + pt.log(form[0][:, 0]).sum()
        return v, log_jacobian


class RecentredDensity(GraphDensity):
    """Its coordinates change as it learns, so one engine may use it at a time."""

    def __init__(self, base: PyMCDensity, parts: list[_Standardised]) -> None:
        self._base, self._parts = base, parts
        self.point, self.mode = base.point, base.mode
        self._scales: list[Polar | Stretch] = []  # a point passes through the last of them first
        self.origin = base.origin.copy()
        bounded, self._logs, self._light, self._heavy = np.zeros((4, base.size), bool)
        recentred = {part.variable for part in parts}
        for variable, (columns, shape) in base.places.items():
            if variable in recentred:
                priors, self.origin[columns] = distributions_in(variable, base.model), 0
                self._heavy[columns] = any(isinstance(op, _HEAVY_TAILED) for op in priors)
                continue
            name = base.transform_name(variable)
            if name in _STRETCHED and variable.dtype == "float64":
                bounded[columns], self._logs[columns] = True, name == "log"
                self._light[columns] = name == "log" and is_light_tailed(variable)
            if name == _FACTOR and len(shape) == 1 and 1 < shape[0] <= Polar.most_cells:
                self._scales.append(Polar(columns))
        self._stretch = Stretch(np.flatnonzero(bounded), base.origin[bounded])
        self._scales += [self._stretch] if bounded.any() else []
        self.origin[bounded] = 0
        self._draws = self.origin[None]
        if isinstance(base.symmetry, Relabelling):
            self.symmetry = base.symmetry.through(lambda z: self.in_definition(z)[0], self._located)

    @classmethod
    @sole_use_of_pytensor()
    def of(cls, base: PyMCDensity) -> Self | None:
        """None if no location or scale depends on a parameter."""
        parts, model, every = [], base.model, list(base.places)
        for position, (variable, (columns, shape)) in enumerate(base.places.items()):
            if variable.dtype != "float64" or columns.start == columns.stop:
                continue
            name = base.transform_name(variable)
            form = whitened(variable, model, shape) or gaussian_like(variable, name, shape) or ()
            parents = set(model.free_RVs).intersection(ancestors(form, model.basic_RVs))
            if parents and parents <= set(every[:position]):  # or the map is not triangular
                stand_in = pytensor.shared(np.zeros((columns.stop - columns.start, 2)))
                own = base.of_values(form)
                parts.append(_Standardised(variable, columns, own, base.batched(own[:2]), stand_in))
        return cls(base, parts) if parts else None

    @property
    def sentence(self) -> str:
        names = ", ".join(part.variable.name for part in self._parts)
        return f"Rewritten: each element of {names} is centred as far as its data call for."

    @cached_property
    @sole_use_of_pytensor()
    def graph(self) -> Any:
        base = self._base
        forms = base.of_point([each for part in self._parts for each in part.form])
        value, volume = base.graph, 0
        # Children first, so that replacing a parent reaches their maps too.
        for part in reversed(self._parts):
            piece, form = base.piece(part.variable), [forms.pop() for _ in part.form][::-1]
            v, log_jacobian = part.symbolic(form, base.point[part.columns])
            new = {piece: piece.type.filter_variable(v.reshape(base.places[part.variable][1]))}
            value = graph_replace(value, new, strict=False) + log_jacobian
        point = base.point
        for scale in reversed(self._scales):
            own, log_jacobian = scale.mapped(point[scale.columns], pt)
            point = point[scale.columns].set(own)
            volume = volume + log_jacobian
        return graph_replace(value, {base.point: point}) + volume if self._scales else value

    @property
    def proper(self) -> bool:
        return self._base.proper

    @property
    def geometry(self) -> Geometry:
        return self._base.geometry

    def _in_blocks(self, points: Array) -> list[slice]:
        return list(blocks(len(points), max(_VALUES_PER_BLOCK // self._cells, 1)))

    @cached_property
    def _cells(self) -> int:
        return sum(part.form_at(self._base.origin[None])[0].size for part in self._parts)

    def in_definition(self, points: Array) -> tuple[Array, Array]:
        found, volumes = np.array(points, float), np.zeros(len(points))
        for scale in reversed(self._scales):
            found[:, scale.columns], log_jacobian = scale.mapped(found[:, scale.columns], np)
            volumes += log_jacobian
        for rows in self._in_blocks(points):
            for part in self._parts:
                own, log_jacobian = part.values(found[rows], points[rows, part.columns])
                found[rows, part.columns], volumes[rows] = own, volumes[rows] + log_jacobian
        return found, volumes

    def _located(self, points: Array) -> Array:
        """The inverse of `in_definition`."""
        z = points.copy()
        for rows in self._in_blocks(points):
            for part in self._parts:
                z[rows, part.columns] = part.located(points[rows])
        for scale in self._scales:
            z[:, scale.columns] = scale.located(z)
        return z

    def judged(self, points: Array) -> Array:
        """z, but a scale's log, and the value of an effect whose prior's tails are heavy.

        A light-tailed scale is judged by its root, since draws near 0 add nothing to its own sd.
        """
        found, heavy, stretched = points.copy(), self._heavy, self._stretch.columns
        if heavy.any():
            found[:, heavy] = self.in_definition(points)[0][:, heavy]
        values = self._stretch.mapped(points[:, stretched], np)[0]
        found[:, self._logs] = values[:, self._logs[stretched]]
        found[:, self._light] = np.exp(found[:, self._light] / 2)
        return found

    def constrain(self, points: Array) -> Parameters:
        return self._base.constrain(self.in_definition(points)[0])

    def log_prior(self, points: Array) -> Array:
        placed, volumes = self.in_definition(points)
        return np.asarray(self._base.log_prior(placed) + volumes)

    def sample_prior(self, count: int, rng: np.random.Generator) -> Array:
        return self._located(self._base.sample_prior(count, rng))

    def without_jacobian(self) -> Density:
        return self._base.without_jacobian()

    def swapped(self, point: Array) -> Array:
        return self._located(self._base.swapped(self.in_definition(point[None])[0][0]))

    def latest(self, count: int) -> Array:
        """The last of each of so many equal runs of the points that it learnt from."""
        ends = np.linspace(0, len(self._draws), count + 1)[1:]
        return np.asarray(self._draws[np.ceil(ends).astype(int) - 1])

    def preconditioner(self) -> Preconditioner:
        spread = self._draws.std(axis=0)
        return DiagonalPreconditioner(self._draws.mean(axis=0), np.where(spread > 1e-9, spread, 1))

    def starts(self, rng: np.random.Generator) -> list[DensePreconditioner]:
        others = self._located(np.array([each.shift for each in self._base.starts(rng)]))
        axes = self.preconditioner().dense().axes
        points = *self.latest(_FROM_DRAWS), *others[_FROM_DRAWS:]
        return [DensePreconditioner(point, axes) for point in points]

    def start_over(self, rng: np.random.Generator) -> None:
        """Forget the stand-ins, and take new ones from the model's initial values."""
        for part in self._parts:
            part.stand_in.set_value(0 * part.stand_in.get_value())
        self._stretch.start_over()
        self._learn(np.tile(self._base.origin, (_FIRST_NUDGES, 1)), rng)

    def learn(self, points: Array, rng: np.random.Generator) -> float:
        """Fit the stand-ins at these points. It returns how far that moved the scales, in logs."""
        if self.symmetry is not None:  # a stand-in describes one cluster
            self.symmetry.learn(points)
        change = self._learn(placed := self.in_definition(self.fold(points))[0], rng)
        slopes, columns = self.values_and_gradients(self._draws)[1], self._stretch.columns
        self._stretch.learn(self._draws[:, columns], slopes[:, columns])
        self._keep(placed)
        return change

    def _keep(self, points: Array) -> None:
        self._draws = np.nan_to_num(self._located(points), posinf=0, neginf=0)

    def _learn(self, points: Array, rng: np.random.Generator) -> float:
        """Children come first: what a parent's likelihood holds depends on their coordinates."""
        change, z = 0.0, self._located(points)
        for part in reversed(self._parts):
            before = part.placed(points, z[:, part.columns])[1]
            (v, slopes), nudged = self._slopes(part, points, z), z.copy()
            nudged[:, part.columns] += _NUDGE * rng.choice([-1, 1], v.shape)
            moves, rises = np.subtract(self._slopes(part, points, nudged), (v, slopes))
            part.stand_in.set_value(_stand_in(v, slopes, moves, rises))
            z[:, part.columns] = part.located(points)
            ratios = part.placed(points, z[:, part.columns])[1][..., 0] / before[..., 0]
            change = max(change, float(np.abs(np.log(ratios)).mean()))
        self._keep(points)
        return change

    def _slopes(self, part: _Standardised, points: Array, z: Array) -> tuple[Array, Array]:
        """Its values, and the slopes by them of all of the log density but its Gaussian prior."""
        own = z[:, part.columns]
        (v, bands), (precision, pull) = part.placed(points, own), part.stand_in.get_value().T
        left = self.values_and_gradients(z)[1][:, part.columns] + own
        return v, banded.times(bands, left) + pull - precision * v


def _stand_in(v: Array, slopes: Array, moves: Array, rises: Array) -> Array:
    """The w and h of `banded`. Draws count by their prior variance, as the likelihood does."""
    usable = np.isfinite(v + slopes + moves + rises)
    v, slopes, moves, rises = (np.where(usable, each, 0) for each in (v, slopes, moves, rises))
    total = (moves**2).sum(axis=0) + np.finfo(float).tiny
    centre, slope = ((moves**2 * each).sum(axis=0) / total for each in (v, slopes))
    precision = np.maximum(-(moves * rises).sum(axis=0) / total, (slope / _FARTHEST) ** 2)
    return np.asarray(np.nan_to_num(np.column_stack([precision, slope + precision * centre])))
