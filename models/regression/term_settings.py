"""A user's settings for the Gaussian terms, such as `group_sd`: their checks and their keys.

Each setting is one value for all its terms, or a dict by term. Once resolved it is a dict, or None.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from posterity.core.errors import InputError, suggestion
from posterity.core.layout import Label
from posterity.core.spec import number
from posterity.priors import LKJ
from posterity.priors.base import ScalarPrior
from posterity.priors.settings import positive_setting

if TYPE_CHECKING:
    from posterity.models.regression.gaussian_term import Default

type Sd = ScalarPrior | float
type OneOrEach[T] = T | Mapping[str, T] | None

FIELDS = {
    "group_sd": "group term such as (1 | g)",
    "group_corr": "correlated term such as (x | g)",
    "smooth_sd": "smooth such as s(x)",
    "process_sd": "ar1(), rw() or bym2()",
    "process_corr": "ar1()",
    "spatial_share": "bym2()",
    "kernel": "gp()",
    "inducing": "gp()",
    "neighbours": "bym2()",
    "group_cov": "group term such as (1 | g)",
}
"""The settings that are a regression's own fields, with the terms that take them."""
_RELATIONS = "neighbours", "group_cov"
_WITHOUT_DEFAULTS = *_RELATIONS, "inducing"


def as_fields(settings: Mapping[str, Any]) -> dict[str, Any]:
    others = {name: own for name, own in settings.items() if name not in FIELDS}
    return {name: settings.get(name) for name in FIELDS} | {"term_priors": others or None}


def declared_levels(settings: Mapping[str, Any]) -> dict[str, tuple[Label, ...]]:
    """For `Inputs.levels`."""
    each = (pair for name in _RELATIONS for pair in (settings[name] or {}).items())
    return {column: relation.levels for column, relation in each}


def _relations(name: str, setting: object) -> dict[str, object]:
    from posterity.models.regression.relations import Covariances, Neighbours

    kind = Neighbours if name == "neighbours" else Covariances
    if not isinstance(setting, dict) or not all(isinstance(key, str) for key in setting):
        raise InputError(f"{name} is a dict by the formula's column, as in {name}={{'g': table}}.")
    return {key: own if isinstance(own, kind) else kind.of(own) for key, own in setting.items()}


def checked(name: str, setting: object) -> Any:
    if name in _RELATIONS and setting is not None:
        return _relations(name, setting)
    if isinstance(setting, Mapping):
        return {key: _checked(name, value) for key, value in setting.items()}
    return None if setting is None else _checked(name, setting)


def _checked(name: str, value: object) -> object:
    if name in ("kernel", "inducing"):
        return _of_process(name, value)
    if name == "group_corr":
        if not isinstance(value, LKJ):
            raise InputError(
                f"{name} must be priors.LKJ(eta), not {value!r:.80}. For no correlation, write "
                "(1 + x || g)."
            )
        return value
    if name == "process_corr" and isinstance(value, LKJ):
        return value
    if name == "process_corr" and isinstance(value, int | float) and not -1 < value < 1:
        raise InputError(f"process_corr must lie strictly between −1 and 1, not {value}.")
    if name.endswith("_sd"):
        value = positive_setting(name, value)
    if not isinstance(value, ScalarPrior):
        return number(f"{name}, unless it is a prior such as priors.Beta(2, 2),", value)
    if not value.proper:
        raise InputError(
            f"{name} needs a proper prior or a number, since a flat one can leave no posterior. "
            "Use priors.HalfCauchy(1), or method 'ml' for an estimate without priors."
        )
    return value


def _of_process(name: str, value: object) -> object:
    from posterity.kernels.base import Kernel
    from posterity.models.regression.inducing import Inducing

    if name == "inducing" and not isinstance(value, Inducing):
        raise InputError("The fit chooses the inducing points. Leave out inducing=.")
    if name == "kernel" and not isinstance(value, Kernel):
        raise InputError(f"kernel must be one such as kernels.RBF(), not {value!r:.80}.")
    if isinstance(value, Kernel):
        each = (getattr(leaf, own) for leaf in value.leaves for own in leaf.settings)
        priors = (prior for own in each for prior in (own if isinstance(own, tuple) else [own]))
        if any(isinstance(prior, ScalarPrior) and not prior.proper for prior in priors):
            raise InputError(
                "The kernel of gp() needs proper priors or numbers, since a flat one can leave no "
                "posterior. Use method 'ml' for an estimate without priors."
            )
    return value


def filled(settings: Mapping[str, Any], defaults: Iterable["Default"]) -> dict[str, Any]:
    """With a value for each default."""
    wanted: dict[str, list[Default]] = {
        name: [] for name in settings if name not in _WITHOUT_DEFAULTS
    }
    for default in defaults:
        wanted.setdefault(default.setting, []).append(default)
    for name in (name for name, own in wanted.items() if not own and name not in FIELDS):
        known = [each for each, own in wanted.items() if own and each not in FIELDS]
        raise InputError(
            f"term_priors has {name!r}, which no term of the formula takes. Its keys can be: "
            f"{', '.join(map(repr, known)) or 'none'}.{suggestion(str(name), known)}"
        )
    found = {name: _filled(name, settings.get(name), own) for name, own in wanted.items()}
    return {**settings, **found}


def _filled(name: str, setting: Any, wanted: Sequence["Default"]) -> dict[str, Any] | None:
    if not wanted:
        if setting is not None:
            raise InputError(
                f"{name}= was given, but the formula has no {FIELDS[name]}. Leave it out."
            )
        return None
    known = list(dict.fromkeys(key for each in wanted for key in reversed(each.keys)))
    for key in setting if isinstance(setting, Mapping) else ():
        if _bare(key) not in map(_bare, known):
            raise InputError(
                f"{name} has an entry for {key!r}, which the formula does not have. Its keys can "
                f"be: {', '.join(map(repr, known))}.{suggestion(str(key), known)}"
            )
    return {
        each.keys[0]: each.prior
        if (own := given(setting, each.keys)) is None or each.completes
        else own
        for each in wanted
    }


def given(setting: Any, keys: Sequence[str]) -> Any:
    """The setting's value under the first of these keys that it has, or None."""
    if not isinstance(setting, Mapping):
        return setting
    by_key = {_bare(key): value for key, value in setting.items()}
    return next((by_key[key] for key in map(_bare, keys) if key in by_key), None)


def has_key(setting: Any, key: str) -> bool:
    return isinstance(setting, Mapping) and _bare(key) in map(_bare, setting)


def _bare(key: object) -> str:
    return str(key).replace(" ", "").replace("`", "")
