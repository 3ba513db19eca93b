"""The `with pm.Model():` blocks that are open around a call. Asking does not import PyMC."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def _open_models() -> list[Any]:
    manager = getattr(sys.modules.get("pymc.model.core"), "MODEL_MANAGER", None)
    return manager.active_contexts if manager else []


def enclosing_model() -> Any:
    """The model of the innermost block, or None."""
    return next(reversed(_open_models()), None)


def is_pymc_model(value: object) -> bool:
    core = sys.modules.get("pymc.model.core")
    return core is not None and isinstance(value, getattr(core, "BaseModel", core.Model))


@contextmanager
def outside_any_model() -> Iterator[None]:
    """Hide this thread's open blocks. PyMC adds a model that is built inside one to it."""
    stack = _open_models()
    hidden = stack.copy()
    stack.clear()
    try:
        yield
    finally:
        stack[:] = hidden
