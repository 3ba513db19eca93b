"""The `posterity` command. It exits 0, 1 for a failed check, and 2 for bad input."""

import atexit
import gc
import io
import sys
import warnings

from posterity.cli.commands import app
from posterity.core.errors import FitWarning, InputError


def main() -> None:
    atexit.register(gc.freeze)  # collecting the libraries at exit takes a tenth of a short run
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.simplefilter("ignore", FitWarning)  # the output and the exit status say it
        try:
            app(prog_name="posterity")
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(2)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"Warning: {message}", file=sys.stderr)
