"""A formula for one of a family's parameters."""

from dataclasses import dataclass

from posterity.core.errors import InputError
from posterity.models.common.linear_predictor import FormulaPriors


@dataclass(frozen=True)
class Predictor(FormulaPriors, tag="Predictor"):
    """The parameter's log, or its logit if it is a probability, is linear in `formula`.

    `coef` and `intercept` are priors, as for the response's own formula.

    >>> from posterity import families, priors
    >>> print(families.Gaussian(noise_sd=Predictor("~ speed", coef=priors.Normal(0, 1))))
    Gaussian(noise_sd=Predictor('~ speed', coef=Normal(0, 1)))
    """

    def __post_init__(self) -> None:
        if self.prior_scale is not None or self.weights is not None:
            raise InputError("prior_scale= and weights= belong to the model. Give them there.")
        super().__post_init__()
