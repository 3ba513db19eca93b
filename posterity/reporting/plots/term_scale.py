"""The scale on which a term acts."""

from typing import TYPE_CHECKING, cast

from posterity.fitting.result import Result
from posterity.priors.base import Support

if TYPE_CHECKING:
    from posterity.models.regression.model import Regression


def scale_of(result: Result, parameter: str | None) -> str:
    """Words for the scale of a term in that parameter's formula, or with None in the main one."""
    if parameter is None:
        return "the linear predictor"
    family = cast("Regression", result.ready_made("This plot")[0].model)._family
    return f"the {'logit' if family.supports[parameter] is Support.UNIT else 'log'} of {parameter}"
