"""Runs the code blocks of a page, and holds what they print to what the page shows.

A page's `python` blocks share one namespace, and its `sh` blocks the same folder. A `text` block
directly below either is its output, in which a line `…` stands for any lines. Its numbers may move
as sampled ones do, unless it opens with `text exact`, which holds them to their printed digits.

    .venv/bin/python tests/manual.py docs/fits.md   # pastes a fresh run's output into the page
"""

import contextlib
import io
import os
import re
import statistics
import subprocess
import sys
import tempfile
import textwrap
import types
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

from tolerances import PRINTED, UNROUNDED

import posterity as po
from posterity.core import spec
from posterity.models.regression import family

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# These install, test or benchmark. A test checks that their targets exist.
NOT_RUN = ("make ", "pip ", "python -m benchmarks", ".venv/bin/python -m benchmarks")
GAP = "…"
WIDTH = 100
EXACT = "text exact"

_FENCE = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_SEED = re.compile(r"\b(seed[= ]|random_state=)(\d+)")
_NUMBER = re.compile(
    r"(?<![\w.])(?<!\w\[)-?(?:\d{1,3}(?:,\d{3})+(?!\d|\.)|\d+)(?:\.\d+)?(?:e[-+]?\d+)?"
)


@dataclass
class Block:
    page: Path
    line: int  # of the opening fence
    language: str
    source: str
    span: tuple[int, int]  # of the source in the page
    output: "Block | None" = None

    def __str__(self):
        return f"{os.path.relpath(self.page, ROOT)}:{self.line}"

    @property
    def commands(self):
        lines = self.source.replace("\\\n", " ").splitlines() if self.language == "sh" else []
        return [line for line in lines if line.strip() and not line.startswith("#")]

    @property
    def is_exact(self):
        return self.output is not None and self.output.language == EXACT

    def with_other_seeds(self):
        source = _SEED.sub(lambda seed: f"{seed[1]}{int(seed[2]) + 100}", self.source)
        return replace(self, source=source, output=self.output and self.output.with_other_seeds())


def blocks(page):
    """Every block but the outputs, each of which hangs on the block that prints it."""
    text, found, end = page.read_text(encoding="utf-8"), [], 0
    for fence in _FENCE.finditer(text):
        line = text.count("\n", 0, fence.start()) + 1
        block = Block(page, line, fence[1], fence[2], fence.span(2))
        if block.language in ("text", EXACT) and found and not text[end : fence.start()].strip():
            found[-1].output = block
        else:
            assert block.language in ("python", "sh", "text"), f"{block} must be python, sh or text"
            found.append(block)
        end = fence.end()
    return found


@contextlib.contextmanager
def session():
    """A namespace and an empty working folder. Classes that the page defines end with it."""
    module = types.ModuleType("page")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    sys.modules[module.__name__] = module
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            mock.patch.dict(os.environ, PATH=path, COLUMNS=str(WIDTH)),
        ):
            yield vars(module)
    finally:
        del sys.modules[module.__name__]
        for registry in (family.FAMILIES, spec._TAGGED, spec._TAGS):
            for key, value in list(registry.items()):
                if (key if isinstance(key, type) else value).__module__ == module.__name__:
                    del registry[key]


def run(block, names):
    """The lines that the block prints, with its data warnings. Long sentences are wrapped."""
    try:
        printed = _run_python(block, names) if block.language == "python" else _run_shell(block)
    except Exception as error:
        error.add_note(f"In the block at {block}:\n{block.source}")
        raise
    lines = []
    for line in printed.splitlines():
        is_sentence = len(line) > WIDTH and "  " not in line.strip()
        lines += textwrap.wrap(line, WIDTH, break_on_hyphens=False) if is_sentence else [line]
    return [line.rstrip() for line in lines]


