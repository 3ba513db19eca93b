"""Notes on a formula's columns and its response. None needs the rows."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import listed
from posterity.models.common.coefficients import Coefficients
from posterity.notes.dependence import Dependence
from posterity.numerics.arrays import Array

_NEARLY_CONSTANT = 0.1  # about a variance inflation factor of 100
_MOSTLY = 0.5  # of the prior's variance
_PART = 0.1  # of a direction


def column_notes(data: Data, dependences: Iterable[Dependence]) -> tuple[str, ...]:
    return *(note for each in dependences for note in _only_prior(each)), *_lone_switch(data)


def _only_prior(found: Dependence) -> Iterator[str]:
    where = f"In the formula for {found.parameter}, the" if found.parameter else "The"
    names = found.layout.columns
    if constant := list(itertools.compress(names, found.constant)):
        yield (
            f"{where} data say nothing about {listed(constant)}: no row varies there, as when a "
            "pair of levels has no rows. Such a coefficient is only its prior. Drop the term, or "
            "merge levels."
        )
    if tied := list(itertools.compress(names, found.columns & ~found.constant)):
        cause = (
            "there are more columns than rows"
            if found.is_thin
            else "the columns are collinear, as when one is a sum of others or a pair of levels "
            "has no rows"
        )
        yield (
            f"{where} data cannot tell apart {listed(tied)}: {cause}. Only the prior divides "
            "their effect among them. Drop a term, or merge levels."
        )


def nearly_collinear(data: Data, prior: Coefficients, draws: Array) -> tuple[str, ...]:
    """Where the columns leave a combination of `draws` (S, D, ...) about as wide as its prior.

    A firm prior does that anywhere, so only the design's weakest directions are examined.
    """
    layout = data.layout
    if np.delete(prior.flat, [] if layout.intercept is None else layout.intercept).any():
        return ()
    if (found := Dependence.of(data, tolerance=_NEARLY_CONSTANT)) is None:
        return ()
    combinations = found.directions * found.scale[:, None]
    scaled_rows = prior.as_gaussian().rows / found.scale
    before = np.linalg.qr(np.linalg.lstsq(scaled_rows.T, found.directions)[0], mode="r")
    whitening = np.linalg.pinv(before)
    after = np.moveaxis(draws, 1, -1) @ (combinations @ whitening)
    after = (after - after.mean(axis=0)).reshape(-1, len(whitening))
    if not np.isfinite(after).all():
        return ()
    shares, axes = np.linalg.eigh(after.T @ after / len(after))
    weak = found.directions @ whitening @ axes[:, shares > _MOSTLY]
    involved = (np.abs(weak) > _PART * np.linalg.norm(weak, axis=0)).any(axis=1)
    # The functions of one basis overlap by design, and nobody reads their coefficients.
    if len(set(itertools.compress(layout.terms, involved))) < 2:
        return ()
    names = listed(list(itertools.compress(layout.columns, involved)))
    note = (
        f"The data can hardly tell apart {names}: the columns are nearly collinear, so it is "
        "mostly the prior that divides their effect among them. Drop a term, or center() the "
        "numbers in a power or an interaction."
    )
    return (note,)


def _lone_switch(data: Data) -> Iterator[str]:
    layout, statistics = data.layout, data.statistics
    if layout.intercept is not None or layout.ordered:
        return
    plain = zip(layout.columns, layout.terms, statistics.is_binary, strict=False)
    if not (switches := [name for name, term, is_binary in plain if is_binary and name == term]):
        return
    # A category, or indicators made by hand, may stand in for the intercept.
    rows = statistics.stand_in_rows[:, : len(layout.columns)]
    rows, ones = rows / np.maximum(np.linalg.norm(rows, axis=0), 1e-300), np.eye(len(rows), 1)
    if np.sum((rows @ np.linalg.lstsq(rows, ones)[0] - ones) ** 2) > 1e-12:
        yield (
            f"{switches[0]} counts as the number 0 or 1, and the formula has no intercept, so the "
            f"baseline of its false rows is forced to 0. Write C({switches[0]}) to give each of "
            "its values a coefficient."
        )


def binary_response(data: Data, terms: str = "") -> tuple[str, ...]:
    """For a model with Gaussian noise. `terms` are what a regression would need in its place."""
    if not data.statistics.is_binary[-1]:
        return ()
    note = (
        f"{data.layout.response} is only ever 0 or 1, but is fitted as a number, so predictions "
        "and intervals can pass those ends. For a probability, use a Bernoulli regression "
        f'(family="bernoulli"){terms and f" with {terms}"}.'
    )
    return (note,)
