"""Compile with numba, and call compiled code by its address."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys
from numba.core.sigutils import normalize_signature
from numba.extending import intrinsic, lower_builtin, register_jitable, type_callable

from posterity.numerics import inlining

# Reordering sums lets loops vectorise. Infinities and NaNs must still behave.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}

VECTOR, MATRIX = types.float64[::1], types.float64[:, ::1]
POINTER = types.CPointer(types.float64)


class _QuickCache(FunctionCache):
    """numba imports all of its compiler before it reads its cache. Cached code needs none of it."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        """numba watches only the function's own file, and would keep its helpers' old code."""
        files = sorted(_files_called(self._py_func, set()))
        return super()._index_key(sig, codegen), tuple(Path(f).stat().st_mtime_ns for f in files)


def _files_called(function: Any, seen: set[Any]) -> set[str]:
    """Its own, and those of the functions that it names, alone or after their module."""
    seen.add(function)
    names, files = function.__code__.co_names, {function.__code__.co_filename}
    found = [function.__globals__.get(name) for name in names]
    found += [vars(each).get(name) for each in found if inspect.ismodule(each) for name in names]
    for each in (getattr(each, "py_func", each) for each in found):
        if (
            inspect.isfunction(each)
            and each not in seen
            and each.__module__.startswith("posterity.")
        ):
            files |= _files_called(each, seen)
    return files


def _with_cache(compilable: Any, function: Callable[..., Any]) -> Any:
    while inlining.waiting:
        helper, inline = inlining.waiting.pop()
        register_jitable(inline=inline, no_cfunc_wrapper=True, **_OPTIONS)(helper)
    # It scans every installed package for extensions. numba does so again if it has to compile.
    compilable._compilation_chain_init_hook = lambda: None
    with suppress(RuntimeError):  # numba found no folder that it may write to
        compilable._cache = _QuickCache(function)
    return compilable


def jit(function: Callable[..., Any]) -> Any:
    return _with_cache(
        numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function), function
    )


compiled_once = cache(jit)
"""For a function that is chosen while running."""


def jit_step(function: Callable[..., Any]) -> Any:
    """For a step of a hot loop that allocates nothing: inlined, and counting no references."""
    return _with_cache(numba.njit(forceinline=True, _nrt=False, **_OPTIONS)(function), function)


def c_function(signature: Any, function: Callable[..., Any]) -> Any:
    compiled = CFunc(function, normalize_signature(signature), {}, dict(_OPTIONS))
    _with_cache(compiled, function).compile()
    return compiled


def caller(signature: Any) -> Any:
    """For compiled code: `call(address, (a, b, …))` runs a `c_function` that returns a float."""

    @intrinsic
    def call(_context: Any, address: Any, arguments: Any) -> Any:
        def generate(_: Any, builder: Any, _signature: Any, given: Any) -> Any:
            values = [builder.extract_value(given[1], i) for i in range(len(signature.args))]
            function = ir.FunctionType(ir.DoubleType(), [value.type for value in values])
            return builder.call(builder.inttoptr(given[0], function.as_pointer()), values)

        return types.float64(types.int64, types.Tuple(signature.args)), generate

    return call


@intrinsic
def _pointer(_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return POINTER(address), generate


@jit
def vector_at(table: Any, row: int) -> Any:
    """The array that a row of `addresses` describes."""
    return numba.carray(_pointer(table[row, 0]), table[row, 1])


@jit
def borrowed(vector: Any) -> Any:
    """A view whose slices skip numba's atomic reference counts. It keeps nothing alive."""
    return numba.carray(_pointer(vector.ctypes.data), len(vector))


@jit
def matrix_at(table: Any, row: int) -> Any:
    return numba.carray(_pointer(table[row, 0]), (table[row, 1], table[row, 2]))


def addresses(arrays: list[Any]) -> list[tuple[int, ...]]:
    """(address, rows, columns) of each. The caller must keep them, C-ordered floats, alive."""
    return [(array.ctypes.data, *array.shape, 1)[:3] for array in arrays]


@type_callable(inlining.use_widest_vectors)
def _type_widest_vectors(_context: Any) -> Any:
    return lambda: types.none


@lower_builtin(inlining.use_widest_vectors)
def _lower_widest_vectors(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
    # llvmlite's own `add` knows only the attributes that have no value.
    builder.function.attributes.update({'"prefer-vector-width"="512"'})
    return context.get_dummy_value()
