"""Keep each statistic of the rows, such as `x.mean()`, at the value that it had in the fit.

To find them, the graph runs on the fitted rows, and again with further rows below those. A value
that keeps its shape has reduced the rows. It is a statistic if it then meets rows again. Otherwise
it is part of the prediction, as the total of a basket's items is.
"""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors, toposort

from posterity.core.errors import InputError
from posterity.densities.pymc.graphs import core_op, replaced
from posterity.densities.pymc.internals import CustomSymbolicDistRV, extract_obs_data
from posterity.densities.pymc.stepwise import attempt, values_in
from posterity.fitting.own.new_data import NewData
from posterity.numerics.arrays import Array, Parameters

type _Use = tuple[Any, int]
"""A node, and the position of one of its inputs."""

_ADDED_ROWS = 32
# Operations go by name, since those of `pymc.dims` are other classes.
_GATHERS = {"AdvancedSubtensor", "Index"}
_PICKS = {"Subtensor", *_GATHERS}
_STARTS_A_SERIES = {"Join", "Concat", "IncSubtensor", "Scan"}


class FittedGraph:
    """The values in a copy of the model under one draw. Take them before it gets new data."""

    def __init__(
        self, model: Any, responses: Mapping[Any, tuple[int, ...]], draw: Parameters
    ) -> None:
        self._model, self._responses = model, list(responses)
        self._batches = [shape[: len(shape) - _core_axes(v)] for v, shape in responses.items()]
        known = {each: draw[each.name][0] for each in model.free_RVs}
        known |= {v: extract_obs_data(model.rvs_to_values[v]) for v in model.observed_RVs}
        self._values = values_in(self._responses, known)
        self.data = {v: value for v, value in self._values.items() if isinstance(v, SharedVariable)}

    def freeze_statistics(self, new: NewData) -> None:
        """It edits the model's graph."""
        model, values = self._model, self._values
        nodes = list(toposort(self._responses, blockers=model.free_RVs))
        counts = {batch[0] for batch in self._batches if batch}
        axes = {
            each: next((axis for axis, n in enumerate(values[each].shape) if n in counts), 0)
            for each in (*self.data, *model.observed_RVs)
            if np.ndim(values.get(each, 0))
        }
        uses: set[_Use] = set()
        mixing = []
        for count in {values[each].shape[axis] for each, axis in axes.items()} - {0}:
            longer = {
                each: _with_more_rows(values[each], new.values.get(each), axis)
                for each, axis in axes.items()
                if values[each].shape[axis] == count
            }
            search = _Search(nodes, values, longer, count, counts - {count})
            mixing += search.mixing if count in counts else []
            found = search.statistics
            if self._are_categories(search):  # their probabilities must still sum to 1
                found = {(node, at) for node, at in found if not self._varies(node.inputs[at])}
            uses |= found
        fitted = {(node, at): self._as_fitted(node.inputs[at]) for node, at in uses}
        for (node, at), variable in fitted.items():
            node.inputs[at] = variable
        self._refuse(mixing, new)

    def _are_categories(self, search: "_Search") -> bool:
        """Whether these rows lie within one observation, as the alternatives of a choice do."""
        return any(
            search.count not in batch and not search.longer.keys().isdisjoint(v.owner.inputs)
            for v, batch in zip(self._responses, self._batches, strict=True)
        )

    def _sources(self, variables: Sequence[Any]) -> set[Any]:
        return set(ancestors(variables, blockers=self._model.free_RVs))

    def _varies(self, variable: Any) -> bool:
        return not self._sources([variable]).isdisjoint(self._model.free_RVs)

    def _as_fitted(self, variable: Any) -> Any:
        """A constant, or a function of the parameters alone."""
        if not self._varies(variable):
            return variable.type.make_constant(self._values[variable])
        data = self._sources([variable]) & {*self.data, *self._model.observed_RVs}
        constants = {each: each.type.make_constant(self._values[each]) for each in data}
        return replaced(variable, constants | {each: each for each in self._model.free_RVs})

    def _refuse(self, mixing: list[Any], new: NewData) -> None:
        live = self._sources(self._responses)
        for node in (each for each in mixing if live.intersection(each.outputs)):
            sources = self._sources(node.inputs)
            if changed := [v.name for v in new.values if v in sources and new.differs(v)]:
                raise InputError(
                    f"The model passes {changed[0]!r} through {type(node.op).__name__}, where each "
                    "row depends on the others, so new rows would be coded differently. Code it "
                    "before pm.Data, or write the sums and means over its rows out in the model."
                )


def _core_axes(variable: Any) -> int:
    op = variable.owner.op
    return int(getattr(core_op(op), "ndim_supp", None) or 0)


def _with_more_rows(old: Array, new: Array | None, axis: int) -> Array:
    """Some of the new rows where they fit, since those may move a maximum. Or else of the old."""
    if new is None or not np.array_equal(np.delete(new.shape, axis), np.delete(old.shape, axis)):
        new = old
    taken = np.linspace(0, new.shape[axis] - 1, _ADDED_ROWS).round().astype(int)
    return np.concatenate([old, new.take(taken, axis)], axis)


