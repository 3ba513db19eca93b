"""What a model asks of a table, and the names of what it gets back."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from posterity.core.errors import InputError
from posterity.core.spec import list_of
from posterity.numerics.arrays import Array

INTERCEPT = "Intercept"
SERIES = "series"

type Label = str | int | float | bool
type Learner = Callable[..., Mapping[str, Any]]
"""From `CallRows` and the call's keywords to `RandomTerm.state`."""
type Gaps = Literal["never", "predicting", "always"]
type WeightsAre = Literal["counts", "precision", "sampling"]


@dataclass(frozen=True)
class SeriesCall:
    """`kind(time | g)`, which says which rows' noise is correlated."""

    text: str
    kind: str
    learn: Learner = field(compare=False)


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
    weights: str | None = None
    """A column. `posterity.core.weights` says what each kind means."""
    weights_are: WeightsAre | None = None
    extras: tuple[str, ...] = ()
    """Expressions, such as an offset, that every row needs but that are no terms of the formula."""
    offsets: bool = False
    """Whether the formula may hold `offset()`, whose expressions then join the extras."""
    random: bool = False
    """Whether the formula may hold group terms and smooths."""
    calls: Mapping[str, Learner] = field(default_factory=dict, compare=False)
    """By name, the further terms such as `NAME(x | g)` that it may hold."""
    within: str | None = None
    """One of those, which takes what the plain terms read as its inputs, and replaces them."""
    levels: Mapping[str, tuple[Label, ...]] = field(default_factory=dict, compare=False)
    """By column, all the levels that it has as a group or in such a call, even without rows."""
    predictors: Mapping[str, str] = field(default_factory=dict, hash=False)
    """By parameter, a further formula such as "~ x"."""
    named: Mapping[str, str] = field(default_factory=dict, hash=False)
    """By role, a column or expression that every row needs, such as the number of trials."""
    marks: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The same for what qualifies the response, which a prediction does not need."""
    order: tuple[Label, ...] | None = None
    """For labels with an order: any that are declared. Cutpoints then replace the intercept."""
    gaps: Gaps = "never"
    """When the model integrates missing cells out. It then gets NaN in the terms that need them,
    and a row is left out only if it has no term at all."""
    series: SeriesCall | None = None

    @property
    def learners(self) -> Mapping[str, Learner]:
        return {**self.calls, SERIES: self.series.learn} if self.series else self.calls

    @staticmethod
    def names(columns: object) -> tuple[str, ...]:
        """A user's list of columns, checked."""
        given = [columns] if isinstance(columns, str) else columns
        names = tuple(list_of("The columns", given)) if isinstance(given, Iterable) else ()
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(
                f"columns must be a list of names such as ['a', 'b'], not {columns!r}."
            )
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"columns names {repeated[0]!r} twice. Give it once.")
        return tuple(map(str, names))


class Argument(NamedTuple):
    """One input of a call."""

    name: str
    is_date: bool
    """Then its values are days since 1970."""
    levels: tuple[Label, ...] | None
    """If it has any, its values are positions among them."""
    is_declared: bool
    """Whether those are from `Inputs.levels`."""


class CallRows(NamedTuple):
    """The fitted rows of a call such as `NAME(x, … | g)`."""

    x: Array
    """(N, arguments)"""
    codes: Array
    """(N,): positions among the levels of g, or 0."""
    arguments: tuple[Argument, ...]


class Margin(NamedTuple):
    """Positions of some design columns, and of the lower-order ones that they contain."""

    columns: tuple[int, ...]
    lower: tuple[int, ...]
    alike: tuple[int, ...]
    """Those that have the same unit."""


@dataclass(frozen=True)
class RandomTerm:
    """What a formula says of a Gaussian term: a group's terms, a smooth, or any other call."""

    kind: str
    """The file in `gaussian_terms` that holds it."""
    name: str
    levels: tuple[Label, ...]
    """One without `by` or a bar has none, and counts as one level."""
    columns: tuple[str, ...]
    sets: tuple[tuple[int, int], ...] = ()
    """For each column of a group, a key that correlated columns share. Keys sort as the formula."""
    parameter: str | None = None
    """That whose formula it is in, if not the response's."""
    margins: tuple[Margin, ...] = ()
    """Among each set of correlated columns."""
    state: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """What a call has learned from the fitted rows."""

    @property
    def is_group(self) -> bool:
        return self.kind == "group"

    @property
    def has_labelled_effects(self) -> bool:
        """Whether each effect is that of a level, an area or a time, and not of a basis."""
        return self.kind not in ("smooth", "gp")

    @property
    def shape(self) -> tuple[int, int]:
        return max(len(self.levels), 1), len(self.columns)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]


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
    extras: tuple[str, ...] = ()
    """Those of the model's request, which are the keys of `Rows.extras`."""
    random: tuple[RandomTerm, ...] = ()
    predictors: Mapping[str, "Layout"] = field(default_factory=dict, hash=False)
    """By parameter, the fixed columns of its own formula."""
    named: tuple[str, ...] = ()
    """The roles of the request's named columns and marks."""
    ordered: bool = False
    """Whether the classes rise, with cutpoints in place of an intercept."""
    margins: tuple[Margin, ...] = field(default=(), compare=False)
    """Lowest order first. They leave out the intercept."""
    weights_are: WeightsAre = "counts"
    """Rows without weights count once."""
    series: RandomTerm | None = None
    """Of `Inputs.series`. It has no effects, so it is none of `random`."""

    @property
    def has_level(self) -> bool:
        """Whether an intercept or cutpoints take up any constant in η."""
        return self.intercept is not None or self.ordered
