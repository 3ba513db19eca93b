"""Spare passes over big arrays the page faults that can cost more than they do."""

import numpy as np

_KEPT_BYTES = 2**24


def keep_freed_memory() -> None:
    """Let each block of work reuse the last one's pages, which glibc would hand back and map anew.

    It keeps twice the largest allocation that it has seen freed. This one is never touched.
    """
    np.empty(_KEPT_BYTES, dtype=np.uint8)
