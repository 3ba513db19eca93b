"""Sum the discrete variables out of a PyMC model, and draw them afterwards.

Their elements fall into blocks that share no term of the log density. So the sum over all values is
a product of sums over each block's states, and one pass of the graph serves the k-th state of every
block. A variable on which nothing depends sums to 1, whatever its support.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.traversal import ancestors

from posterity.densities.density import Density
from posterity.densities.pymc.density import PyMCDensity, distributions_in
from posterity.densities.pymc.discrete import is_discrete, support
from posterity.densities.pymc.graphs import as_tensor
from posterity.densities.pymc.indices import refuse_bad_indices
from posterity.densities.pymc.internals import support_point
from posterity.densities.pymc.normalisation import has_own_logp
from posterity.densities.pymc.observed import Observed
from posterity.densities.pymc.rewrites import terms
from posterity.densities.pymc.rewrites.dependence import (
    NO_ELEMENT,
    UnprovenError,
    independent_blocks,
)
from posterity.densities.pymc.stepwise import values_in
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.numerics.threads import sole_use_of_pytensor

# Past these, Gibbs steps are quicker. The work is the states times the entries of the largest term.
_FEW_STATES, _FEW_ELEMENTS = 64, 3
_MOST_WORK, _MOST_WORK_FOR_MANY, _MOST_WORK_ONCE = 500_000, 50_000, 20_000_000


@struct
class _Term:
    """A part of the log density of `source`: (K, entries) under each state, with their blocks."""

    source: Any
    by_state: Any
    blocks: Array
    shape: tuple[int, ...]


class DiscreteSum:
    """Its graphs take the continuous variables in their own units.

    It raises `UnprovenError` if the sum cannot be proved right, or would take too long.
    """

    @sole_use_of_pytensor()
    def __init__(self, whole: PyMCDensity) -> None:
        self.whole, model = whole, whole.model
        self.graphs = graphs = Observed(model)
        self.inputs = dict(zip(model.free_RVs, graphs.inputs, strict=True))
        self.discrete = list(filter(is_discrete, model.free_RVs))
        self.continuous = [each for each in model.free_RVs if each not in self.discrete]
        discrete_values = {model.rvs_to_values[each] for each in self.discrete}
        if not discrete_values.isdisjoint(ancestors(whole.of_values(self.continuous))):
            raise UnprovenError  # it sets the bounds of a continuous variable
        self._start = whole.start_values()
        self._known = {self.inputs[each]: value for each, value in self._start.items()}
        sources = [*model.basic_RVs, *model.potentials]
        densities = [*graphs.pointwise(model.basic_RVs), *graphs.at_data(model.potentials)]
        densities = terms.with_fixed_shapes(densities, self._known)
        self._densities = dict(zip(sources, densities, strict=True))
        self.childless = self._childless()
        self.summed = [each for each in self.discrete if each not in self.childless]
        self._enumerate()

    def _childless(self) -> list[Any]:
        """Such as missing counts. They are drawn from their own distributions."""
        model, found = self.whole.model, list[Any]()
        for variable in reversed(self.discrete):
            others = [v for k, v in self._densities.items() if k is not variable and k not in found]
            is_alone = sum(each in self._densities for each in variable.owner.outputs) == 1
            is_custom = any(map(has_own_logp, distributions_in(variable, model)))
            if is_alone and not is_custom and self.inputs[variable] not in ancestors(others):
                found.insert(0, variable)
        return found

    def _enumerate(self) -> None:
        model, inputs = self.whole.model, [self.inputs[each] for each in self.summed]
        parts, self._plain = [], []
        for source, density in self._densities.items():
            if source in self.childless:
                continue
            if set(ancestors([density])).isdisjoint(inputs):
                self._plain.append((source, density))
            elif source in model.potentials:
                parts += [(source, each) for each in terms.of_potential(density)]
            else:
                is_custom = any(map(has_own_logp, distributions_in(source, model)))
                parts += [(source, each) for each in terms.of_distribution(density, is_custom)]
        graphs = [each for _, each in parts]
        values = values_in(graphs, self._known)
        varying = [*self._known, *(model.rvs_to_values[each] for each in model.observed_RVs)]
        self._blocks, by_entry = independent_blocks(graphs, inputs, values, varying)
        self._cells = max((each.size for each in by_entry), default=1)
        self._states, self._is_state = self._listed_states()
        self._cells *= (count := len(self._states))
        states = {
            self.inputs[each]: pt.constant(own) for each, own in self._split(self._states).items()
        }
        by_state = vectorize_graph(graphs, states) if graphs else []
        by_state = terms.with_finite_gradients(by_state, states.values(), self._known)
        if not values_in(by_state, self._known).keys() >= set(by_state):
            for state in range(count):
                chosen = {each: every.data[state] for each, every in states.items()}
                refuse_bad_indices(graphs, self._known | chosen)
            raise UnprovenError
        self._terms = []
        for (source, graph), each, blocks in zip(parts, by_state, by_entry, strict=True):
            many = each if each.ndim > graph.ndim else pt.broadcast_to(each, (count, *blocks.shape))
            # The last block has one state, and holds the entries that depend on no element.
            own = np.where(blocks == NO_ELEMENT, self._is_state.shape[1] - 1, blocks).ravel()
            flat = many if graph.ndim == 1 else many.reshape((count, len(own)))
            self._terms.append(_Term(source, flat, own, blocks.shape))

    def _listed_states(self) -> tuple[Array, Array]:
        """(K, elements): each one's value in its block's k-th state. (K, B): whether it has one."""
        ends = [support(each, self.whole.model, self._start) for each in self.summed]
        low, high = (np.concatenate([[], *(each[k].ravel() for each in ends)]) for k in range(2))
        counts, members = np.maximum(high - low + 1, 1), np.bincount(self._blocks)
        sizes, strides = np.ones(len(members) + 1), np.ones(len(counts))
        with np.errstate(over="ignore"):
            for element, block in enumerate(self._blocks):
                strides[element], sizes[block] = sizes[block], sizes[block] * counts[element]
        most = _MOST_WORK if members.max(initial=0) <= _FEW_ELEMENTS else _MOST_WORK_FOR_MANY
        most = most if self.continuous else _MOST_WORK_ONCE
        if sizes.max() > max(_FEW_STATES, most / self._cells):
            raise UnprovenError
        state = np.arange(sizes.max())[:, None]
        return low + state // strides % counts, state < sizes

    def _split(self, elements: Array) -> dict[Any, Array]:
        """From (rows, elements) to each summed variable."""
        found, start = {}, 0
        for variable in self.summed:
            like = self._start[variable]
            own, start = elements[:, start : start + like.size], start + like.size
            found[variable] = own.reshape(len(own), *like.shape).astype(like.dtype)
        return found

    def _by_block(self, parts: Sequence[_Term], of: Callable[[Any], Any] = lambda x: x) -> Any:
        """(K, B): the sum of each block's entries."""
        table = pt.zeros(self._is_state.shape)
        for part in parts:
            table = table[:, part.blocks].inc(of(part.by_state))
        return table

    def _table(self, sources: Collection[Any]) -> Any:
        table = self._by_block([each for each in self._terms if each.source in sources])
        return pt.switch(self._is_state & ~pt.isnan(table), table, -np.inf)

    def log_density(self, sources: Collection[Any] | None = None) -> Any:
        """Of these variables and potentials, or of them all. It holds no Jacobian."""
        sources = self._densities if sources is None else sources
        plain = sum(density.sum() for source, density in self._plain if source in sources)
        return pt.logsumexp(self._table(sources), axis=0).sum() + plain

    @cached_property
    def _tables(self) -> Callable[[Parameters, int], Iterator[list[Array]]]:
        return self.graphs.batched([self._table(self._densities)], self._cells)

    def _chosen(
        self, draws: Parameters, count: int, rng: np.random.Generator | None
    ) -> tuple[Parameters, Array]:
        """The summed variables, with the log of their conditional probability."""
        states, chances = [], []
        for (table,) in self._tables(draws, count):
            weights = np.exp(table - table.max(axis=1, keepdims=True))
            ends = weights.cumsum(axis=1)
            if rng is None:
                state = table.argmax(axis=1, keepdims=True)
            else:
                height = ends[:, -1:] * rng.random(ends[:, -1:].shape)
                state = (ends <= height).sum(axis=1, keepdims=True)
            states.append(state[:, 0, self._blocks])
            chances.append(np.log(np.take_along_axis(weights, state, 1) / ends[:, -1:]).sum((1, 2)))
        elements = np.take_along_axis(self._states, np.concatenate(states), axis=0)
        return {k.name: v for k, v in self._split(elements).items()}, np.concatenate(chances)

    def drawn(
        self, draws: Parameters, count: int, rng: np.random.Generator | None
    ) -> tuple[Parameters, Array]:
        """`draws` with the discrete variables, and the log of their conditional probability.

        With no generator they take their most probable values, or a typical one if childless.
        """
        found, chances = self._chosen(draws, count, rng)
        found = {**draws, **found}
        for variable in self.childless:
            found[variable.name] = np.zeros((count, *self._start[variable].shape))
        for variable in self.childless:
            with sole_use_of_pytensor():
                new = variable.owner.clone().outputs[variable.index]
                graph = self.graphs.at_data([new if rng else support_point(variable)])
            seed = int(rng.integers(2**63)) if rng else 0
            (found[variable.name],) = self.graphs.evaluate(graph, found, seed)
        return found, chances

    @cached_property
    def dependents(self) -> list[Any]:
        """The Deterministics of the discrete variables."""
        model, discrete = self.whole.model, set(self.discrete)
        return [v for v in model.deterministics if discrete & {*ancestors([v], model.basic_RVs)}]

    @cached_property
    def _derived(self) -> Callable[[Parameters, int], Iterator[list[Array]]]:
        graphs = terms.with_fixed_shapes(self.graphs.at_data(self.dependents), self._known)
        return self.graphs.batched(graphs, self._cells // len(self._states))

    def completed(
        self, draws: Parameters, count: int, rng: np.random.Generator | None
    ) -> Parameters:
        """Every variable of the model, from so many draws of the continuous ones."""
        found = dict(self.drawn(draws, count, rng)[0])
        derived = _joined(self._derived(found, count)) if self.dependents else []
        found |= zip((each.name for each in self.dependents), derived, strict=True)
        return {each.name: found[each.name] for each in self.whole.variables}

    @cached_property
    def _left_out(self) -> Callable[[Parameters, int], Iterator[list[Array]]]:
        def finite(entries: Any) -> Any:
            return pt.switch(pt.isfinite(entries), entries, 0)

        def impossible(entries: Any) -> Any:
            return pt.switch(pt.isfinite(entries), 0.0, 1.0)

        totals = pt.logsumexp(self._table(self._densities), axis=0)
        sums, vetoes = (self._by_block(self._terms, of) for of in (finite, impossible))
        found = dict(self._plain)
        for term in self._terms:
            if term.source not in found:  # its later terms are the conditions on its parameters
                at, own = term.blocks, term.by_state
                allowed = self._is_state[:, at] & pt.eq(vetoes[:, at], impossible(own))
                rest = pt.logsumexp(pt.switch(allowed, sums[:, at] - finite(own), -np.inf), axis=0)
                found[term.source] = (totals[at] - rest).reshape(term.shape)
        outputs = [found[each] for each in self.whole.model.observed_RVs]
        return self.graphs.batched(outputs, self._cells)

    def log_likelihood(self, draws: Parameters) -> Parameters:
        """log p(yₙ | the continuous variables, the other observations), as leaving it out needs."""
        found = _joined(self._left_out(draws, len(draws[self.discrete[0].name])))
        return dict(zip((each.name for each in self.whole.model.observed_RVs), found, strict=True))


class SummedDensity(PyMCDensity):
    """Of the continuous variables. `constrain` leaves out all that depends on the discrete ones."""

    def __init__(self, discrete: DiscreteSum, *, jacobian: bool = True) -> None:
        whole, self.discrete = discrete.whole, discrete
        super().__init__(whole.model, jacobian=jacobian, mode=whole.mode, without=discrete.discrete)
        columns = (np.arange(whole.size)[whole.places[each][0]] for each in self.places)
        self._columns = np.concatenate([np.zeros(0, int), *columns])

    @property
    def sentence(self) -> str:
        names = ", ".join(each.name for each in self.discrete.discrete)
        return f"Rewritten: summed over {names}, then drawn exactly given the other variables."

    @sole_use_of_pytensor()
    def _summed(self, sources: Collection[Any] | None) -> Any:
        """As a function of the value variables."""
        model, free = self.model, self.discrete.continuous
        inputs = [self.discrete.inputs[each] for each in free]
        given = map(as_tensor, self.of_values(free))
        new = {old: old.type.filter_variable(own) for old, own in zip(inputs, given, strict=True)}
        value = graph_replace(self.discrete.log_density(sources), new, strict=False)
        for variable in free if self._jacobian else ():
            if transform := model.rvs_to_transforms[variable]:
                own = transform.log_jac_det(model.rvs_to_values[variable], *variable.owner.inputs)
                value += as_tensor(self.of_values([own])[0]).sum()
        return value

    @cached_property
    def _joint(self) -> Any:
        return self._summed(None)

    @cached_property
    def _log_prior(self) -> Callable[[Array], list[Array]]:
        return self.batched([self._summed(self.model.free_RVs)])

    @cached_property
    def independent_rows(self) -> None:
        return None

    @cached_property
    def _kept(self) -> list[Any]:
        others = (v for v in self.model.deterministics if v not in self.discrete.dependents)
        return [*self.places, *others]

    def without_jacobian(self) -> Density:
        plain = SummedDensity(self.discrete, jacobian=False)
        plain.symmetry = self.symmetry
        return plain

    def sample_prior(self, count: int, rng: np.random.Generator) -> Array:
        return self.discrete.whole.sample_prior(count, rng)[:, self._columns]

    def in_definition(self, points: Array) -> tuple[Array, Array]:
        """By p(θ) = p(θ, z) / p(z | θ), at a draw of z."""
        discrete, rng = self.discrete, np.random.default_rng(0)
        drawn, chances = discrete.drawn(self.constrain(points), len(points), rng)
        found = np.zeros((len(points), discrete.whole.size))
        found[:, self._columns] = points
        for each in discrete.discrete:
            found[:, discrete.whole.places[each][0]] = drawn[each.name].reshape(len(points), -1)
        if discrete.childless:
            for own in discrete.graphs.log_densities(discrete.childless, drawn).values():
                chances += own.reshape(len(points), -1).sum(axis=1)
        return found, -chances


def _joined(batches: Iterator[list[Array]]) -> list[Array]:
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]
