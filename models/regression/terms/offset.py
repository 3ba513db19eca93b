"""`offset(z)`: a term whose coefficient is 1."""

from collections.abc import Mapping
from typing import Any

from posterity.core.data import Data
from posterity.core.rows import Rows
from posterity.models.regression.term import Steps, Term
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.vectorised import TILE, tiled


class Offset(Term):
    def pymc(self, data: Data, family: Mapping[str, Any]) -> Any:
        return data.rows.offset

    def value(self, draws: Parameters, rows: Rows) -> Array:
        return rows.offset

    def steps(self, data: Data, rows: Rows) -> Steps:
        return Steps(_forward, None, tiled(rows.offset[:, None]))


def _forward(
    theta: Array, gradient: Array, x: Array, settings: Array, tile: int, eta: Array
) -> float:
    for n in range(TILE):
        eta[n] += x[tile, n]
    return 0.0
