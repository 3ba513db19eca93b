"""The working response: what each y alone suggests for η."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from posterity.core.data import Data
from posterity.core.rows import Rows
from posterity.models.common.linear_posterior import location_and_scale
from posterity.models.regression.families.parts.dispersion import FixedDispersion
from posterity.models.regression.families.parts.hurdles import atoms_of, past_hurdles
from posterity.models.regression.families.parts.linear import less_offset
from posterity.models.regression.family import Family
from posterity.numerics.arrays import Array
from posterity.numerics.statistics import Statistics


def working_statistics(family: Family, data: Data) -> Statistics:
    """Of the design columns, then the working response less its offset."""
    if family.needs == "statistics":
        return less_offset(data)
    return data.fold(partial(_of_rows, family), Statistics.merge)


def _of_rows(family: Family, rows: Rows) -> Statistics:
    guesses = (family.working_response(rows)[0].T - rows.offset).T
    return Statistics.of(rows.x, guesses, weights=rows.weights)


def working_noise(family: Family, data: Data) -> tuple[float, float]:
    """Bounds on the working response's noise variance."""
    if not isinstance(family, FixedDispersion):
        return 0.0, math.inf
    sums: Array = data.fold(partial(_noise_sums, family), np.add)
    precision, variance = sums / data.statistics.count
    return 1 / precision, variance


def _noise_sums(family: Family, rows: Rows) -> Array:
    precisions = family.working_response(rows)[1]
    return np.asarray(rows.total(np.column_stack([precisions, 1 / precisions])))


def usual_predictor(family: Family, data: Data, name: str) -> float:
    """Where a parameter's formula is expected: about the parameter's own default."""
    data, formulas = past_hurdles(family, data), family.parameters.formulas.keys()
    plain = replace(family, **dict.fromkeys(formulas - atoms_of(family).keys())).resolve(data)
    if name == "noise_sd":
        scale = location_and_scale(working_statistics(plain, data))[1]
        return math.log(scale / family.parameters.typical_factor(data, name))
    usual = plain.parameters.priors.get(name)
    return float(family.supports[name].unconstrain(np.array(usual.typical[0] if usual else 0.25)))
