"""Choose between models, score them on held-out rows, and act on them."""

from posterity.evaluation.components import compare_components

__all__ = ["compare_components"]
