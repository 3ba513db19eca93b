"""Decide which categories of a term leave out their baseline, so that no column is redundant.

A category with all its levels spans the same space as 1 plus the category without its baseline.
Multiplying that out splits a term into pieces. Those that earlier terms span are dropped, and the
rest are put together again where they can be. The result equals formulaic's.
"""

import itertools
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from posterity.core.errors import InputError
from posterity.tables import limits


class Use(NamedTuple):
    """A factor, by its position in the design, and whether its baseline level is left out."""

    factor: int
    reduced: bool


type ColumnBlock = tuple[Use, ...]
"""Adjacent design columns: every product of one column from each use, the first varying fastest."""


def full_rank_blocks(
    terms: Iterable[tuple[int, ...]], categorical: Container[int]
) -> Iterator[list[ColumnBlock]]:
    """Yield the blocks of each term in turn."""
    spanned: set[frozenset[Use]] = set()
    for term in terms:
        if sum(factor in categorical for factor in term) > limits.CATEGORIES_IN_A_TERM:
            raise InputError(
                f"A term crosses more categories than the limit of {limits.CATEGORIES_IN_A_TERM}. "
                "Use smaller interactions."
            )
        choices = [(Use(f, True), None) if f in categorical else (Use(f, False),) for f in term]
        pieces = [tuple(filter(None, choice)) for choice in itertools.product(*choices)]
        fresh = [piece for piece in pieces if frozenset(piece) not in spanned]
        spanned.update(map(frozenset, fresh))
        yield _joined(fresh)


def _joined(pieces: list[ColumnBlock]) -> list[ColumnBlock]:
    blocks: list[ColumnBlock] = []
    for piece in sorted(pieces, key=len):
        for block in blocks:
            extra = set(piece) - set(block)
            if len(piece) == len(block) + 1 and len(extra) == 1 and min(extra).reduced:
                whole = tuple(Use(use.factor, False) if use in extra else use for use in piece)
                blocks = _joined([*(other for other in blocks if other != block), whole])
                break
        else:
            blocks.append(piece)
    return blocks
