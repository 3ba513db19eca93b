"""What a fit says about a question: means, contrasts, slopes, hypotheses and R²."""

from posterity.effects.explained import r_squared
from posterity.effects.hypotheses import hypothesis
from posterity.effects.marginal_effects import contrasts, means, slopes

__all__ = ["contrasts", "hypothesis", "means", "r_squared", "slopes"]
