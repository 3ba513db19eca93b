"""The simple models that any other must beat."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from posterity import models
from posterity.problems.model import Model
from posterity.tables import Design
from posterity.tables.reading.source import quoted

_MOST_MIXTURE_COLUMNS = 200


def baselines(
    candidates: Sequence[Model], designs: Sequence[Design], frame: pd.DataFrame
) -> dict[str, tuple[Model, str]]:
    """Each baseline with its method. They are scored on the same scale as the candidates.

    There is one design for each candidate. Baselines pool the levels of a group term or a map, and
    take a smooth as a straight line.
    """
    outcome, layout = designs[0].outcome, designs[0].layout
    if outcome is None:
        gaps = designs[0].gaps == "always" and bool(np.isnan(designs[0].rows(frame).x).any())
        return _without_response(candidates, layout.columns, gaps)
    # Trials, known sds and censoring marks belong to the family, and an event gives y away.
    reserved = {
        name.strip().casefold()
        for design in designs
        for factor in (*design.named.values(), *design.marks.values())
        for name, _ in factor.reads
    }
    reads = {
        name: levels
        for design in designs
        for position, factor in enumerate(design.factors)
        if _in_a_term(design, position) and not factor.in_grouping
        for name, levels in factor.reads
        if name.strip().casefold() not in reserved
    }
    terms = [f"C({quoted(name)})" if levels else quoted(name) for name, levels in reads.items()]
    response = quoted(outcome.text) if outcome.is_column else outcome.text
    sides = {"constant baseline": "1"} | ({"linear baseline": " + ".join(terms)} if terms else {})
    model, design = max(zip(candidates, designs, strict=True), key=lambda pair: _family_rank(*pair))
    # An offset is on the scale of its own family's link, so it comes from that same candidate.
    written = () if model.inputs.extras else design.layout.extras
    offsets = "".join(f" + offset({text})" for text in written)
    return {
        name: _of_family(model, design, f"{response} ~ {side}{offsets}")
        for name, side in sides.items()
    }


def _family_rank(model: Model, design: Design) -> tuple[int, ...]:
    """A sort key. Baselines take the family of the candidate with most trials and offsets."""
    told = len(design.named), len(model.inputs.extras), len(design.extras)
    return model.baseline_model("y ~ 1") is not None, design.ordered, *told


def _in_a_term(design: Design, position: int) -> bool:
    """An exposure is read too, but is no predictor."""
    terms = [*design.terms, *(term for group in design.groups for term in group.terms)]
    uses = (use for term in terms for block in term.blocks for use in block)
    return position not in design.extras or any(use.factor == position for use in uses)


def _of_family(model: Model, design: Design, formula: str) -> tuple[Model, str]:
    if (classes := len(design.layout.classes)) and not design.ordered:
        # The mode predicts labels nearly as the posterior does, and stays quick with many classes.
        preset = models.SoftmaxRegression if classes > 2 else models.LogisticRegression
        weights, kind = model.inputs.weights, model.inputs.weights_are
        return preset(formula, weights=weights, weights_are=kind), "map"
    return model.baseline_model(formula) or models.LinearRegression(formula), "auto"


def _without_response(
    candidates: Sequence[Model], columns: tuple[str, ...], gaps: bool
) -> dict[str, tuple[Model, str]]:
    standardize = getattr(candidates[0], "standardize", False)
    if not all(model.is_bayesian for model in candidates):
        return {"linear baseline": (models.PCA(columns, standardize=standardize), "auto")}
    if gaps:  # a mixture would be fitted to the complete rows alone
        return {
            "linear baseline": (models.ProbabilisticPCA(columns, standardize=standardize), "em")
        }
    if len(columns) > _MOST_MIXTURE_COLUMNS:
        return {"linear baseline": (models.ProbabilisticPCA(columns), "ml")}
    return {
        f"{name} baseline": (models.GaussianMixture(columns, 1, covariance), "em")
        for name, covariance in (("constant", "diagonal"), ("linear", "full"))
    }
