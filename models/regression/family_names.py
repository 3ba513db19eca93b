"""What to say to the name of a family from R or Bambi: ours for it, or that there is none."""

import re
from collections.abc import Collection

from posterity.core.errors import TYPO, InputError, suggestion

# The first pattern that starts the name, in lower case and letters and digits alone.
_CURES = {
    "(zero)?trunc": "Only counts are truncated, at 0: see the names that start with 'truncated-'.",
    "hurdle": "The names that start with 'hurdle-' are the families that take one.",
    "(zero)?oneinflated|ord(ered)?beta": "Use families.Beta(hurdle=True, ones=True).",
    "(zeroinflated|zi)(beta$|gamma|lognormal)|tweedie": "Amounts with zeros take a 'hurdle-' name.",
    "(zeroinflated|zi)(?!p|n)": "Only the Poisson and negative binomial take extra zeros.",
    "zip$": "Use 'zero-inflated-poisson'.",
    "zinb$|zeroinflatedneg": "Use 'zero-inflated-negative-binomial'.",
    "nbinom1|nb1": 'Use families.NegativeBinomial(variance="linear").',
    "nbinom|negbin|nb2?$": "Did you mean 'negative-binomial'?",
    "quasipoisson": "For counts that vary more than a Poisson's, use 'negative-binomial'.",
    "quasibinomial|betabinomial": "Use 'beta-binomial', which varies more than a binomial.",
    "normal$": "Use 'gaussian'.",
    "t$|tfamily|scat$": "Use 'student-t'.",
    "logistic$|logit$|probit$": "Use 'bernoulli', whose link is a setting.",
    "cumulative|ocat$|ordered": "Use 'ordinal'.",
    "multinom|softmax": "Use 'categorical'.",
    "exponential$": "Use families.Weibull(shape=1).",
    "geometric$": "Use families.NegativeBinomial(shape=1).",
    "cox": "Use 'cox'.",
}


def unknown_family(name: object, known: Collection[str]) -> InputError:
    letters = re.sub("[^a-z0-9]", "", str(name).lower())
    cures = (f" {cure}" for pattern, cure in _CURES.items() if re.match(pattern, letters))
    hint = next(cures, "") or suggestion(str(name), known, TYPO)
    listed = ", ".join(map(repr, known))
    return InputError(f"family must be one of {listed}, not {name!r}.{hint}")
