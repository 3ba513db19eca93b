"""Responses with a probability of their own at exactly 0 or 1. Only the other rows inform η."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.models.regression.family import Family, Setting
from posterity.models.regression.family_parameters import EXTRA_MASSES
from posterity.numerics.arrays import Array, Parameters
from posterity.priors import Beta
from posterity.priors.base import Support

HURDLE = "hurdle"
_ATOMS = {HURDLE: 0.0, "ones": 1.0}


@dataclass(frozen=True)
class Hurdled(Family):
    """y is 0 with probability `hurdle`. Otherwise it follows the family, which makes no zeros."""

    _: KW_ONLY
    hurdle: Setting = None

    supports: ClassVar[Mapping[str, Support]] = {HURDLE: Support.UNIT}

    def __post_init__(self) -> None:
        masses = [name for name in EXTRA_MASSES if name in self.supports]
        flags = {name: own for name in masses if isinstance(own := getattr(self, name), bool)}
        self._store(**{name: Beta(1, 1) if own else None for name, own in flags.items()})
        super().__post_init__()
        self._store(**{name: getattr(self, name) or None for name in masses})

    def description(self, layout: Layout) -> tuple[str, ...]:
        if not (atoms := atoms_of(self)):
            return super().description(layout)
        lines = [f"Coefficients raise {self.meaning}, where y is not {atom_names(self)}."]
        lines += ["hurdle is the probability of a 0."] * (HURDLE in atoms)
        among = ", where y is not 0" * (HURDLE in atoms)
        lines += [f"ones is the probability of a 1{among}."] * ("ones" in atoms)
        return (" ".join(lines).replace(" y ", f" {layout.response} "),)

    def _predictive(self, distribution: Any, parameters: Parameters, **own: Array) -> Predictive:
        from posterity.distributions.atoms import with_atoms

        atoms = atoms_of(self)
        return with_atoms(distribution, atoms, **own, **{name: parameters[name] for name in atoms})


def atoms_of(family: Family) -> dict[str, float]:
    """By parameter, the value that it is the probability of, given none of those before it."""
    return {name: value for name, value in _ATOMS.items() if getattr(family, name, None)}


def atom_names(family: Family) -> str:
    return " or ".join(f"{value:g}" for value in atoms_of(family).values())


def is_past(family: Family, rows: Rows) -> Array:
    """Marks the rows that are at no atom."""
    return ~np.isin(rows.response, list(atoms_of(family).values()))


def trials_of(family: Family, rows: Rows) -> Iterator[tuple[str, Array, Array]]:
    """Each atom's parameter, with marks on the rows that reach it and on those that stop there."""
    reach = np.ones(len(rows), dtype=bool)
    for name, value in atoms_of(family).items():
        yield name, reach, (stop := rows.response == value)
        reach = reach & ~stop


def muted(family: Family, rows: Rows) -> Rows:
    """With no weight at the atoms, and a typical response in their place."""
    if not atoms_of(family):
        return rows
    y, past = rows.response, is_past(family, rows)
    typical = np.median(y[past]) if past.any() else 0.5
    return replace(rows, y=np.where(past, y, typical), weights=rows.weighted(1.0 * past))


def past_hurdles(family: Family, data: Data) -> Data:
    """The rows that inform η, and so set its default priors. A simulation may have none."""
    if not atoms_of(family) or not (past := is_past(family, data.rows)).any():
        return data
    return data.take(np.flatnonzero(past))


def refuse_atoms_alone(family: Family, data: Data) -> None:
    if atoms_of(family) and not is_past(family, data.rows).any():
        raise InputError(
            f"{data.layout.response} is {atom_names(family)} in every row, which leaves nothing "
            f"for the {family.name} family to describe. For yes or no, use the bernoulli family."
        )
