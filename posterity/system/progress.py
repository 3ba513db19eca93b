"""One line of progress on stderr, for a terminal or a notebook."""

import sys
import time
from collections.abc import Generator, Iterable, Iterator
from typing import Self

from posterity.numerics.threads import checkpoint

_QUIET_SECONDS = 0.5
_REFRESH_SECONDS = 0.1
_WIDTH = 60


class Progress:
    """Shows nothing for quick work, and leaves nothing behind. Each update is a checkpoint."""

    def __init__(self, label: str, total: int | None = None) -> None:
        self._label, self._total = label, total
        self._watched = bool(sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
        self._next = time.monotonic() + _QUIET_SECONDS
        self._shown = False

    def __enter__(self) -> Self:
        if self._total is None:
            self._write(f"{self._label}…")
        return self

    def __exit__(self, *_: object) -> None:
        if self._shown:
            self._write("")

    def update(self, done: int) -> None:
        checkpoint()
        if self._total and time.monotonic() >= self._next:
            self._next = time.monotonic() + _REFRESH_SECONDS
            filled = "█" * (20 * done // self._total)
            self._write(f"{self._label} {filled:·<20} {done / self._total:.0%}")

    def _write(self, text: str) -> None:
        if self._watched:
            self._shown = True
            sys.stderr.write(f"\r{text:{_WIDTH}}\r")
            sys.stderr.flush()


def tracked[T](label: str, items: Iterable[T], total: int) -> Iterator[T]:
    try:
        with Progress(label, total) as progress:
            for done, item in enumerate(items, 1):
                yield item
                progress.update(done)
    finally:
        if isinstance(items, Generator):  # a traceback would keep it, and its workers, alive
            items.close()
