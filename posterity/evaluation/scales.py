"""Refuse to rank scores that are on different scales."""

from collections.abc import Mapping

from posterity.core.errors import InputError
from posterity.core.predictive import Forecast


def density_against_probability(density: object, probability: object) -> str:
    return (
        f"{density} gives a density and {probability} a probability. A density changes with the "
        "response's unit and can pass 1, so it cannot be ranked against a probability. Give both "
        "a discrete likelihood, or both a continuous one. To compare their means alone, run "
        "po.evaluate on each with the same seed, and read squared_error."
    )


def refuse_unlike(forecasts: Mapping[str, Forecast]) -> None:
    """The keys name the models."""
    measures = {each.measure: name for name, each in forecasts.items()}
    if "density" in measures and "probability" in measures:
        raise InputError(density_against_probability(measures["density"], measures["probability"]))
    scales = {each.scale: name for name, each in forecasts.items()}
    if len(scales) > 1:
        found = ", and ".join(f"{name} in {scale}" for scale, name in scales.items())
        raise InputError(
            f"The errors are on different scales: {found}. Give every model the same "
            "standardize=, or scale the columns yourself."
        )
