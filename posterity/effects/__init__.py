"""What a fit says about a question: means, contrasts, slopes, hypotheses and R²."""

from posterity.effects.explained import r_squared
from posterity.effects.hypotheses import hypothesis
from posterity.effects.marginal_effects import contrasts, means, slopes
from posterity.effects.survival_curves import survival

__all__ = ["contrasts", "hypothesis", "means", "r_squared", "slopes", "survival"]
