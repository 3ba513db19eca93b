"""Find the exchangeable components of a PyMC model's mixtures, and undo their label switching.

A mixture is a log-sum-exp of K terms in the log density, whoever wrote it. A coordinate that
reaches only one term belongs to that component. Components are exchangeable if trading their
coordinates trades their terms, and leaves the rest of the density as it was. Group effects whose
data happen to be equal are in no such sum, so they keep their labels.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, toposort

from posterity.core.errors import InputError
from posterity.densities.density import Symmetry
from posterity.densities.pymc.density import PyMCDensity
from posterity.densities.pymc.discrete import is_discrete
from posterity.numerics.arrays import Array
from posterity.numerics.matching import best_orders, is_in_order
from posterity.numerics.structs import struct
from posterity.numerics.threads import sole_use_of_pytensor

_AS_WRITTEN = Mode(linker="py", optimizer="minimum_compile")  # it is ready in milliseconds
_JITTERS, _PRIOR_DRAWS = np.geomspace(0.3, 3, 12), 32
_FARTHEST = 10.0  # in log odds. Further out, 1 − p is not exact enough to stand for p
_MOST_TRIED, _MOST_SPLITS, _MATCHINGS = 100, 30, 10
_FIRST_SHARE = 4  # so much of a run of draws is from one chain, whose labels seldom switch


@struct
class _Part:
    """D values for each component, which are `point[columns] @ lift`.

    Weights have one coordinate fewer than there are components. `drop` undoes `lift`.
    """

    columns: Array
    lift: Array
    drop: Array

    @classmethod
    def of(cls, columns: Array, lift: Array, members: Array) -> Self:
        return cls(columns, lift[:, members], np.linalg.pinv(lift)[members])

    def values(self, points: Array) -> Array:
        """(S, D, K)"""
        return np.asarray(points[:, self.columns] @ self.lift)


@struct
class Components:
    """The coordinates that trade places when labels do. They are numbered by the first value."""

    parts: tuple[_Part, ...]

    @property
    def count(self) -> int:
        return len(self.parts[0].drop)

    @property
    def columns(self) -> Array:
        return np.concatenate([part.columns.ravel() for part in self.parts])

    def values(self, points: Array) -> Array:
        """(S, D, K)"""
        return np.concatenate([part.values(points) for part in self.parts], axis=1)

    def reordered(self, points: Array, orders: Array) -> Array:
        """Component k of each result is component `orders[s, k]` of the point."""
        found = points.copy()
        for part in self.parts:
            values = part.values(points)
            change = np.take_along_axis(values, orders[:, None], axis=2) - values
            found[:, part.columns] += change @ part.drop
        return found


@struct
class _Pivot:
    """A Gaussian for each component's values: (D, K) centres, and the roots of precisions."""

    centres: Array
    roots: Array

    @classmethod
    def rising(cls, width: int, count: int) -> Self:
        """It sorts by the first value."""
        first = np.eye(width, 1)
        return cls(first * np.arange(count), first * np.ones(count))

    @classmethod
    def learnt(cls, values: Array) -> Self:
        """Matching and fitting take turns (Celeux, 1998)."""
        matched = values[: max(len(values) // _FIRST_SHARE, 2)]
        for _ in range(_MATCHINGS):
            centres, sds = matched.mean(axis=0), matched.std(axis=0)
            order = np.argsort(centres[0])
            sds = np.maximum(sds, 1e-6 * values.std(axis=(0, 2))[:, None] + 1e-100)
            pivot = cls(centres[:, order], 1 / sds[:, order])
            matched = np.take_along_axis(values, pivot.orders(values)[:, None], axis=2)
        return pivot

    def orders(self, values: Array) -> Array:
        scores = [
            -(((values - centre[:, None]) * root[:, None]) ** 2).sum(axis=1)
            for centre, root in zip(self.centres.T, self.roots.T, strict=True)
        ]
        return best_orders(np.stack(scores, axis=1))


def _same(points: Array) -> Array:
    return points


@dataclass(eq=False)
class Relabelling(Symmetry):
    """Match each draw's components to a pivot's. It learns, so one engine may use it at a time.

    `placed` takes a density's points to the PyMC model's, and `located` takes them back.
    """

    mixtures: list[Components]
    pivots: list[_Pivot]
    sentences: tuple[str, ...]
    placed: Callable[[Array], Array] = _same
    located: Callable[[Array], Array] = _same

    @classmethod
    @sole_use_of_pytensor()
    def of(cls, density: PyMCDensity) -> Self | None:
        """None if the model has no exchangeable components, or discrete coordinates."""
        if any(map(is_discrete, density.places)):
            return None
        mixtures: list[Components] = []
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError, ArithmeticError):
            for total, terms in _sums(density):
                for found in _exchangeable(density, total, terms):
                    if not any(np.isin(found.columns, each.columns).any() for each in mixtures):
                        mixtures.append(found)
        if not mixtures:
            return None
        pivots = [_Pivot.rising(*each.values(density.origin[None]).shape[1:]) for each in mixtures]
        return cls(mixtures, pivots, tuple(_sentence(density, each) for each in mixtures))

    def through(self, placed: Callable[[Array], Array], located: Callable[[Array], Array]) -> Self:
        return replace(self, placed=placed, located=located)

    @property
    def log_copies(self) -> float:
        return sum(math.lgamma(each.count + 1) for each in self.mixtures)

    def _orders(self, placed: Array) -> Iterator[tuple[Components, Array]]:
        for each, pivot in zip(self.mixtures, self.pivots, strict=True):
            yield each, pivot.orders(each.values(placed))

    def fold(self, points: Array) -> Array:
        placed = self.placed(points)
        for each, orders in self._orders(placed):
            placed = each.reordered(placed, orders)
        return self.located(placed)

    def is_folded(self, points: Array) -> Array:
        return np.all([is_in_order(orders) for _, orders in self._orders(self.placed(points))], 0)

    def identified(self, points: Array) -> Array:
        return self.placed(self.fold(points))

    def learn(self, points: Array) -> None:
        placed = self.placed(points)
        self.pivots = [_Pivot.learnt(each.values(placed)) for each in self.mixtures]

    def splits(self, point: Array, rng: np.random.Generator) -> Array:
        found = []
        for each in self.mixtures:
            pairs = list(itertools.permutations(range(each.count), 2))
            given_up, doubled = rng.permutation(pairs)[:_MOST_SPLITS].T
            labels = np.arange(each.count)
            orders = np.where(labels == given_up[:, None], doubled[:, None], labels)
            found.append(each.reordered(self.placed(point[None]).repeat(len(orders), 0), orders))
        return self.located(np.vstack(found))


def _sentence(density: PyMCDensity, found: Components) -> str:
    names = np.array([variable.name for variable in _variables(density)])
    moved = ", ".join(dict.fromkeys(names[np.sort(found.columns)]))
    first = ", ".join(dict.fromkeys(names[found.parts[0].columns[0]]))
    return (
        f"Rewritten: the {found.count} components of {moved} are relabelled in each draw, "
        f"and numbered by rising {first}."
    )


def _variables(density: PyMCDensity) -> list[Any]:
    """The free variable of each coordinate."""
    return [each for each, (at, _) in density.places.items() for _ in range(at.start, at.stop)]


def _sums(density: PyMCDensity) -> Iterator[tuple[Any, Any]]:
    """Each log-sum-exp in the density, with its terms along a last axis."""
    weights = {density.piece(v) for v in density.places if density.transform_name(v) == "simplex"}
    for node in list(toposort([density.graph])):
        if (name := type(node.op).__name__) == "LogAddExp":
            terms = pt.stack(pt.broadcast_arrays(*node.inputs), axis=-1)
        elif name == "LogSumExp" and len(node.op.axis) == 1:
            terms = pt.moveaxis(node.inputs[0], node.op.axis[0], -1)
        else:
            continue
        # A simplex has such a sum in its Jacobian, and a softplus has one with a constant.
        if all(density.point in ancestors([each], weights) for each in node.inputs):
            yield node.outputs[0], terms


def _owners(density: PyMCDensity, total: Any, terms: Any, point: Array) -> Array:
    """(K, P): whether a coordinate reaches that term and no other. Empty if it is no mixture."""
    k, known = pt.lscalar("k"), {"disconnected_inputs": "ignore"}
    slopes = pytensor.grad(terms[..., k].sum(), density.point, **known)
    sign = pytensor.grad(density.graph, total, **known).sum()
    outputs = [slopes, sign, terms.shape[-1]]
    function = pm.compile([density.point, k], outputs, mode=_AS_WRITTEN, on_unused_input="ignore")
    _, sign, count = function(point, 0)
    if sign < 0 or count > density.size:  # a softmax's normaliser is subtracted
        return np.zeros((0, density.size), bool)
    reaches = np.array([function(point, each)[0] != 0 for each in range(count)])
    return np.asarray(reaches & (reaches.sum(axis=0) == 1))


def _exchangeable(density: PyMCDensity, total: Any, terms: Any) -> Iterator[Components]:
    """Of the components with equally many coordinates, which leaves out one for outliers."""
    rng = np.random.default_rng(0)
    points = density.origin + _JITTERS[:, None] * rng.normal(size=(len(_JITTERS), density.size))
    owners = _owners(density, total, terms, points[0])
    sizes, variables = owners.sum(axis=1), _variables(density)
    for size in np.flatnonzero(np.bincount(sizes)[1:] > 1) + 1:
        members = np.flatnonzero(sizes == size)
        columns = np.array([np.flatnonzero(row) for row in owners[members]]).T
        bounded = [density.transform_name(variables[at]) is not None for at in columns[:, 0]]
        same = np.eye(len(members))  # a location comes first
        own = _Part(columns[np.argsort(bounded, kind="stable")], same, same)
        trade = _Trade(density, total, terms, members)
        cycle, possible = np.roll(np.arange(len(members)), 1), trade.first_possible(points)
        for others in _choices(density, owners, members) if possible is not None else ():
            if trade.holds(found := Components((own, *others)), possible, cycle):
                # A constraint may tell the labels apart only in some places.
                every = np.vstack([points, _from_the_prior(density, rng)])
                if all(trade.holds(found, each, rng.permutation(cycle)) for each in every):
                    yield found
                break


class _Trade:
    """Tests whether reordering some components reorders their terms, and changes nothing else."""

    def __init__(self, density: PyMCDensity, total: Any, terms: Any, members: Array) -> None:
        # Far from the data the sum is huge, and its rounding would hide a difference in the priors.
        rest = graph_replace(density.graph, {total: total.zeros_like()})
        self._function = pm.compile([density.point], [rest, terms], mode=_AS_WRITTEN)
        self._members = members

    def first_possible(self, points: Array) -> Any:
        return next((point for point in points if np.isfinite(self._function(point)[0])), None)

    def holds(self, components: Components, point: Array, order: Array) -> bool:
        rest, terms = map(np.array, self._function(point))
        new_rest, new_terms = self._function(components.reordered(point[None], order[None])[0])
        reordered = terms.copy()
        reordered[..., self._members] = terms[..., self._members[order]]
        # One table may hold the sums over other discrete variables too.
        rows = _agree(new_terms, reordered).all(axis=-1) | _agree(new_terms, terms).all(axis=-1)
        return bool(_agree(new_rest, rest) and rows.all())


def _agree(first: Array, second: Array) -> Array:
    return np.isclose(first, second, rtol=1e-10, atol=1e-6, equal_nan=True)


def _choices(density: PyMCDensity, owners: Array, members: Array) -> Iterator[tuple[_Part, ...]]:
    """Smallest first, the sets of other variables that may follow the labels, such as weights."""
    count, ways = len(owners), []
    # As with a simplex, minus their sum completes the coordinates. That takes p to 1 − p too.
    simplex, root = np.eye(count - 1, count) - np.eye(count)[-1], math.sqrt(count)
    zero_sum = np.eye(count - 1, count) - np.append(
        np.full(count - 1, 1 / (root + count)), 1 / root
    )
    for variable, (at, shape) in density.places.items():
        if owners[:, at].any():
            continue
        columns = np.arange(at.start, at.stop).reshape(shape)
        kind = density.transform_name(variable)
        lifts = [np.eye(count), *{"simplex": [simplex], "zerosum": [zero_sum]}.get(kind or "", [])]
        own = [
            _Part.of(np.moveaxis(columns, axis, -1).reshape(-1, length), lift, members)
            for axis, length in enumerate(shape)
            for lift in lifts
            if length == len(lift)
        ]
        if count == 2 and kind in (None, "logodds", "interval"):
            own.append(_Part.of(columns.reshape(-1, 1), simplex, members))
        ways += [own] if own else []
    chosen = (some for n in range(len(ways) + 1) for some in itertools.combinations(ways, n))
    every = (parts for some in chosen for parts in itertools.product(*some))
    return itertools.islice(every, _MOST_TRIED)


def _from_the_prior(density: PyMCDensity, rng: np.random.Generator) -> Array:
    with suppress(InputError):  # it may be flat, or have no sampler
        bounded = [density.transform_name(each) is not None for each in _variables(density)]
        reach = np.where(bounded, _FARTHEST, np.inf)
        drawn = density.sample_prior(_PRIOR_DRAWS, rng)
        return np.asarray(np.clip(drawn, density.origin - reach, density.origin + reach))
    return np.empty((0, density.size))
