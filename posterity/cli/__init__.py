"""The `posterity` command. It exits 0, 1 for a failed check, and 2 for bad input."""

import sys
import warnings

from posterity.cli.commands import app
from posterity.core.errors import FitWarning, InputError


def main() -> None:
    warnings.formatwarning = lambda message, *_: f"Warning: {message}\n"  # type: ignore[assignment]
    warnings.simplefilter("ignore", FitWarning)  # the output and the exit status say it
    try:
        app(prog_name="posterity")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
