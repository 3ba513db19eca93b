"""The verdicts that come with every fit."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from posterity.core.spec import Spec


class CheckKind(StrEnum):
    """The checks that code acts on. A value is the name that is printed and saved."""

    R_HAT = "R-hat"
    BULK_ESS = "bulk ESS"
    TAIL_ESS = "tail ESS"
    DIVERGENCES = "divergences"
    PARETO_K = "Pareto k"
    RUNS_ESS = "ESS over the runs"
    SD_ERROR = "Monte Carlo error of the sds"
    SD_RESAMPLING = "sd change on resampling"
    SD_BEYOND = "sd beyond the draws"
    MODE_REPEATS = "repeats of each mode"
    # These two only ever stand in a fit's record `not_run`.
    MODE_SEARCH = "search for other modes"
    EVIDENCE = "evidence"


def why_not_run(name: str) -> str:
    """For a name in a fit's record `not_run`."""
    if name == CheckKind.MODE_SEARCH:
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
        return cls(str(name), bool(value <= threshold), float(value), float(threshold), advice)

    @classmethod
    def at_least(cls, name: str, value: float, threshold: float, advice: str) -> Self:
        """A NaN fails."""
        return cls(str(name), bool(value >= threshold), float(value), float(threshold), advice)

    @property
    def kind(self) -> CheckKind | None:
        """None for a check that is only shown."""
        return CheckKind(self.name) if self.name in CheckKind else None

    def __str__(self) -> str:
        measured = f"{self.name} is {self.value:.4g} (threshold {self.threshold:.4g})"
        return measured if self.passed else f"{measured}. {self.advice}"
