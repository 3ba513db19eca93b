"""Refuse a continuous response that the terms fit exactly, which leaves no noise to infer."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from posterity.core.data import Data
from posterity.core.errors import DegenerateError
from posterity.core.rows import RandomRows, Rows
from posterity.models.common.least_squares import column_lengths
from posterity.models.regression.defaults.within import ROUNDING, within_levels
from posterity.models.regression.family import Family
from posterity.models.regression.term_kinds import term_class
from posterity.numerics.arrays import Array
from posterity.priors.base import ScalarPrior

_FEW_ROWS, _FEW_LEVELS = 300, 30


def refuse_perfect_fit(family: Family, data: Data) -> None:
    """By the fixed terms, alone or with any one group or process."""
    name = next((n for n in family.parameters.settings if n in family.dispersions), None)
    if name is None or isinstance(setting := family.parameters.settings[name], float):
        return
    if isinstance(setting, ScalarPrior):  # a prior that falls fast enough stops it running off
        terms, vanishes = setting.terms, setting.power_at_zero > data.statistics.count
        if vanishes if family.parameters.has_noise else terms.absolute or terms.square:
            return
    rows, layout = data.rows, data.layout
    each = enumerate(layout.random)
    groups = [t for t, term in each if term_class(term.kind).interpolates and not term.parameter]
    rows = replace(rows, random=tuple(map(_by_place, rows.random)))
    for t in (None, *groups):
        few = np.arange(min(len(rows), _FEW_ROWS))
        if t is not None:
            codes = rows.random[t].codes
            few = np.flatnonzero(np.isin(codes, np.argsort(np.bincount(codes))[-_FEW_LEVELS:]))
        # A few rows nearly always show some noise.
        if _spare_rows(family, rows.take(few), t) is not None and _spare_rows(family, rows, t):
            within = "" if t is None else f" within each level of {layout.random[t].name}"
            group = (
                "" if t is None else " If it is measured once for each level, fit a row for each."
            )
            raise DegenerateError(
                f"The formula fits {layout.response} perfectly{within}, as when it is constant, so "
                f"there is no noise to infer and no posterior.{group} Check the response, or give "
                f"{name} a number."
            )


def _by_place(rows: RandomRows) -> RandomRows:
    """A call's levels are its distinct inputs."""
    if rows.inputs is None:
        return rows
    places = pd.DataFrame(np.column_stack([rows.codes, rows.inputs]))
    return RandomRows(places.groupby(list(places)).ngroup().to_numpy(), rows.z)


def refuse_perfect_series(family: Family, data: Data) -> None:
    """The correlations of such noise would run off to 1."""
    rows, series = data.rows, data.layout.series
    assert rows.series is not None
    assert series is not None
    levels = replace(rows, random=(RandomRows(rows.series.codes, np.ones((len(rows), 1))),))
    if _spare_rows(family, levels, 0):
        raise DegenerateError(
            f"The formula leaves {data.layout.response} constant within each series of "
            f"{series.name}, so there is no noise within a series to infer. If it is measured once "
            "for each, fit a row for each, without correlation=."
        )


def refuse_perfect_visit(family: Family, data: Data, visits: Mapping[str, Array]) -> None:
    """Each of these has a noise sd of its own, and is given with its rows' positions."""
    for visit, at in visits.items():
        if len(at) and _spare_rows(family, data.rows.take(at), None):
            raise DegenerateError(
                f"The formula fits {data.layout.response} perfectly at {visit}, as it does a "
                "baseline that is also a predictor, or a change from it. That visit has no noise, "
                "so leave out its rows."
            )


def _spare_rows(family: Family, rows: Rows, group: int | None) -> float | None:
    """The uncensored rows that an exact fit does not use up. None if the fit is not exact."""
    y = family.working_response(rows)[0] - rows.offset
    columns, used = np.column_stack([rows.x, y]), 0
    columns /= column_lengths(columns)
    if group is not None:
        columns, used = within_levels(columns, rows.random[group])
    axes, values, _ = np.linalg.svd(columns[:, :-1], full_matrices=False)
    axes = axes[:, values > ROUNDING]
    if np.linalg.norm(columns[:, -1] - axes @ (columns[:, -1] @ axes)) > ROUNDING:
        return None
    return max(rows.total(family.open_sides(rows) == 0) - used - axes.shape[1], 0)
