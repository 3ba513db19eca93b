"""What classifiers require of their labels."""

import re

import numpy as np

from posterity.core.errors import InputError, suggestion
from posterity.core.layout import Label, Layout
from posterity.models.common.least_squares import column_lengths, dependent_columns
from posterity.numerics.arrays import Array

_FIRST_ROWS = 2000
_TOLERANCE = 1e-9
_MOST_CODES = 20
_FRACTION = re.compile(r"-?\d*(\.\d*[1-9]\d*(e[+-]\d+)?|e-\d+)")


def check_classes(layout: Layout) -> None:
    classes, name = layout.classes, layout.response
    fractions = [label for label in classes if _FRACTION.fullmatch(str(label))]
    # A few decimal labels are class codes. Many are measurements that were read as text.
    if fractions and len(classes) > (_MOST_CODES if isinstance(fractions[0], str) else 2):
        raise InputError(
            f"{name} is continuous: it has {len(classes):,} values such as "
            f"{float(fractions[0]):.6g}. A classifier needs labels. Use LinearRegression, for "
            "proportions the beta family, or cut it into classes."
        )
    if len(classes) < 2:
        raise InputError(
            f"{name} has only the label {classes[0]!r}, so the other class is unknown. Add rows "
            "of it, or code the labels as 0 and 1, as booleans, or as a Categorical."
        )


def position_of_class(label: Label, layout: Layout) -> int:
    """A table's container, or the command line, may spell 2 as 2.0 or "2", and True as "true"."""
    for key in (str, _value):
        found = [at for at, each in enumerate(layout.classes) if key(each) == key(label)]
        if len(found) == 1:
            return found[0]
    names = list(map(str, layout.classes))
    raise InputError(
        f"No usable row of {layout.response} has the class {label!r}."
        f"{suggestion(str(label), names)} Choose one of {', '.join(names[:20])}."
    )


def _value(label: Label) -> Label:
    try:
        return float({"true": 1, "false": 0}.get(str(label).lower(), label))
    except (ValueError, OverflowError):
        return label


def refuse_separation(margins: Array, layout: Layout) -> None:
    """Each row of `margins` compares a row's own class with another, over flat coefficients."""
    if is_separable(margins):
        raise InputError(
            f"The classes of {layout.response} are separable, wholly or in part, so under a flat "
            "prior the coefficients run off to infinity and there is no posterior. Leave the "
            "priors out, or give proper ones such as priors.Normal(0, 2.5)."
        )


def is_separable(margins: Array) -> bool:
    """Whether some direction v has margins·v ≥ 0, so that the likelihood never falls along it.

    A linear program on a few rows, to which the rows that it gets wrong are added.
    """
    from scipy.optimize import linprog

    if not margins.shape[1]:
        return False
    margins = margins / column_lengths(margins) * len(margins) ** 0.5
    if len(dependent_columns(margins)):
        return True
    margins = np.linalg.qr(margins).Q * len(margins) ** 0.5
    total = margins.sum(axis=0)
    rows = np.arange(0, len(margins), len(margins) // _FIRST_ROWS + 1)
    while True:
        best = linprog(-total, A_ub=-margins[rows], b_ub=np.zeros(len(rows)), bounds=(-1, 1))
        if best.x is None or total @ best.x < 1e-6:
            return False
        found = margins @ best.x
        wrong = np.setdiff1d(np.flatnonzero(found < -_TOLERANCE), rows)
        if not len(wrong):
            return True
        rows = np.append(rows, wrong[np.argsort(found[wrong])[:_FIRST_ROWS]])
