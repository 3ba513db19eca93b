"""A mixture's assignments of rows to components, for `gibbs` and `smc`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np

from posterity.models.mixture import collapsed, moves
from posterity.models.mixture.given_assignment import GivenAssignment
from posterity.models.mixture.guides import Guides, first_guides
from posterity.models.mixture.proposal import MOST_COMPONENTS, AssignmentProposal
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks, parallel_map
from posterity.problems.assignments import Assignments, Particles, Sampler

_SECONDS_PER_CALL = 0.2
_JUMPS, _SCOUTING_MOVES = 8, 10
_SURVEY, _REHEATING = np.ones(8), np.linspace(0.4, 1, 20)  # the posterior's power in each sweep
_MOST_LEARNED, _MOST_LEARNED_CELLS = 128, 2**22


class MixtureAssignments(GivenAssignment, Assignments):
    @cached_property
    def _guides(self) -> Array:
        return first_guides(self.prior, self.data)

    def share_solutions(self, states: Sequence[Particles], reheated: bool) -> None:
        own = cast("Sequence[MixtureParticles]", states)
        found = parallel_map(lambda each: each.survey(reheated), own)
        most = min(_MOST_LEARNED, _MOST_LEARNED_CELLS // self._guides[0].size)
        learned = np.vstack([*found, *own[0].learned])[:most]
        guides = Guides.of(np.vstack([self._guides, learned]))
        for each in own:  # in the table's order, so that all can use one copy of the guides
            each.labels, each.order = each.labels_by_row, np.arange(self.rows)
            each.numbers, each.guides, each.learned = self.numbers(self.x), guides, (learned,)

    @property
    def seconds_each(self) -> float:
        at = self.prior.coordinates
        cells = at.width * (at.width if at.correlated else 4)
        return 1e-9 * self.rows * (at.components + 2) * (120 + 0.7 * cells)

    @property
    def nearly_exact(self) -> bool:
        centre, precision = self.means
        return bool((precision * np.mean((self.x - centre) ** 2, axis=0) < 4).all())

    def particles(self, count: int, rng: np.random.Generator) -> "MixtureParticles":
        order = rng.permutation(self.rows)
        return MixtureParticles(
            self,
            order,
            self.numbers(self.x[order]),
            Guides.of(np.take(self._guides, order, axis=1)),
            np.tile(self.empty, (count, 1, 1)),
            np.full((count, self.rows), -1, np.int8),
            rng.integers(2**64, size=1, dtype=np.uint64),
        )

    def proposal(self, states: Sequence[Particles]) -> Sampler | None:
        if self.prior.coordinates.components > MOST_COMPONENTS:
            return None
        own = cast("Sequence[MixtureParticles]", states)
        labels = np.vstack([each.labels_by_row for each in own])
        return AssignmentProposal(self, np.vstack([each.tables for each in own]), labels)


@dataclass(eq=False)
class MixtureParticles(Particles):
    model: MixtureAssignments
    order: Array
    numbers: tuple[Any, ...]
    guides: Guides
    tables: Array
    labels: Array
    state: Array
    """The state of the compiled random generator."""
    seen: int = 0
    learned: tuple[Array, ...] = ()
    """The guides that came from particles, latest first."""

    @property
    def labels_by_row(self) -> Array:
        return np.take(self.labels, np.argsort(self.order), axis=1)

    def add_row(self) -> Array:
        found = np.empty(len(self.tables))
        collapsed.add_row(self.numbers, self.tables, self.labels, self.seen, found, self.state)
        self.seen += 1
        return found - math.log(self.model.prior.concentration.sum() + self.seen - 1)

    def move(self) -> None:
        at = self.model.prior.coordinates
        if self.learned:  # jumps then do most of the work, the more so with many columns
            sweeps = max(2, at.components - 1)  # spare components grow and shrink row by row
            self._move(sweeps, _JUMPS, reallocations=at.components * min(2, 4 / at.width))
        else:
            self._move(sweeps=1, jumps=_JUMPS // 2, reallocations=2 * at.components)

    def _move(self, sweeps: int, jumps: int, reallocations: float) -> None:
        guides, effort = tuple(self.guides), (sweeps, jumps, float(reallocations))
        for some in blocks(len(self.tables), int(_SECONDS_PER_CALL / self.model.seconds_each)):
            particles = self.tables[some], self.labels[some]
            moves.move(self.numbers, guides, *particles, self.seen, effort, self.state)

    def survey(self, reheated: bool) -> Array:
        """A guide from a copy of each particle: its rows' average chances over a few sweeps."""
        scouts = self.take(np.arange(len(self.tables)))
        swept = partial(collapsed.survey, self.numbers, scouts.tables, scouts.labels)
        if reheated:
            swept(_REHEATING, self.state)
            for _ in range(_SCOUTING_MOVES):  # a jump would only lead back to a known solution
                scouts._move(sweeps=1, jumps=0, reallocations=2 * self.tables.shape[1])
        return np.take(swept(_SURVEY, self.state), np.argsort(self.order), axis=1)

    def take(self, positions: Array) -> Self:
        return replace(self, tables=self.tables[positions], labels=self.labels[positions])

    def restore(self, marked: Array, earlier: Self) -> None:
        self.tables[marked], self.labels[marked] = earlier.tables[marked], earlier.labels[marked]

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.model.draw(self.tables, rng)
