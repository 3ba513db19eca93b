"""Screen a formula's text, and hide its names and strings from the parsers.

Python's parser would reject a column called `yield`, split `Sepal.Length`, and rewrite `µg`.
"""

import re
from collections.abc import Collection

from posterity.core.errors import TYPO, InputError, suggestion
from posterity.tables import limits
from posterity.tables.bases.contrasts import SPELLINGS
from posterity.tables.bases.transforms import TRANSFORMS
from posterity.tables.formulas.cures import CURES
from posterity.tables.reading.source import quoted

_FUNCTIONS = ("I", "C", "offset", *(name for name in TRANSFORMS if "." not in name))
_CALLABLE = {*_FUNCTIONS, *TRANSFORMS, *SPELLINGS}
_CONSTANTS = ("True", "False", "np.pi")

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
    """`code` is the text with a stand-in for each column and each string.

    `kinds` are the names of any Gaussian terms that it may call too.
    """

    def __init__(self, text: str, kinds: Collection[str] = ()) -> None:
        self._functions = *_FUNCTIONS, *kinds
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
        if match["after"] == "(" and word not in {*_CALLABLE, *self._functions}:
            if word in CURES:
                raise InputError(f"A formula may not call {word!r}. {CURES[word]}")
            near = suggestion(word.removeprefix("np."), self._functions, TYPO)
            raise InputError(
                f"A formula may not call {word!r}.{near} "
                f"The allowed functions are {', '.join(self._functions)}. Compute any other as a "
                "column of the table. A column name with brackets or spaces goes in backticks."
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
