"""The simple models that any other must beat."""

from collections.abc import Sequence

from posterity import models
from posterity.core.model import Model
from posterity.problems.protocols import (
    Bayesian,
    HasBaseline,
)
from posterity.tables import Design
from posterity.tables.reading.source import quoted

_MOST_MIXTURE_COLUMNS = 200


def baselines(
    candidates: Sequence[Model], designs: Sequence[Design]
) -> dict[str, tuple[Model, str]]:
    """With their methods. Each is scored on the same scale as the candidates.

    They pool the levels of a group term, and take a smooth as a straight line.
    """
    outcome, layout = designs[0].outcome, designs[0].layout
    if outcome is None:
        return _without_response(candidates, layout.columns)
    reads = dict(
        read
        for design in designs
        for position, factor in enumerate(design.factors)
        if _in_a_term(design, position)
        for read in factor.reads
    )
    terms = [f"C({quoted(name)})" if levels else quoted(name) for name, levels in reads.items()]
    response = quoted(outcome.text) if outcome.is_column else outcome.text
    sides = {"constant baseline": "1"} | ({"linear baseline": " + ".join(terms)} if terms else {})
    own = {text for model in candidates for text in model.inputs.extras}
    written = ([text for text in design.layout.extras if text not in own] for design in designs)
    # A baseline keeps a candidate's own exposure, and otherwise a formula's offsets.
    offsets = "" if own else "".join(f" + offset({text})" for text in max(written, key=len))
    return {
        name: _of_family(candidates, f"{response} ~ {side}{offsets}", len(layout.classes))
        for name, side in sides.items()
    }


def _in_a_term(design: Design, position: int) -> bool:
    """An exposure is read too, but is no predictor."""
    terms = [*design.terms, *(term for group in design.groups for term in group.terms)]
    uses = (use for term in terms for block in term.blocks for use in block)
    return position not in design.extras or any(use.factor == position for use in uses)


def _of_family(candidates: Sequence[Model], formula: str, classes: int) -> tuple[Model, str]:
    if classes:
        # The mode predicts labels nearly as the posterior does, and stays quick with many classes.
        kind = models.LogisticRegression if classes == 2 else models.SoftmaxRegression
        return kind(formula, weights=candidates[0].inputs.weights), "map"
    offered = (model.baseline(formula) for model in candidates if isinstance(model, HasBaseline))
    own = filter(None, offered)
    # If any candidate has an exposure, so has the baseline.
    plain = models.LinearRegression(formula)
    return max(own, key=lambda model: len(model.inputs.extras), default=plain), "auto"


def _without_response(
    candidates: Sequence[Model], columns: tuple[str, ...]
) -> dict[str, tuple[Model, str]]:
    if not all(isinstance(model, Bayesian) for model in candidates):
        standardize = getattr(candidates[0], "standardize", False)
        return {"linear baseline": (models.PCA(columns, standardize=standardize), "auto")}
    if len(columns) > _MOST_MIXTURE_COLUMNS:
        return {"linear baseline": (models.ProbabilisticPCA(columns), "ml")}
    return {
        f"{name} baseline": (models.GaussianMixture(columns, 1, covariance), "em")
        for name, covariance in (("constant", "diagonal"), ("linear", "full"))
    }
