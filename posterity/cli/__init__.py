"""The `posterity` command. Its exit status is 1 for a failed check, and for nothing else."""

import atexit
import gc
import io
import sys
import traceback
import warnings
from typing import Any

from posterity.cli.process import CtrlC, discard, is_closed_pipe, tell
from posterity.core.errors import FitWarning, InputError

_BAD_INPUT, _CRASH, _INTERRUPTED = 2, 3, 130


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from posterity.cli.commands import app

    return app


def main() -> None:
    atexit.register(gc.freeze)  # collecting the libraries at exit takes a tenth of a short run
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal knows its own encoding. A file must read the same on any machine.
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    with warnings.catch_warnings(), CtrlC() as ctrl_c:
        warnings.showwarning = _show_warning
        warnings.simplefilter("ignore", FitWarning)  # the output and the exit status say it
        try:
            status = _run()
        except BaseException as error:  # noqa: BLE001  (a panic in Rust is no Exception)
            status = _INTERRUPTED if ctrl_c.pressed else _report(error)
    sys.exit(status)


def _run() -> int:
    # Imported here, so that a broken installation is a crash like any other.
    import typer

    from posterity.cli.commands import app

    try:
        # On Windows, typer would take the ~ and * of a formula for a path's.
        app(prog_name="posterity", windows_expand_args=False)
    except (SystemExit, OSError) as stop:
        cause = stop.__context__
        if {"--help", "--version"} & {*sys.argv} and any(map(is_closed_pipe, (stop, cause))):
            discard(sys.stdout)
            return 0
        if isinstance(stop, SystemExit) and (
            isinstance(cause, typer.Exit) or stop.code in (0, _BAD_INPUT)
        ):
            return int(stop.code or 0)
        raise  # typer and rich exit with 1 after an EOFError, an Abort or a broken pipe
    return 0


def _report(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return _INTERRUPTED
    if isinstance(error, InputError):
        tell(f"Error: {error}")
        return _BAD_INPUT
    trace = "".join(traceback.format_exception(error))
    tell(f"{trace}Error: posterity crashed. This is not a failed check.")
    return _CRASH


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    tell(f"Warning: {message}")
