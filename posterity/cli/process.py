"""Standard error and Ctrl-C, handled so that neither falsifies the exit status."""

import errno
import os
import signal
import sys
import threading
from contextlib import ExitStack
from typing import Any, Self, TextIO

_RETRY_SECONDS = 0.05


def is_closed_pipe(error: BaseException | None) -> bool:
    """Of a failed write. Windows calls it an invalid argument."""
    return isinstance(error, OSError) and error.errno in (errno.EPIPE, errno.EINVAL)


def discard(stream: TextIO) -> None:
    """After a failed write, since Python flushes once more as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def tell(message: str) -> None:
    """Write a line to stderr. If nobody can read it, the command goes on."""
    if sys.stderr is None:
        return
    try:
        print(message, file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


class CtrlC:
    """Remembers Ctrl-C, which DuckDB and some imports turn into errors of their own."""

    def __init__(self) -> None:
        self.pressed, self._undo, self._unraisable = False, ExitStack(), sys.unraisablehook

    def __enter__(self) -> Self:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            self._undo.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
            self._undo.callback(setattr, sys, "unraisablehook", self._unraisable)
            signal.signal(signal.SIGINT, self._press)
            sys.unraisablehook = self._press_again
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _press(self, *_: object) -> None:
        self.pressed = True
        raise KeyboardInterrupt

    def _press_again(self, lost: Any) -> None:
        """Python drops an exception in a finaliser or a C callback, and numba runs many of both."""
        if lost.exc_type is not KeyboardInterrupt:
            self._unraisable(lost)
            return
        # On Windows, os.kill would end the process outright.
        timer = threading.Timer(_RETRY_SECONDS, signal.raise_signal, [signal.SIGINT])
        self._undo.callback(timer.cancel)
        timer.start()
