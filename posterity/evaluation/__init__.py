"""Choose between models, score them on held-out rows, and act on them."""

from posterity.evaluation.averaging import average
from posterity.evaluation.calibration import calibrate
from posterity.evaluation.comparison import compare
from posterity.evaluation.component_counts import compare_components
from posterity.evaluation.cross_validation import evaluate
from posterity.evaluation.decisions import decide
from posterity.evaluation.predictive_checks import check_posterior, check_prior
from posterity.evaluation.splits import split

__all__ = [
    "average",
    "calibrate",
    "check_posterior",
    "check_prior",
    "compare",
    "compare_components",
    "decide",
    "evaluate",
    "split",
]
