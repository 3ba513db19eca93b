"""The kinds of correlated noise, by the names that `correlation=` calls them."""

from posterity.core.errors import InputError
from posterity.core.layout import SeriesCall
from posterity.models.regression.noise.ar1 import AR1Noise
from posterity.models.regression.noise.correlation import Correlation
from posterity.models.regression.noise.unstructured import UnstructuredNoise

_KINDS: dict[str, type[Correlation]] = {"ar1": AR1Noise, "unstructured": UnstructuredNoise}


def kind_of(text: object) -> type[Correlation]:
    if not isinstance(text, str) or _name(text) not in _KINDS:
        raise InputError(
            'correlation must be "ar1(t)", "ar1(t | g)" or "unstructured(visit | id)", with your '
            f"own columns, not {text!r:.80}. For equal correlations, add (1 | g) to the formula."
        )
    return _KINDS[_name(text)]


def series_call(text: str) -> SeriesCall:
    return SeriesCall(text, _name(text), kind_of(text).learn)


def _name(text: str) -> str:
    return text.partition("(")[0].strip()