def _run_python(block, names):
    def show(message, category, *_):
        if issubclass(category, po.DataWarning):
            print(f"DataWarning: {message}")

    # The blank lines make a traceback's line numbers those of the page.
    code = compile("\n" * block.line + block.source, f"<{block.page.name}>", "exec")
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()) as printed:
        warnings.simplefilter("error", po.FitWarning)
        warnings.simplefilter("always", po.DataWarning)
        warnings.showwarning = show
        exec(code, names)
    return printed.getvalue()


def _run_shell(block):
    printed = ""
    for command in block.commands:
        if not command.startswith(NOT_RUN):
            done = subprocess.run(
                ["bash", "-o", "pipefail", "-c", command],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                check=False,
            )
            assert done.returncode == 0, f"{command}\nexits with {done.returncode}:\n{done.stdout}"
            printed += done.stdout
    return printed


def check(block, names):
    printed = run(block, names)
    if block.output:
        shown = block.output.source.splitlines()
        if block.is_exact:
            aligned = _align(shown, printed, _same_digits)
        else:
            aligned = _align(_steady(shown), _steady(printed), _near_numbers)
        assert aligned is not None, (
            f"{block.output} shows\n\n{block.output.source}\nbut the block prints\n\n"
            + "\n".join(printed)
        )


def _steady(lines):
    """The lines with 0 for each ESS and R-hat, which end a table's rows and vary widely."""
    found, count = [], 0
    for line in lines:
        words = line.split()
        if "ess_bulk" in words:
            count = len(words) - words.index("ess_bulk")
        elif 0 < count < len(words) and all(_NUMBER.fullmatch(word) for word in words[-count:]):
            words[-count:] = ["0"] * count
        elif len(words) != 1:  # a gap, or the name of the index, does not end the table
            count = 0
        found.append(" ".join(words))
    return found


def _same_words(shown, printed):
    return _NUMBER.sub("#", shown).split() == _NUMBER.sub("#", printed).split()


def _numbers(line):
    return [text.replace(",", "") for text in _NUMBER.findall(line)]


def _last_digit(text):
    digits, _, exponent = text.partition("e")
    return 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))


def _same_digits(shown, printed):
    """Another processor rounds differently, so the last of several digits may be off by one."""
    return _same_words(shown, printed) and all(
        abs(float(text) - float(other))
        <= _last_digit(text) * (len(text) > 1) + UNROUNDED * abs(float(text))
        for text, other in zip(_numbers(shown), _numbers(printed), strict=True)
    )


def _near_numbers(shown, printed):
    """An estimate near 0 varies as much as its neighbours, so the line's median sets a floor."""
    if not _same_words(shown, printed):
        return False
    texts = _numbers(shown)
    sizes = [abs(float(text)) for text in texts if float(text)] or [0]
    for text, other in zip(texts, _numbers(printed), strict=True):
        size = max(abs(float(text)), statistics.median_low(sizes))
        allowed = PRINTED * size + (1.5 * _last_digit(text) if "." in text else 0)
        if abs(float(text) - float(other)) > allowed:
            return False
    return True


def _align(shown, printed, same):
    """The printed lines that stand in the shown ones' places, or None if there are none."""
    if not shown:
        return None if printed else []
    if shown[0] == GAP:
        rests = (_align(shown[1:], printed[skip:], same) for skip in range(len(printed) + 1))
        return next(([GAP, *rest] for rest in rests if rest is not None), None)
    if not printed or not same(shown[0], printed[0]):
        return None
    rest = _align(shown[1:], printed[1:], same)
    return None if rest is None else [printed[0], *rest]


def refresh(page):
    """An output keeps its gaps if its words still fit. Otherwise it is pasted whole."""
    with session() as names:
        outputs = [(block.output, run(block, names)) for block in blocks(page)]
    text = page.read_text(encoding="utf-8")
    for output, printed in reversed(outputs):
        if output:
            lines = _align(output.source.splitlines(), printed, _same_words) or printed
            start, end = output.span
            text = text[:start] + "".join(f"{line}\n" for line in lines) + text[end:]
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        refresh(Path(name).resolve())
