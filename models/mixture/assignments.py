"""A mixture's assignments of rows to components, for `gibbs` and `smc`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from scipy import special

from posterity.models.mixture import collapsed, moves
from posterity.models.mixture.given_assignment import GivenAssignment
from posterity.models.mixture.guides import first_guides, further_guides
from posterity.models.mixture.proposal import MOST_COMPONENTS, AssignmentProposal
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks
from posterity.problems.assignments import Assignments, Particles, Sampler

_SECONDS_PER_CALL = 0.2


class MixtureAssignments(GivenAssignment, Assignments):
    @cached_property
    def _guides(self) -> list[Array]:
        return first_guides(self.prior, self.data)

    def share_solutions(self, states: Sequence[Particles], rng: np.random.Generator) -> None:
        own = cast("Sequence[MixtureParticles]", states)
        points = [each.draw(rng)[0][0] for each in own]
        guides = further_guides(self._guides, self.prior, self.data, points)
        for each in own:
            each.guides = _in_order(guides, each.order)

    @property
    def seconds_each(self) -> float:
        at = self.prior.coordinates
        cells = at.width * (at.width if at.correlated else 4)
        return 1e-9 * self.rows * (at.components + 2) * (120 + 4 * cells)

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
            _in_order(self._guides, order),
            np.tile(self.empty, (count, 1, 1)),
            np.full((count, self.rows), -1, np.int8),
            rng.integers(2**64, size=1, dtype=np.uint64),
        )

    def proposal(self, states: Sequence[Particles]) -> Sampler | None:
        if self.prior.coordinates.components > MOST_COMPONENTS:
            return None
        own = cast("Sequence[MixtureParticles]", states)
        labels = np.vstack([each.labels[:, np.argsort(each.order)] for each in own])
        return AssignmentProposal(self, np.vstack([each.tables for each in own]), labels)


@dataclass(eq=False)
class MixtureParticles(Particles):
    model: MixtureAssignments
    order: Array
    numbers: tuple[Any, ...]
    guides: Array
    tables: Array
    labels: Array
    state: Array
    """The state of the compiled random generator."""
    seen: int = 0

    def add_row(self) -> Array:
        found = np.empty(len(self.tables))
        collapsed.add_row(self.numbers, self.tables, self.labels, self.seen, found, self.state)
        self.seen += 1
        return found - math.log(self.model.prior.concentration.sum() + self.seen - 1)

    def move(self, sweeps: int = 1) -> None:
        for some in blocks(len(self.tables), int(_SECONDS_PER_CALL / self.model.seconds_each)):
            particles = self.tables[some], self.labels[some]
            moves.move(self.numbers, self.guides, *particles, self.seen, sweeps, self.state)

    def take(self, positions: Array) -> Self:
        return replace(self, tables=self.tables[positions], labels=self.labels[positions])

    def restore(self, marked: Array, earlier: Self) -> None:
        self.tables[marked], self.labels[marked] = earlier.tables[marked], earlier.labels[marked]

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.model.draw(self.tables, rng)


def _in_order(guides: list[Array], order: Array) -> Array:
    """The guides as log responsibilities, with their rows in this order."""
    return np.ascontiguousarray(special.log_softmax(np.take(guides, order, axis=1), axis=2))
