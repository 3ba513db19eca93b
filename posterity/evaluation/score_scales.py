"""Refuse to rank scores that are on different scales."""

from collections.abc import Mapping

from posterity.core.errors import InputError
from posterity.core.predictive import EXACTLY, Forecast
from posterity.numerics.arrays import Array


def density_against_probability(density: object, probability: object) -> str:
    return (
        f"{density} gives a density and {probability} a probability. A density changes with the "
        "response's unit and can pass 1, so it cannot be ranked against a probability. Give both "
        "a discrete likelihood, or both a continuous one. To compare their means alone, run "
        "po.evaluate on each with the same seed, and read squared_error."
    )


def refuse_unlike_censoring(records: Mapping[str, Array]) -> None:
    """Refuse models that censor the same rows differently. Each has its `Forecast.record`."""
    (first, reference), *others = records.items()
    for name, record in others:
        unlike = (record != reference).any(axis=0) & ((record[1] != 0) | (reference[1] != 0))
        # A hurdle's zero is the event of a lower limit at 0, and a one that of an upper limit at 1.
        sides = record[1] + reference[1] - EXACTLY
        is_exact = (record[1] == EXACTLY) | (reference[1] == EXACTLY)
        unlike &= ~(is_exact & (record[0] == reference[0]) & (sides == 2 * record[0] - 1))
        if (unlike & is_exact).any():
            at = (unlike & is_exact).argmax()
            one, other = (name, first) if record[1, at] == EXACTLY else (first, name)
            raise InputError(
                f"{one} gives the value {record[0, at]:g} a probability among densities, and "
                f"{other} does not, so their scores cannot be ranked. Compare it with another "
                "hurdle on amounts, or with a limit there, such as families.Gaussian(lower=0)."
            )
        if unlike.any():
            one, other = (_event(*each[:, unlike.argmax()]) for each in (reference, record))
            raise InputError(
                f"{first} and {name} differ in their censoring: in one row the first scores {one}, "
                f"and the second {other}. Scores of different events cannot be ranked. Give both "
                "the same event=, lower= and upper=, which the gaussian, student-t, lognormal and "
                "weibull families take."
            )


def _event(value: float, side: float) -> str:
    if not side:
        return f"the value {value:.10g} as seen"
    return f"the probability of a value {'above' if side > 0 else 'below'} {value:.10g}"


def refuse_unlike(forecasts: Mapping[str, Forecast]) -> None:
    """Refuse forecasts whose scores have different scales. The keys name the models."""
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
