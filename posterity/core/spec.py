"""Models, priors and kernels as plain data: checked settings, a readable repr, and JSON."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

from posterity.core.errors import InputError, suggestion

_TAGGED: dict[str, type["Spec"]] = {}
_TAGS: dict[type["Spec"], str] = {}
_UNTAGGED: dict[str, type["Spec"]] = {}
"""A user's own subclass is saved under its name, unless that is a tag."""


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


class Spec:
    """A frozen dataclass of settings. One that is saved has a tag, which files hold for ever."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls, tag: str | None = None) -> None:
        if tag is None:
            _UNTAGGED[cls.__name__] = cls
            return
        # Running a notebook's cell again defines the same class anew.
        if tag in _TAGGED and _full_name(_TAGGED[tag]) != _full_name(cls):
            raise TypeError(
                f"The tag {tag!r} already belongs to {_full_name(_TAGGED[tag])}. Choose another."
            )
        _TAGGED[tag], _TAGS[cls] = cls, tag

    def __str__(self) -> str:
        """The call that makes this object, with defaults left out and numbers shortened."""
        shown = []
        positional = True
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value == field.default:
                positional = False
            elif positional and not field.kw_only:
                shown.append(_shorten(value))
            else:
                shown.append(f"{field.name}={_shorten(value)}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def _store(self, **values: object) -> None:
        """Replace fields by their checked form, from `__post_init__`."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _numbers(self, *names: str, positive: bool = False) -> None:
        for name in names:
            label = f"{type(self).__name__}'s {name}"
            self._store(**{name: number(label, getattr(self, name), positive=positive)})


@dataclass(frozen=True)
class Tuned(Spec, tag="Tuned"):
    """A positive setting that the fit chooses, by maximising the "evidence" or the "elbo"."""

    criterion: str
    value: float | None = None

    def __str__(self) -> str:
        chosen = "chosen" if self.value is None else f"{self.value:.4g}, chosen"
        return f"{chosen} to maximise the {self.criterion}"


def number(label: str, value: object, *, positive: bool = False) -> float:
    """Return `value` as a finite float, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{label} must be a finite number, not {value!r}.")
    if positive and not float(value) > 0:
        raise InputError(f"{label} must be above 0, not {value!r}.")
    return float(value)


def probability(label: str, value: object) -> float:
    if not 0 < (found := number(label, value)) < 1:
        raise InputError(f"{label} must be between 0 and 1, such as 0.95, not {value!r}.")
    return found


def whole_number(label: str, value: object, least: int = 1, most: float = math.inf) -> int:
    """Return `value` as an int within the bounds, or refuse it."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and least <= (result := int(value)) <= most):  # type: ignore[call-overload]
        bounds = f"of at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
        raise InputError(f"{label} must be a whole number {bounds}, not {value!r}.")
    return int(result)


def list_of[T](label: str, values: Iterable[T], most: int = 100_000) -> list[T]:
    """Refuse a range or a generator that is too long, before it fills the memory."""
    if len(found := list(itertools.islice(values, most + 1))) > most:
        raise InputError(f"{label} are over {most:,}, which is the limit. Give fewer.")
    return found


def one_of(label: str, value: object, *choices: str) -> None:
    """Refuse a `value` that is none of the choices."""
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        hint = suggestion(str(value), choices)
        raise InputError(f"{label} must be one of {listed}, not {value!r}.{hint}")


def tag_of(kind: type[Spec]) -> str:
    if kind not in _TAGS and kind.__name__ in _TAGGED:
        raise InputError(
            f"{_full_name(kind)} would be loaded as {_full_name(_TAGGED[kind.__name__])}. Give it "
            f'a tag of its own: class {kind.__name__}(..., tag="My{kind.__name__}").'
        )
    return _TAGS.get(kind, kind.__name__)


def encode(value: Any) -> Any:
    """Turn a Spec, or containers of them, into what `json.dumps` takes."""
    if isinstance(value, Spec):
        fields = {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"type": tag_of(type(value)), "fields": fields}
    if isinstance(value, Mapping):
        return {"type": "dict", "fields": {key: encode(item) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    return value


def decode(value: Any) -> Any:
    """Undo `encode`. Only Spec classes are ever called, and each checks its own settings."""
    if isinstance(value, list):
        return tuple(decode(item) for item in value)
    if not isinstance(value, dict):
        return value
    fields = {key: decode(item) for key, item in value["fields"].items()}
    if value["type"] == "dict":
        return fields
    if (kind := _TAGGED.get(value["type"], _UNTAGGED.get(value["type"]))) is None:
        raise InputError(
            f"The fit uses {value['type']!r}, which this release of posterity does not have. "
            "Upgrade posterity, or import the module that defines it."
        )
    return kind(**fields)


def _shorten(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e4 else f"{value:.6g}"
    if isinstance(value, tuple):
        return "[" + ", ".join(map(_shorten, value[:6])) + (", …]" if len(value) > 6 else "]")
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_shorten(item)}" for key, item in value.items()) + "}"
    return str(value) if isinstance(value, Spec) else repr(value)
