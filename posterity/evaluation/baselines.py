"""The simple models that any other must beat."""

from collections.abc import Sequence

from posterity import models
from posterity.core.model import Model
from posterity.tables import Design
from posterity.tables.source import quoted

_MOST_MIXTURE_COLUMNS = 200


def baselines(designs: Sequence[Design], dense: bool) -> dict[str, tuple[Model, str]]:
    """With their methods. `dense` says whether a model with no response has a density."""
    outcome, layout = designs[0].outcome, designs[0].layout
    if outcome is None:
        if not dense or len(layout.columns) > _MOST_MIXTURE_COLUMNS:
            return {"linear baseline": (models.PCA(layout.columns), "auto")}
        return {
            f"{name} baseline": (models.GaussianMixture(layout.columns, 1, covariance), "em")
            for name, covariance in (("constant", "diagonal"), ("linear", "full"))
        }
    reads = dict(read for design in designs for factor in design.factors for read in factor.reads)
    terms = [f"C({quoted(name)})" if levels else quoted(name) for name, levels in reads.items()]
    response = quoted(outcome.text) if outcome.is_column else outcome.text
    # The mode predicts labels nearly as the posterior does, and stays quick with many classes.
    kind, method = (
        (models.SoftmaxRegression, "map") if layout.classes else (models.LinearRegression, "auto")
    )
    if len(layout.classes) == 2:
        kind = models.LogisticRegression
    found = {"constant baseline": (kind(f"{response} ~ 1"), method)}
    if terms:
        found["linear baseline"] = kind(f"{response} ~ {' + '.join(terms)}"), method
    return found
