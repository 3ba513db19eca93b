"""A regression as the same one on the few columns that its rows span."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.core.layout import RandomTerm
from posterity.core.rows import RandomRows
from posterity.models.common.row_space import RowSpace
from posterity.models.regression.families.parts.hurdles import atoms_of
from posterity.models.regression.gaussian_term import Hyperparameter
from posterity.models.regression.gaussian_terms.smooth import Smooth
from posterity.models.regression.latent import Latent
from posterity.models.regression.likelihood.density import Parts
from posterity.models.regression.terms.class_fixed import ClassFixed
from posterity.models.regression.terms.fixed import Fixed
from posterity.models.regression.terms.scaled import ScaledFixed
from posterity.numerics.arrays import Array, Parameters
from posterity.priors.base import ScalarPrior, Support
from posterity.problems.problem import Reduced

_NAME, _SD = "the rows' axes", "axes_sd"
_SPARE_ROWS = 10  # as many would hold a dispersion away from 0


class _Axes(Smooth, is_call=False):
    """The coefficients along the axes as a Gaussian term, whose sd is 1 or `prior_scale`."""

    @cached_property
    def _sd_labels(self) -> list[str]:
        return [_NAME]

    @cached_property
    def hyperparameters(self) -> Sequence[Hyperparameter]:
        return [Hyperparameter(_SD, "", self.settings[_SD])]

    def sizes(self, data: Data) -> Sequence[float]:
        return [float(np.linalg.norm(data.rows.random[self.place].z) / data.count**0.5) or 1.0]


def reduced(model: Any, parts: Parts) -> Reduced | None:
    """None if the priors leave nothing to gain. `model` is the resolved `Regression`."""
    data, fixed, own, layout = parts.data, parts.fixed, parts.family.parameters, parts.data.layout
    if type(fixed) not in (Fixed, ClassFixed, ScaledFixed):  # its priors are not `coefficients`
        return None
    prior, size = model.coefficients(layout), len(layout.columns)
    if isinstance(fixed, ClassFixed) and fixed.by_class.baseline is None and prior.is_gaussian:
        prior = prior.about_zero()
    space = RowSpace.of(prior, data.statistics.stand_in_rows[:, :size], layout.intercept)
    priors, kept, x = space.priors, len(space.kept), space.design(data.x)
    if len(priors) == size and not model.infers_scale:
        return None

    # Axes that can fit most rows narrow as the noise falls. A Gaussian term's coordinates follow.
    has_spread = any(own.family.supports.get(name) is Support.POSITIVE for name in own.priors)
    is_term = has_spread and 2 * space.axes.shape[1] > data.count
    at = None if layout.intercept is None else space.kept.index(layout.intercept)
    priors, means = priors[: kept if is_term else None], space.centre @ space.axes
    names = tuple(f"axis {k}" for k in range(len(priors)))
    coef = {name: priors[k] for k, name in enumerate(names) if k != at}
    settings = {"coef": coef, "intercept": None if at is None else priors[at]}
    settings |= {} if model.infers_scale and not is_term else {"prior_scale": None}
    settings |= {"family": own.about_origin(len(names))} if own.origin else {}
    layout = replace(layout, columns=names, terms=names, intercept=at, margins=())
    layout = replace(layout, categorical=(False,) * len(names))
    smaller, latent = Data.of(layout, replace(data.rows, x=x[:, : len(names)])), parts.latent
    if is_term:
        sd = model.prior_scale if model.infers_scale else 1.0
        smaller, latent = _with_term(smaller, latent, x[:, kept:], means, sd)
        is_plain = not (
            own.formulas or atoms_of(own.family) or own.family.open_sides(data.rows).any()
        )
        has_few_spare = data.count - x.shape[1] < _SPARE_ROWS
        runs_off = not own.priors.keys().isdisjoint(own.family.dispersions)
        latent = replace(latent, is_saturated=is_plain and has_few_spare and runs_off)
    problem = replace(model, **settings).bind(smaller)
    vars(problem).update(reduced=None, _latent=latent)

    def draw(draws: Parameters, rng: np.random.Generator) -> Parameters:
        found = dict(draws)
        if is_term and latent:
            along = means + draws[latent.terms[-1].variable.name]
            found["coef"] = np.hstack([draws["coef"], along])
            found |= {"prior_scale": draws[_SD]} if model.infers_scale else {}
        found |= fixed.completed(data, space, found, rng)
        return {**found, **own.derive(found)}

    return None if problem.closed_form else Reduced(problem, draw)


def _with_term(
    data: Data, latent: Latent | None, z: Array, means: Array, sd: ScalarPrior | float
) -> tuple[Data, Latent]:
    """Its effects have a mean of 0, so any other goes into the offset."""
    layout = data.layout
    spec = RandomTerm("smooth", _NAME, (), tuple(map(str, range(z.shape[1]))))
    terms = *(latent.terms if latent else ()), _Axes(spec, len(layout.random), {_SD: sd})
    extras = {**data.rows.extras, **({_NAME: z @ means} if means.any() else {})}
    random = *data.rows.random, RandomRows(np.zeros(len(z), dtype=int), z)
    layout = replace(layout, random=(*layout.random, spec), extras=tuple(extras))
    rows = replace(data.rows, random=random, extras=extras)
    return Data.of(layout, rows), Latent(terms, latent.settings if latent else {})
