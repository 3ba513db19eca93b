"""A model's setting that is a number if it is known, and a prior if it is inferred."""

from posterity.core.errors import InputError
from posterity.core.spec import number
from posterity.priors.base import ScalarPrior, Support
from posterity.priors.from_preliz import converted
from posterity.priors.scalar import Beta, SquareRoot

_LARGEST = 1e100  # leaves room to square the data divided by it


def positive_setting(name: str, value: object) -> ScalarPrior | float | None:
    """Check a setting that is a number above 0 if known, and a prior on such numbers if not."""
    if (value := converted(value)) is None:
        return value
    if isinstance(value, ScalarPrior):
        if value.proper and value.support is Support.REAL:
            raise InputError(
                f"{name} is positive, but {value} allows negative values. Use a prior such as "
                "HalfNormal, Exponential or LogNormal."
            )
        return value
    known = number(f"{name}, unless it is a prior,", value, positive=True)
    if not 1 / _LARGEST <= known <= _LARGEST:
        raise InputError(
            f"{name} must be between {1 / _LARGEST:g} and {_LARGEST:g}, not {known:g}. "
            "Change the data's units, or use a milder value."
        )
    return known


def stated_size(setting: object) -> float:
    """A positive setting's known or typical value, or 0 if it may be as small as any."""
    if isinstance(setting, SquareRoot):
        return float(stated_size(setting.of) ** 0.5)
    if isinstance(setting, ScalarPrior):
        return setting.typical[0] if setting.power_at_zero > 0 else 0.0
    return setting if isinstance(setting, float) else 0.0


def probability_setting(name: str, value: object) -> ScalarPrior | float | None:
    """Like `positive_setting`, for a probability below 1."""
    if (value := converted(value)) is None:
        return value
    if isinstance(value, ScalarPrior):
        if not value.proper:
            return Beta(1, 1)
        if value.support is Support.UNIT:
            return value
    elif 0 <= (known := number(f"{name}, unless it is a prior,", value)) < 1:
        return known
    raise InputError(
        f"{name} is a probability below 1, which {value} is not. Give a number such as 0.05, or a "
        "prior such as priors.Beta(1, 9)."
    )
