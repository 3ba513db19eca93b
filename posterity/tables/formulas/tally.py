"""How many of a table's rows a fit leaves out, and why."""

from dataclasses import astuple, dataclass
from typing import Self


@dataclass(frozen=True)
class Tally:
    dropped: int = 0
    weightless: int = 0
    """Those of the dropped rows that have a weight of 0."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def causes(self) -> str:
        """Such as "2 dropped for missing values, 1 for a weight of 0"."""
        counts = {
            "missing values": self.dropped - self.weightless,
            "a weight of 0": self.weightless,
        }
        parts = [f"{count:,} for {cause}" for cause, count in counts.items() if count]
        return ", ".join(parts).replace(" for ", " dropped for ", 1)
