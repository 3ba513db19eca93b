"""What a fit says about its groups: their effects, their share of the variance, and notes."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from posterity.core.data import Data
from posterity.core.errors import InputError, suggestion
from posterity.core.layout import INTERCEPT, RandomTerm
from posterity.core.posterior import Posterior
from posterity.models.regression.gaussian_term import GaussianTerm
from posterity.models.regression.gaussian_terms.parts.series import Series
from posterity.models.regression.latent import Latent
from posterity.models.regression.multilevel.known_scales import KnownScales
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks

_VALUES_AT_ONCE = 2**20
_FAR_ORIGIN = 10  # in sds of a slope's column


def group_effects(
    latent: Latent | None, posterior: Posterior, group: str | None, prob: float, exp: bool
) -> pd.DataFrame:
    term = _named(latent.terms if latent else (), group)
    assert latent is not None
    draws, index = latent.effects[term.place].of(posterior.draws), _index(term)
    if by_class := latent.by_class:
        draws, classes = by_class.to_reported(draws), by_class.reported_labels
        cells = [(*cell, label) for cell in index.to_frame().to_numpy(object) for label in classes]
        index = pd.MultiIndex.from_tuples(cells, names=[*index.names, "class"])
    draws = draws.reshape(posterior.size, -1, len(index))
    levels, found = np.array([1 - prob, 1, 1 + prob]) / 2, np.full((6, len(index)), np.nan)
    if isinstance(exact := posterior.closed_form, KnownScales):
        mean, sd = exact.effect_moments(term)
        with np.errstate(divide="ignore", invalid="ignore"):
            found[:] = (
                mean,
                sd,
                *(mean + np.outer(special.ndtri(levels), sd)),
                special.ndtr(mean / sd),
            )
    elif posterior.kind == "point":
        found[[0, 3]] = draws.sum(axis=1).mean(axis=0)
    else:
        for at in blocks(len(index), _VALUES_AT_ONCE // posterior.size):
            own = np.ascontiguousarray(draws[..., at].sum(axis=1).T)
            found[:2, at] = own.mean(axis=1), own.std(axis=1, ddof=1)
            own.sort()  # quantiles are then quicker
            found[2:, at] = *np.quantile(own, levels, 1), (own > 0).mean(axis=1)
    table = pd.DataFrame(found.T, index, ["mean", "sd", "lower", "median", "upper", "p_above"])
    if exp:
        return table[["median", "lower", "upper"]].apply(np.exp).assign(p_above=found[5])
    return table.drop(columns=["median", "p_above"] if term.spec.levels else "median")


def _index(term: GaussianTerm) -> pd.Index:
    """A series has its times in place of terms."""
    levels, names = term.spec.levels, ["level", "term"]
    if not levels:
        return pd.Index(term.totals, name="level")
    if not isinstance(term, Series):
        return pd.MultiIndex.from_product([levels, term.labels], names=names)
    each = zip(map(levels.__getitem__, term.levels), term.labels, strict=True)
    pairs = [(level, label.removeprefix(f"{level}, ")) for level, label in each]
    return pd.MultiIndex.from_tuples(pairs, names=names)


def _named(terms: Sequence[GaussianTerm], group: str | None) -> GaussianTerm:
    """A call has its own name. It also stands for its group or column, if nothing else does."""
    groups = {t.spec.name: t for t in terms if t.spec.has_labelled_effects}
    if not (names := list(groups)):
        raise InputError(
            "The formula has no group term such as (1 | g), ar1(t) or bym2(area), so it has no "
            "group effects. For those of another term, use fit.predict or po.means."
        )
    if group is None:
        barred = [term for term in groups.values() if term.spec.levels]
        found = [term for term in barred if term.spec.is_group] or barred or list(groups.values())
    elif (wanted := str(group).replace("`", "")) in groups:
        found = [groups[wanted]]
    else:
        pattern = re.compile(rf"(.* \| |\w+\(){re.escape(wanted)}[,)]|{re.escape(wanted)}$")
        found = [term for name, term in groups.items() if pattern.match(name.replace("`", ""))]
    if len(found) != 1:
        raise InputError(
            f"Name one of the formula's groups: {', '.join(map(repr, names))}."
            + suggestion(str(group), names)
        )
    return found[0]


def group_variances(latent: Latent, data: Data, posterior: Posterior) -> dict[RandomTerm, Array]:
    """A group's variance is that of zᵀb for a new level, averaged over the fitted rows."""
    variances = {}
    for effects, statistics in zip(latent.effects, data.random_statistics, strict=True):
        if (term := effects.term.spec).is_group:
            root = effects.root(posterior.draws, posterior.size)
            rows = statistics.stand_in_rows[:, : len(term.columns)]
            variances[term] = ((rows @ root) ** 2).sum(axis=(1, 2)) / statistics.count
    return variances


def group_lines(
    latent: Latent, data: Data, posterior: Posterior, noise_variance: Array | float | None
) -> tuple[str, ...]:
    lines, variances = [], group_variances(latent, data, posterior)
    for term, own in variances.items():
        line = f"Group {term.name}: {len(term.levels):,} levels"
        if noise_variance is not None:  # then every group is in the response's formula
            share = np.mean(own / (sum(variances.values()) + np.ravel(noise_variance)))
            line += f", {share:.0%} of the variance that the other terms leave"
        lines.append(line)
    return tuple(lines)


def group_notes(
    latent: Latent, data: Data, infers_noise: bool, *, has_priors: bool
) -> tuple[str, ...]:
    notes, layout = [], data.layout
    categories = set(itertools.compress(layout.terms, layout.categorical))
    inferred = {latent.owners[i].place for i in latent.inferred}
    for t, (term, own) in enumerate(zip(data.layout.random, data.random_statistics, strict=True)):
        if not term.is_group or t not in inferred:
            continue
        if (
            infers_noise
            and not term.parameter
            and term.name not in (latent.settings["group_cov"] or ())
            and len(term.levels) >= own.count
            and INTERCEPT in term.columns
        ):
            notes.append(
                f"Each level of {term.name} has one row, so the data cannot tell its group sd "
                "and the noise apart. Only their total means something."
            )
        if INTERCEPT in term.columns and {term.name, f"C({term.name})"} & categories:
            notes.append(
                f"{term.name} is a fixed term too, which leaves its group intercepts nothing to "
                "explain. The data say nothing about their sd. Leave one of the two out."
            )
        far = [
            column
            for column, mean, sd in zip(term.columns, own.mean, own.sd, strict=False)
            if INTERCEPT in term.columns and 0 < _FAR_ORIGIN * sd < abs(mean)
        ]
        if far and latent.terms[t].to_reported is None and (has_priors or not term.margins):
            notes.append(
                f"The intercepts of {term.name} are those at {far[0]} = 0, far from the data. "
                "Your priors on them, or ||, can then hide how much the slopes vary. Write "
                f"center({far[0]}) instead."
            )
    return tuple(notes)
