"""The largest formulas and designs that are accepted."""

from posterity.core.errors import InputError

FORMULA_LENGTH = 50_000
BRACKET_DEPTH = 30
EXPRESSION_DEPTH = 200
TERM_PRODUCTS = 200_000
FACTORS_IN_A_TERM = 30
CATEGORIES_IN_A_TERM = 8
DEGREE = 30
SPLINE_COLUMNS = 500
SMOOTH_KNOTS = 200
LEVELS = 1_000
GROUP_LEVELS = 1_000_000
CORRELATED_COLUMNS = 12
GROUP_COLUMNS = 50
SMOOTH_COEFFICIENTS = 2_000
SURFACE_CELLS = 50_000_000
EFFECTS = 2_000_000
COLUMNS = 5_000
CELLS = 500_000_000
MAGNITUDE = 1e150
"""Of a value that a model sees, whose square must not overflow."""


def check_size(rows: int, columns: int) -> None:
    """Refuse a design matrix that is too large, before it is allocated."""
    if columns > COLUMNS:
        raise InputError(
            f"The formula makes more design columns than the limit of {COLUMNS:,}. "
            "Use fewer terms, interactions or levels."
        )
    if rows * columns > CELLS:
        raise InputError(
            f"A design matrix of {rows:,} rows and {columns:,} columns is over the limit of "
            f"{CELLS:,} cells. Use fewer rows, terms or levels."
        )


def check_count(name: str, value: object, lowest: int, highest: int) -> None:
    if type(value) is not int or not lowest <= value <= highest:
        raise InputError(f"{name} must be a whole number from {lowest} to {highest}, not {value!r}")


def check_levels(label: str, count: int, partial: bool = False) -> None:
    if count > LEVELS:
        raise InputError(
            f"{label} has {'at least ' * partial}{count:,} levels, and the limit is {LEVELS:,}. "
            "It looks like an identifier or a measurement. Leave it out, merge its levels, or make "
            f"it a group with (1 | {label}). "
            "If it is a quantity to predict, use a regression model."
        )


def check_group(name: str, count: int) -> None:
    if count > GROUP_LEVELS:
        raise InputError(
            f"The group {name} has {count:,} levels, and the limit is {GROUP_LEVELS:,}. Fit a "
            "sample of its levels, or merge them."
        )
