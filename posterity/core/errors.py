"""What posterity raises and warns."""

import difflib
from collections.abc import Iterable, Sequence

_MOST_LISTED = 8
TYPO = 0.82
"""The likeness of a slip of the hand. A name that is less alike may well mean something else."""


class InputError(ValueError):
    """The data, formula, prior or file cannot be used. The message gives the cause and the cure."""


class DegenerateError(InputError):
    """A perfect fit or dependent columns leave no answer, though a nearby model has one."""


class FitWarning(UserWarning):
    """A fit failed one of its checks."""


class DataWarning(UserWarning):
    """The table was used, but rows were left out or something in it looks unintended."""


def suggestion(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """Return " Did you mean 'x'?" for the nearest known name, or "" when none is near."""
    by_folded = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=likeness)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def counted(count: float, noun: str) -> str:
    """Return "1 row" or "2,000 rows"."""
    return f"{count:,.2f}".removesuffix(".00") + f" {noun}{'s' * int(count != 1)}"


def listed(names: Sequence[str], last: str = "and") -> str:
    """Return "a, b and c". A long list ends with a count of the rest."""
    if len(names) > _MOST_LISTED:
        names = [*names[: _MOST_LISTED - 1], f"{len(names) - _MOST_LISTED + 1:,} more"]
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
