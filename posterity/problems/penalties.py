"""The geometry of a penalised least-squares fit."""

from dataclasses import dataclass

from posterity.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class PenalisedError:
    """‖y − xw‖² + penalty·Σ|w|^power, in the slopes w as they are penalised."""

    columns: tuple[str, ...]
    x: Array
    y: Array
    """With `x`, a few rows that stand in for the table under the best intercept."""
    power: int
    penalty: float
    weights: Array
    """The minimiser."""
    standardised: bool
