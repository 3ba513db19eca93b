"""Rows at the ends of the response's range, which can leave a coefficient to its prior."""

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.labels import is_separable, refuse_separation
from posterity.models.regression.families.parts.censoring import Censorable
from posterity.models.regression.families.parts.hurdles import (
    atom_names,
    atoms_of,
    is_past,
    past_hurdles,
    trials_of,
)
from posterity.models.regression.families.parts.inflation import is_truncated
from posterity.models.regression.family import Family
from posterity.notes.ends import End
from posterity.numerics.arrays import Array

_FIRST_ROWS = 256


def has_ends(family: Family) -> bool:
    """Whether any row can have an open side. Asking needs no rows."""
    if isinstance(family, Censorable):
        return family.is_censored
    return type(family).open_sides is not Family.open_sides


def _at_end(family: Family, layout: Layout, side: int) -> str:
    """What is true of the response in rows that are all open on this side."""
    if layout.classes:
        return f"is always {layout.classes[0 if side < 0 else -1]!r}"
    if isinstance(family, Censorable):
        return "is always censored"
    if is_truncated(family) and side < 0:
        return "is never above 1"
    return "is always 0" if side < 0 else "is always as high as it can be"


def refuse_improper(family: Family, data: Data, prior: Coefficients) -> None:
    """Refuse data whose likelihood never falls along some direction that has a flat prior."""
    if family.parameters.settings.get("label_noise"):
        raise InputError(
            "With label noise the likelihood never falls to zero, so a flat prior gives "
            "no posterior. Leave the priors out, or give proper ones."
        )
    if not has_ends(family):
        return
    if not data.has_rows:
        raise InputError(
            "Under a flat prior, separable classes give no posterior, and ruling that "
            "out needs the rows in memory. To stream, leave the priors out."
        )
    if not (sides := family.open_sides(data.rows)).any():
        return
    free = data.x @ prior.flat_directions
    margins = np.vstack([free[sides >= 0], -free[sides <= 0]])
    if data.layout.classes and not data.layout.ordered:
        refuse_separation(margins, data.layout)
    elif not len(margins) or is_separable(margins):
        raise InputError(
            f"{data.layout.response} is at the end of its range throughout some group of "
            "rows, as counts of 0 are. Under a flat prior a coefficient then runs off to "
            "infinity, and there is no posterior. Leave the priors out, or give proper ones."
        )


def refuse_improper_hurdles(family: Family, data: Data) -> None:
    """Each with a formula is a logistic regression."""
    for name, reach, stop in trials_of(family, data.rows) if atoms_of(family) else ():
        if (formula := family.parameters.formulas.get(name)) is None:
            continue
        if (prior := formula.coefficients(data.layout.predictors[name])).flat.any():
            free = data.rows.predictors[name] @ prior.flat_directions
            if is_separable(np.vstack([free[stop], -free[reach & ~stop]])):
                raise InputError(
                    f"{data.layout.response} is always or never {atoms_of(family)[name]:g} in some "
                    f"group of rows. Under a flat prior a coefficient of {name} then runs off to "
                    "infinity. Leave the priors out, or give proper ones."
                )


def ends(family: Family, data: Data) -> tuple[End, ...]:
    if not atoms_of(family):
        return _ends(family, data)
    at_atoms = End.of(f"is always {atom_names(family)}", data.rows, is_past(family, data.rows))
    return at_atoms, *_ends(family, past_hurdles(family, data))


def _ends(family: Family, data: Data) -> tuple[End, ...]:
    layout = data.layout
    if family.by_class(layout):
        labels = list(enumerate(layout.classes))
        always = (End.of(f"is always {label!r}", data.rows, data.y != k) for k, label in labels)
        never = (End.of(f"is never {label!r}", data.rows, data.y == k) for k, label in labels)
        return *always, *never
    if not has_ends(family):
        return ()
    if len(layout.classes) == 2:  # the statistics have the totals, so a stream needs no pass
        statistics, size = data.statistics, len(layout.columns)
        rows = statistics.stand_in_rows
        later = np.append(rows[:, -1] @ rows[:, :size], statistics.count * statistics.mean[-1])
        earlier = statistics.count * np.append(statistics.mean[:size], 1) - later
        return End(_at_end(family, layout, -1), later), End(_at_end(family, layout, 1), earlier)
    sides = family.open_sides(data.rows)
    return tuple(
        End.of(_at_end(family, layout, side), data.rows, side * sides <= 0) for side in (-1, 1)
    )


def separation_notes(family: Family, data: Data, coef: Array) -> tuple[str, ...]:
    """Where a number, or the linear predictor at `coef`, has a threshold between the two ends."""
    layout = data.layout
    if not data.has_rows or (layout.intercept is None and not layout.ordered):
        return ()
    # Nearly always a few rows rule out every candidate.
    few = data.rows.take(slice(None, None, len(data.rows) // _FIRST_ROWS + 1))
    first = family.open_sides(few)
    is_one_sided = abs(side := first[0]) == 1 and (first == side).all()
    if is_one_sided and (family.open_sides(data.rows) == side).all():
        state = f"{layout.response} {_at_end(family, layout, int(side))}"
        return (f"{state}. The data bound it on one side only, so the fit is set by the prior.",)
    is_binary = data.statistics.is_binary
    numbers = [
        i
        for i, is_level in enumerate(layout.categorical)
        if not (is_level or is_binary[i] or i == layout.intercept)
    ]
    if not numbers:
        return ()
    scores = np.column_stack([few.x[:, numbers], few.x @ coef])
    for k in np.flatnonzero(_divides(scores, first)):
        alone, sides = k < len(numbers), family.open_sides(data.rows)
        score = data.x[:, numbers[k]] if alone else data.x @ coef
        if np.ptp(score) and (sides >= 0).any() and (sides <= 0).any() and _divides(score, sides):
            what = layout.columns[numbers[k]] if alone else "a weighted sum of the columns"
            note = (
                f"A threshold on {what} separates the values of {layout.response} perfectly. A "
                "steeper slope always fits better, so its size is set by the prior. Check that "
                "no column gives the response away, and give a prior that you believe in coef=."
            )
            return (note,)
    return ()


def _divides(scores: Array, sides: Array) -> Array:
    """For each column: no row that resists a rise lies beyond one that resists a fall."""
    low, high = scores[sides <= 0], scores[sides >= 0]
    rising = low.max(axis=0, initial=-np.inf) <= high.min(axis=0, initial=np.inf)
    falling = low.min(axis=0, initial=np.inf) >= high.max(axis=0, initial=-np.inf)
    return np.asarray(rising | falling)
