"""The dataclass of the package's inner parts."""

from dataclasses import Field, dataclass, field
from typing import dataclass_transform


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(Field, field))
def struct[T](kind: type[T]) -> type[T]:
    """A dataclass with only `__init__`, which mypy holds frozen.

    Python compiles each further method on import, and those would be a fifth of a quick first fit.
    """
    return dataclass(eq=False, repr=False)(kind)
