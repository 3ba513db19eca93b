"""The verdicts that come with every fit."""

from dataclasses import dataclass
from typing import Self

from posterity.core.spec import Spec

MODE_SEARCH = "search for other modes"


def why_not_run(name: str) -> str:
    """For a name in a fit's record `not_run`."""
    if name == MODE_SEARCH:
        return "the model has too many parameters"
    return "the draws are too few for a model of this size"


@dataclass(frozen=True)
class Check(Spec, tag="Check"):
    """One measurement against its threshold. `advice` says what to do if it failed."""

    name: str
    passed: bool
    value: float
    threshold: float
    advice: str

    @classmethod
    def at_most(cls, name: str, value: float, threshold: float, advice: str) -> Self:
        """A NaN fails."""
        return cls(name, bool(value <= threshold), float(value), float(threshold), advice)

    @classmethod
    def at_least(cls, name: str, value: float, threshold: float, advice: str) -> Self:
        """A NaN fails."""
        return cls(name, bool(value >= threshold), float(value), float(threshold), advice)

    def __str__(self) -> str:
        measured = f"{self.name} is {self.value:.4g} (threshold {self.threshold:.4g})"
        return measured if self.passed else f"{measured}. {self.advice}"
