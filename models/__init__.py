"""What is believed. Every file here without a leading underscore defines models."""

import importlib as _importlib
import pkgutil as _pkgutil
from typing import Any as _Any

_MODELS: dict[str, _Any] = {}
for _found in _pkgutil.iter_modules(__path__):
    if not _found.name.startswith("_"):
        _module = _importlib.import_module(f"{__name__}.{_found.name}")
        _MODELS |= {name: getattr(_module, name) for name in _module.__all__}

__all__ = sorted(_MODELS)  # noqa: PLE0605


def __getattr__(name: str) -> _Any:
    if name not in _MODELS:
        raise AttributeError(f"posterity.models has no {name!r}. It has: {', '.join(__all__)}.")
    return _MODELS[name]


def __dir__() -> list[str]:
    return list(__all__)
