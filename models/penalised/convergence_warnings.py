"""Silence scikit-learn's convergence warnings, which our own checks replace."""

import warnings
from contextlib import AbstractContextManager

from posterity.numerics.threads import SharedSetting


def _ignore_convergence() -> AbstractContextManager[None]:
    from sklearn.exceptions import ConvergenceWarning

    return warnings.catch_warnings(action="ignore", category=ConvergenceWarning)


quiet = SharedSetting(_ignore_convergence)
