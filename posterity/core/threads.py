"""Use every core, and get the same bits on any number of them.

A threaded BLAS sums in an order that depends on the core count, and NUTS turns a last-bit
difference into different draws. So BLAS gets one thread, and work is cut into fixed pieces.
"""

import contextvars
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

_in_worker = contextvars.ContextVar("in_worker", default=False)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    with _blas().limit(limits=1):
        yield


def blocks(count: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` over threads, in order. Ctrl-C drops the items that have not started."""
    items = list(items)
    if len(items) < 2 or cores() < 2 or _in_worker.get():
        yield from map(function, items)
        return
    context = contextvars.copy_context()  # carries NumPy's error state
    context.run(_in_worker.set, True)
    with ThreadPoolExecutor(cores()) as pool:
        yield from pool.map(lambda item: context.copy().run(function, item), items)
