"""Use every core, get the same bits on any number of them, and stop when asked.

A threaded BLAS sums in an order that depends on the core count, and NUTS turns a last-bit
difference into different draws. So BLAS gets one thread, and work is cut into fixed pieces.

Ctrl-C reaches only the main thread. It tells its workers, which stop at their next `checkpoint`.
"""

import contextvars
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

# Only a worker has one. It is set when nobody waits for the work any more.
_abandoned = contextvars.ContextVar[threading.Event | None]("abandoned", default=None)
_deadline = contextvars.ContextVar[float]("deadline", default=math.inf)


class _Abandoned(BaseException):
    """Unwinds a worker, past any handler of ordinary errors."""


class OutOfTime(BaseException):
    """Unwinds the work inside a `time_limit`, in the same way."""


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Once they have passed, the next `checkpoint` in this thread or its workers raises."""
    token = _deadline.set(time.monotonic() + (math.inf if seconds is None else seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


class SharedSetting:
    """A change to the whole process, which the first thread in makes and the last one out undoes.

    If each thread put back what it found, the later one would put back the earlier one's change.
    """

    def __init__(self, change: Callable[[], AbstractContextManager[Any]]) -> None:
        self._change, self._undo = change, ExitStack()
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._undo.enter_context(self._change())
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _libraries() -> tuple[list[Any], list[Any]]:
    """Those with one thread count for the whole process, and those with one for each caller."""
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    shared: list[Any] = []
    own: list[Any] = []
    for library in ThreadpoolController().lib_controllers:
        kind = library.internal_api, getattr(library, "threading_layer", None)
        is_own = kind[0] in ("openmp", "mkl") or kind == ("openblas", "openmp")
        (own if is_own else shared).append(library)
    return shared, own


@contextmanager
def _one_thread(libraries: list[Any]) -> Iterator[None]:
    with ExitStack() as undo:
        for library in libraries:
            # For OpenBLAS, the public method obeys only the first thread that called it.
            set_count = getattr(library, "_real_set_num_threads", library.set_num_threads)
            undo.callback(set_count, library.num_threads)
            set_count(1)
        yield


_one_shared_thread = SharedSetting(lambda: _one_thread(_libraries()[0]))


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    with _one_shared_thread, _one_thread(_libraries()[1]):
        yield


_pytensor_lock = threading.RLock()


@contextmanager
def sole_use_of_pytensor() -> Iterator[None]:
    """Compiling changes PyTensor's global mode for a while, and another thread would take it up."""
    with _pytensor_lock:
        yield


def checkpoint() -> None:
    """In a worker whose result is no longer wanted, stop. Long loops call it at each turn."""
    if (abandoned := _abandoned.get()) is not None and abandoned.is_set():
        raise _Abandoned
    if time.monotonic() > _deadline.get():
        raise OutOfTime


class _Blocks(list[slice]):
    def __iter__(self) -> Iterator[slice]:
        for block in super().__iter__():
            checkpoint()
            yield block


def blocks(count: int, size: int) -> list[slice]:
    """Slices that cover `count` items. A loop over them passes a checkpoint before each."""
    size = max(size, 1)
    return _Blocks(slice(start, min(start + size, count)) for start in range(0, count, size))


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` over threads, in order. After Ctrl-C or an error, each stops at its next checkpoint."""

    def work(item: T) -> R:
        checkpoint()
        return function(item)

    items = list(items)
    if len(items) < 2 or cores() < 2 or _abandoned.get() is not None:
        yield from map(work, items)
        return
    context, abandoned = contextvars.copy_context(), threading.Event()  # with NumPy's error state
    context.run(_abandoned.set, abandoned)
    pool = ThreadPoolExecutor(cores())
    try:
        yield from pool.map(lambda item: context.copy().run(work, item), items)
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
