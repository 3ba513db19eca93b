"""Screen a formula's text, and hide its names and strings from the parsers.

Python's parser would reject a column called `yield`, split `Sepal.Length`, and rewrite `µg`.
"""

import re

from posterity.core.errors import InputError, suggestion
from posterity.tables import limits
from posterity.tables.bases.contrasts import SPELLINGS
from posterity.tables.bases.transforms import TRANSFORMS
from posterity.tables.reading.source import quoted

_FUNCTIONS = ("I", "C", "offset", *(name for name in TRANSFORMS if "." not in name))
_CALLABLE = {*_FUNCTIONS, *TRANSFORMS, *SPELLINGS}
_CONSTANTS = ("True", "False", "np.pi")
CONTRASTS_CURE = (
    "The contrasts are C(x), which compares each level with the first; C(x, baseline='b'), with "
    "the level b; C(x, Sum), with the mean over the levels; and C(x, Poly), for trends. "
    "levels=['a', 'b'] sets their order, and 0 + C(x) gives each its own coefficient."
)
# What users of R, patsy and Bambi type.
_CURES = {
    **dict.fromkeys(
        ("factor", "as.factor", "ordered"),
        "For categories, write C(x), or C(x, levels=['a', 'b']) to set their order.",
    ),
    "c": "For categories, write C(x). A list is written [1, 2].",
    **dict.fromkeys(("as.numeric", "as.integer"), "Write the column's name alone."),
    **dict.fromkeys(("Helmert", "Diff", "contr.helmert", "contr.diff"), CONTRASTS_CURE),
    "cr": "For a natural spline, write ns(x, df=5), or s(x) to infer its smoothness.",
    **dict.fromkeys(("te", "ti", "t2"), "Smooth each input by itself, as in s(x) + s(z)."),
    "Surv": 'Write the time alone, and name the events in families.Weibull(event="status").',
    "cbind": 'Write the successes alone, and name the trials in families.Binomial(trials="n").',
    "relevel": "To choose the baseline, write C(x, baseline='b').",
    "ln": "The natural logarithm is log(x).",
    "Q": "Put a column name with spaces or signs in backticks.",
}

_LETTER = r"(?:\w|[^\x00-\x7f\s])"
_TOKEN = re.compile(
    rf"""(?P<text>'[^']*'|"[^"]*")
    |`(?P<quoted>[^`]+)`
    |%in%
    |(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?!{_LETTER}|\.)
    |(?P<word>{_LETTER}(?:{_LETTER}|\.)*)(?:\s*(?P<after>\(|=(?!=)))?""",
    re.VERBOSE,
)
_STAND_IN = re.compile(r"\b_[ct][0-9]+_\b")


class Masked:
    """`code` is the text with a stand-in for each column and each string."""

    def __init__(self, text: str) -> None:
        if len(text) > limits.FORMULA_LENGTH:
            raise InputError(
                f"The formula has {len(text):,} characters, and the limit is "
                f"{limits.FORMULA_LENGTH:,}. Write `y ~ .` to use every other column."
            )
        self.columns: dict[str, str] = {}
        self.texts: dict[str, str] = {}
        self._stand_ins: dict[tuple[str, str], str] = {}
        self.code = " ".join(_TOKEN.sub(self._mask, text).split())
        if stray := re.search(r"[^\w\s~+\-*/:^%()\[\]{}.,<>=!&|]", self.code):
            raise InputError(
                f"A formula cannot hold a stray {stray[0]!r}. Close every quote, and put a "
                "column name that has such signs in backticks."
            )
        depth = 0
        for bracket in re.findall(r"[][(){}]", self.code):
            depth += 1 if bracket in "([{" else -1
            if depth > limits.BRACKET_DEPTH:
                raise InputError(
                    f"The formula nests brackets deeper than the limit of {limits.BRACKET_DEPTH}. "
                    "Compute that part as a column of the table."
                )

    def restore(self, code: str) -> str:
        """Put the names and strings back into a piece of `code`."""

        def spelled(match: re.Match[str]) -> str:
            if match[0] in self.columns:
                name = self.columns[match[0]]
                return f"`{name}`" if name in _CONSTANTS else quoted(name)
            text = self.texts.get(match[0], match[0])
            return f'"{text}"' if "'" in text else f"'{text}'"

        return _STAND_IN.sub(spelled, code)

    def _mask(self, match: re.Match[str]) -> str:
        word = match["word"]
        if match["after"] == "(" and word in _CURES:
            raise InputError(f"A formula may not call {word!r}. {_CURES[word]}")
        if match["after"] == "(" and word not in _CALLABLE:
            raise InputError(
                f"A formula may not call {word!r}.{suggestion(word, _FUNCTIONS)} The allowed "
                f"functions are {', '.join(_FUNCTIONS)}. A column name with brackets or spaces "
                "goes in backticks."
            )
        if match["after"]:
            return word + match["after"]
        if match["text"]:
            return self._stand_in("t", match["text"][1:-1], self.texts)
        if match["quoted"] or (word and word not in _CONSTANTS):
            return self._stand_in("c", match["quoted"] or word, self.columns)
        return match[0]

    def _stand_in(self, kind: str, value: str, table: dict[str, str]) -> str:
        stand_in = self._stand_ins.setdefault((kind, value), f"_{kind}{len(table)}_")
        table[stand_in] = value
        return f" {stand_in} "
