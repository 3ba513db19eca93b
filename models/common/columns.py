"""What models require of a formula and of their columns' sizes."""

import math

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.numerics.arrays import Array

DEFAULT_WIDTH = 2.5
"""A default prior's sd, in the data's sds."""
_LEAST_VARIATION = 1e-11
_LEAST_SIZE = 1e-160


def check_formula(formula: object) -> None:
    if not isinstance(formula, str):
        raise InputError(f"The formula must be text such as 'y ~ x', not {type(formula).__name__}.")


def check_switch(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, not {value!r}.")


def refuse_extreme_units(data: Data, largest: float = 1e100) -> None:
    """The default leaves room to square."""
    names = (*data.layout.columns, data.layout.response)
    sizes = np.abs(data.statistics.stand_in_rows).max(axis=0) / math.sqrt(data.count)
    for name, size in zip(names, sizes, strict=False):
        if size and not 1 / largest < size < largest:
            raise InputError(f"The column {name!r} has values near {size:.0e}. Change its unit.")


def refuse_unresolvable(data: Data) -> None:
    """Refuse a column whose variation is lost to rounding, and which would look constant."""
    names = (*data.layout.columns, *data.layout.extras, data.layout.response)
    statistics = data.statistics
    sizes = np.abs(statistics.stand_in_rows).max(axis=0) / math.sqrt(statistics.count)
    for name, mean, sd, size in zip(names, statistics.mean, statistics.sd, sizes, strict=False):
        if 0 < size < _LEAST_SIZE and "(" not in str(name):  # a basis may well vanish
            raise InputError(
                f"{name} is about {size:.0e} in size, and its square would round to 0. Use a "
                "smaller unit."
            )
        if 0 < sd < _LEAST_VARIATION * abs(mean):
            raise InputError(
                f"{name} varies by {sd:.2g} around {mean:.6g}, which is too little to tell from "
                "rounding. Subtract a reference value, as center() does, or round it if it is "
                "meant to be constant."
            )


def spread(mean: Array, sd: Array) -> Array:
    """A column's sd. A constant column has none, and gets its size, or 1 if that is zero."""
    return np.where(sd > 1e-14 * np.abs(mean), sd, np.where(mean != 0, np.abs(mean), 1.0))
