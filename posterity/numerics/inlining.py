"""Mark the helpers of compiled functions without importing numba, which takes a while."""

from collections.abc import Callable
from typing import Any

waiting: list[tuple[Callable[..., Any], str]] = []
"""Those that `jit` has not yet shown to numba, each with numba's `inline` setting."""


def inlined[F: Callable[..., Any]](function: F) -> F:
    """It stays a plain function, and is inlined wherever compiled code calls it."""
    waiting.append((function, "always"))
    return function


def jitable[F: Callable[..., Any]](function: F) -> F:
    """It stays a plain function, and compiled code may call it."""
    waiting.append((function, "never"))
    return function


def use_widest_vectors() -> None:
    """Lets the compiled caller use AVX-512, of which LLVM otherwise fills only half."""
