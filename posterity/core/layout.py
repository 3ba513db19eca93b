"""What a model asks of a table, and the names of what it gets back."""

from dataclasses import dataclass
from typing import Literal

INTERCEPT = "Intercept"

type Label = str | int | float | bool


@dataclass(frozen=True)
class Inputs:
    """A model's request: a formula, or plain numeric columns with no response.

    With `features`, the columns are inputs in their own right, not terms of a linear predictor:
    there is no intercept column, and a category gets one indicator for every level.
    """

    formula: str | None = None
    columns: tuple[str, ...] = ()
    response: Literal["number", "label"] = "number"
    features: bool = False


@dataclass(frozen=True)
class Layout:
    """The meaning of a design matrix's columns and of the response."""

    columns: tuple[str, ...]
    terms: tuple[str, ...]
    """For each column, the formula term that made it."""
    categorical: tuple[bool, ...]
    """For each column, whether its term holds categories only."""
    response: str | None = None
    classes: tuple[Label, ...] = ()
    """For a label response, the labels as given. The response then holds positions in this."""
    intercept: int | None = None
    """The position of the column of ones, if there is one."""
