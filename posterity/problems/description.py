"""The part of a problem that is shown to a reader."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from posterity.core.posterior import Posterior
from posterity.notes.dependence import Dependence
from posterity.notes.ends import End
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct


@dataclass(frozen=True)
class Definition:
    """A model as a report states it."""

    formula: str = ""
    likelihood: tuple[str, ...] = ()
    priors: tuple[str, ...] = ()
    """Those that `Problem.priors` does not hold."""
    if_no_priors: str = "This model has none."


@struct
class PenalisedError:
    """‖y − xw‖² + penalty·Σ|w|^power, in the slopes w as they are penalised."""

    columns: tuple[str, ...]
    x: Array
    y: Array
    """With `x`, a few rows whose squared error is the table's, under the best intercept."""
    power: int
    penalty: float
    weights: Array
    """The minimiser."""
    standardised: bool


class Description(ABC):
    """What the printed fit, its plots and its report say. The defaults say nothing."""

    @property
    def heading(self) -> str:
        return "Your PyMC model"

    @abstractmethod
    def definition(self) -> Definition: ...

    @property
    def priors(self) -> Mapping[str, object]:
        """Each parameter's prior, or its value if that is known."""
        return {}

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        """Sentences that a reader of the printed fit needs."""
        return ()

    def notes(self, posterior: Posterior) -> tuple[str, ...]:
        """Sentences on what the checks cannot see. A sound model has none."""
        return ()

    def autocorrelation_cure(self, arguments: str, is_shared: bool) -> str | None:
        """What would let rows be alike along `arguments`, such as "(t | g)", if they cannot be yet.

        `is_shared` says that several rows have one time.
        """
        return None

    @property
    def dependences(self) -> tuple[Dependence, ...]:
        """Collinear columns of a linear predictor, whose coefficients only the prior separates."""
        return ()

    def ends(self) -> tuple[End, ...]:
        """The ends of the response's range at which a row fits ever better as η grows."""
        return ()

    def arranged(self, posterior: Posterior) -> Posterior:
        """With its components in the order that a reader expects."""
        return posterior

    def slope_units(self) -> dict[str, float]:
        """By row of the summary, the sd of each slope's column. Other rows are left out."""
        return {}

    def penalised_error(self, posterior: Posterior) -> PenalisedError | None:
        """What the solver minimised, if that is a squared error with a convex penalty."""
        return None
