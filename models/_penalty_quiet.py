"""Silence scikit-learn's convergence warnings, which our own checks replace."""

import threading
import warnings
from contextlib import ExitStack


class _Quiet:
    """Warning filters belong to the process, so threads share one change to them."""

    def __init__(self) -> None:
        self._lock, self._inside, self._stack = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        from sklearn.exceptions import ConvergenceWarning

        with self._lock:
            if not self._inside:
                self._stack.enter_context(
                    warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
                )
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._stack.close()


quiet = _Quiet()