class _Search:
    """Follows `count` rows of one kind, such as the observations or the groups, through `nodes`.

    `longer` starts with the data that have further rows. `other_counts` are the responses' numbers
    of rows, where those are of another kind.
    """

    def __init__(
        self,
        nodes: Sequence[Any],
        fitted: dict[Any, Any],
        longer: dict[Any, Any],
        count: int,
        other_counts: set[int],
    ) -> None:
        self.longer, self.count = longer, count
        self.statistics: set[_Use] = set()
        self.mixing: list[Any] = []
        """The nodes in which further rows change the earlier ones, as in a rank."""
        self._fitted, self._other_counts, self._by_row = fitted, other_counts, set(longer)
        self._reductions: set[Any] = set()
        self._lengths: set[Any] = set()  # these depend on the number of rows alone
        self._carried: dict[Any, set[_Use]] = {}  # the reductions behind a value that has no rows
        for node in nodes:
            self._visit(node)

    def _visit(self, node: Any) -> None:
        kind, rows = _kind(node), self._by_row.intersection(node.inputs)
        carried = set().union(*(self._carried.get(each, ()) for each in node.inputs))
        carried |= {(node, at) for at, v in enumerate(node.inputs) if self._is_reduced(v, kind)}
        lengths = {(node, at) for at, v in enumerate(node.inputs) if v in self._lengths}
        if kind.endswith("Elemwise") and (rows or carried):  # a length as a number, not as a size
            carried, lengths = carried | lengths, set()
        if not (rows or lengths):
            self._carried |= dict.fromkeys(node.outputs, carried)
            return
        kept = {user.inputs[at]: self._fitted[user.inputs[at]] for user, at in carried}
        can_grow = rows <= self.longer.keys()
        grown = attempt(node, ChainMap(kept, self.longer, self._fitted)) if can_grow else {}
        for out in node.outputs:
            old: Any = self._fitted.get(out)
            new: Any = grown.get(out)
            if old is not None and new is not None and np.shape(new) != np.shape(old):
                self.longer[out] = new
            if out in self.longer or self._may_have_rows(node, old, new):
                self._by_row.add(out)
                self.statistics |= carried
            elif kind == "Shape" or not (rows or carried):
                is_other_axis = kind in _PICKS and np.array_equal(new, old)
                if new is not None and not is_other_axis:
                    self._lengths.add(out)
                    self.longer[out] = new
            elif not rows:
                self._carried[out] = carried | lengths
            elif self._other_counts.isdisjoint(np.shape(old)):
                self._reductions.add(out)
        if rows and can_grow and self._mixes(node, rows):
            self.mixing.append(node)

    def _is_reduced(self, variable: Any, user: str) -> bool:
        """A first row, as in `concatenate([x[:1], x[:-1]])`, is that of the new series."""
        if variable not in self._reductions:
            return False
        return not (user in _STARTS_A_SERIES and _kind(variable.owner) in _PICKS)

    def _may_have_rows(self, node: Any, old: Any, new: Any) -> bool:
        if old is None or not all(each in self._fitted for each in node.inputs):  # it is random
            return True
        # A constant with the fitted rows keeps a value from growing. Then its size must tell.
        return (new is None or _kind(node) in _GATHERS) and np.size(old) >= self.count

    def _mixes(self, node: Any, rows: set[Any]) -> bool:
        if isinstance(node.op, CustomSymbolicDistRV):  # its inner graph cannot be edited
            graph, pairs = (
                node.op.fgraph,
                list(zip(node.op.fgraph.inputs, node.inputs, strict=True)),
            )
            known = {inner: self._fitted[outer] for inner, outer in pairs if outer in self._fitted}
            longer = {inner: self.longer[outer] for inner, outer in pairs if outer in rows}
            fitted = values_in(graph.outputs, known)
            search = _Search(graph.toposort(), fitted, longer, self.count, self._other_counts)
            return bool(search.statistics or search.mixing)
        outputs = [out for out in node.outputs if out in self.longer and self._has_each_row(out)]
        if _kind(node) in _PICKS or not all(map(self._has_each_row, rows)):
            return False
        return not all(map(self._is_unchanged, outputs)) and all(map(self._is_unchanged, rows))

    def _has_each_row(self, variable: Any) -> bool:
        growth = np.subtract(np.shape(self.longer[variable]), np.shape(self._fitted[variable]))
        return set(growth) - {0} == {_ADDED_ROWS}

    def _is_unchanged(self, variable: Any) -> bool:
        old = self._fitted[variable].astype(float)
        first, scale = self.longer[variable][*map(slice, old.shape)], np.abs(old[np.isfinite(old)])
        return np.allclose(first, old, rtol=0, atol=1e-5 * scale.max(initial=0), equal_nan=True)


def _kind(node: Any) -> str:
    return type(node.op).__name__
