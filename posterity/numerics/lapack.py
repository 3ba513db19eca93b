"""In-place LAPACK calls that release Python's lock, so that threads can factor side by side.

Matrices are C-ordered float64. Of square ones, only the lower triangle is read.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from posterity.numerics.arrays import Array


@cache
def _routine(library: str, name: str) -> Any:
    """From the table of function pointers that SciPy publishes for compiled callers."""
    from scipy.linalg import cython_blas, cython_lapack

    capsule = {"blas": cython_blas, "lapack": cython_lapack}[library].__pyx_capi__[name]
    api = ctypes.pythonapi
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return ctypes.CFUNCTYPE(None)(pointer(("PyCapsule_GetPointer", api))(capsule, label(capsule)))


def address(name: str) -> int:
    """Of a LAPACK routine, for compiled code."""
    return int(ctypes.cast(_routine("lapack", name), ctypes.c_void_p).value or 0)


def _int(value: int) -> Any:
    return ctypes.byref(ctypes.c_int(value))


def _memory(array: Array) -> Any:
    assert array.flags.c_contiguous
    assert array.dtype == np.float64
    return ctypes.c_void_p(array.ctypes.data)


def _in_place(name: str, matrix: Array, triangle: bytes = b"U") -> None:
    # Fortran sees the transpose, so our lower triangle is its upper one.
    info, size = ctypes.c_int(), _int(len(matrix))
    _routine("lapack", name)(triangle, size, _memory(matrix), size, ctypes.byref(info))
    if info.value:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")


def cholesky_in_place(matrix: Array) -> None:
    _in_place("dpotrf", matrix)


def upper_cholesky_in_place(matrix: Array) -> None:
    """From the upper triangle to Lᵀ. OpenBLAS is a quarter faster this way round."""
    _in_place("dpotrf", matrix, b"L")


def invert_in_place(root: Array) -> None:
    """From L to the lower triangle of (LLᵀ)⁻¹."""
    _in_place("dpotri", root)


def root_of_columns(columns: Array) -> Array:
    """R of the QR factorisation of columnsᵀ, which it overwrites."""
    width, count = columns.shape
    size = min(8 if width < 64 else 32, width, count)
    reflectors, work = np.empty((2, width, size))
    _routine("lapack", "dgeqrt")(
        *(_int(count), _int(width), _int(size), _memory(columns), _int(count)),
        *(_memory(reflectors), _int(size), _memory(work), _int(0)),
    )
    return np.triu(columns.T[:width])


def solve_lower(root: Array, right: Array, transposed: bool = False) -> Array:
    """L⁻¹·right, or L⁻ᵀ·right."""
    out, size = np.array(right, dtype=float, order="C"), _int(len(root))
    if out.ndim == 1 and out.size:
        turn = b"N" if transposed else b"T"
        _routine("blas", "dtrsv")(
            b"U", turn, b"N", size, _memory(root), size, _memory(out), _int(1)
        )
    elif out.size:
        width, one = _int(out.shape[1]), ctypes.byref(ctypes.c_double(1))
        sides = b"R", b"U", b"T" if transposed else b"N", b"N"
        _routine("blas", "dtrsm")(
            *sides, width, size, one, _memory(root), size, _memory(out), width
        )
    return out
