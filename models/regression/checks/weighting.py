"""Which regressions can take each kind of row weights, and what a kind changes in their fits."""

import math

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import WeightsAre
from posterity.core.spec import Tuned, one_of
from posterity.core.weights import is_survey
from posterity.models.common.default_prior import is_wide
from posterity.models.common.linear_predictor import FormulaPriors
from posterity.models.regression.family import Family
from posterity.models.regression.term_kinds import may_be_random
from posterity.priors import NormalInverseGamma


def check(model: FormulaPriors, family: Family, kind: WeightsAre | None) -> None:
    if getattr(family, "correlation", None) and model.weights and kind != "precision":
        raise InputError(
            "With correlation=, weights can only divide the noise variance, so say "
            'weights_are="precision". A count would put several rows of a series at one time.'
        )
    if kind is None:
        return
    one_of("weights_are", kind, "counts", "precision", "sampling")
    if model.weights is None:
        raise InputError("weights_are= was given without a column. Name one in weights=.")
    if kind == "precision":
        _check_precision(family)
    if kind == "sampling":
        _check_sampling(model, family)


def _check_precision(family: Family) -> None:
    if not family.precision_powers:
        raise InputError(
            f"The {family.name} family has no noise variance for precision weights to divide, as "
            "gaussian, student-t, lognormal and gamma have. For successes out of n, use "
            'families.Binomial(trials="n"); for counts over a time t, add offset(log(t)); for rows '
            'that repeat, say weights_are="counts".'
        )
    if family.precision_powers.keys() & family.parameters.columns:
        raise InputError(
            "known_sd= and precision weights both set each row's noise. Keep known_sd= if the sds "
            "are known, and the weights if only their ratios are."
        )


def _check_sampling(model: FormulaPriors, family: Family) -> None:
    formulas = model.formula, *(each.formula for each in family.parameters.formulas.values())
    if any(map(may_be_random, formulas)):
        raise InputError(
            "Sampling weights do not go with group terms or s(), whose sds they would inflate. "
            "Write ns(x, df=5) for a curve, and C(g) for a few groups. To keep (1 | g), leave out "
            "the weights, and add the columns that the survey sampled by as terms."
        )
    if isinstance(model.prior_scale, Tuned):
        raise InputError(
            "A fit with sampling weights has no evidence to choose prior_scale by. Give a number "
            "or a prior."
        )
    if isinstance(model.prior, NormalInverseGamma):
        raise InputError(
            "NormalInverseGamma gives no closed form under sampling weights. Use "
            "prior=priors.MultivariateNormal(…), with a prior in noise_sd=."
        )


def prior_widening(model: FormulaPriors, data: Data) -> float | None:
    """For default priors, which must not outvote an oversampled group's many light rows."""
    if not is_survey(data) or model.prior_scale is not None or is_wide(data):
        return None
    light = data.log_weights.mean[0] - data.log_weights.sd[0]
    return math.exp(-light / 2)


def description(column: str | None, family: Family, data: Data) -> tuple[str, ...]:
    if column is None:
        return ()
    if data.layout.weights_are == "precision":
        name = next(iter(family.precision_powers))
        line = (
            f"Precision weights: {column}. {name} is for a weight of 1. A new row without one gets "
            f"{data.typical_precision:.6g}."
        )
    elif is_survey(data):
        line = f"Sampling weights: {column}. The draws are rescaled to the design's covariance."
    else:
        line = f"Weighted by {column}, they count as {data.statistics.count:,.6g} rows."
    return (line,)
