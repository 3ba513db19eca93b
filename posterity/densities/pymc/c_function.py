"""A PyTensor function for the log density and its gradient, as a C function.

The data reach it through a table of addresses. So they are no part of the compiled code, which
PyTensor's disk cache then serves to any data of the same shape.
"""

import hashlib
import operator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

import numba
import numpy as np
import pytensor
from llvmlite.binding import Linkage
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import intrinsic
from pytensor.graph.basic import Constant
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_funcify_ensure_cache
from pytensor.link.numba.linker import NumbaLinker
from pytensor.tensor.type import DenseTensorType

from posterity.densities.density import STOPPED, Compiled
from posterity.densities.native import copier
from posterity.densities.preconditioners import DiagonalPreconditioner, Preconditioner
from posterity.densities.pymc import calling
from posterity.densities.pymc.graphs import seconds_each
from posterity.numerics.arrays import Array
from posterity.numerics.jit import POINTER, addresses, c_function

_LEAST_PASSED = 256  # smaller constants, such as shapes, stay in the code
_NOT_FINITE, _RAISED = 1, 2  # nutpie takes any positive code as a divergence
_LOG_DENSITY = types.int64(types.uint64, POINTER, POINTER, POINTER, types.voidptr)

# The number and the types of a graph's inputs vary, so the function is written for each graph.
_SOURCE = """
def log_density(size, z_, out_, value_, header_):
    header = carray(header_, ({rows}, {columns}), np.int64)
    count = np.int64(size)
    z, out = carray(z_, count), carray(out_, count)
    if header[-1, -1]:
        value_[0], out[:] = {stopped}, 1.0
        return 0
    shift = carray(pointer(header[0, 0]), count, np.float64)
    scales = carray(pointer(header[1, 0]), count, np.float64)
    for i in range(count):
        out[i] = shift[i] + scales[i] * z[i]
    try:
        value, gradient = graph(out, {arguments})
    except Exception:
        return {raised}
    value_[0] = value.item()
    total = value_[0]
    for i in range(count):
        out[i] = scales[i] * gradient[i]
        total += out[i]
    return 0 if np.isfinite(total) else {not_finite}
"""


@dataclass(frozen=True, eq=False)
class CFunction:
    """`inputs` are the shared variables and constants that `log_density` reads by address."""

    log_density: Any
    inputs: list[Any]
    seconds_each: float
    _latest: list[tuple[list[Array], Compiled]] = field(default_factory=list)

    @classmethod
    def of(cls, function: Any) -> Self | None:
        """From a function of one point, which this uses up. None if it needs Python to run."""
        graph = function.maker.fgraph
        if not (
            isinstance(function.maker.linker, NumbaLinker)
            and len(graph.outputs) == 2
            and all(isinstance(each.type, DenseTensorType) for each in graph.inputs)
        ):
            return None
        seconds = seconds_each(graph)
        inputs = [*graph.inputs[1:], *_constants_to_inputs(graph)]
        jitted, key = numba_funcify_ensure_cache(graph)
        if key is None:  # an operation written in Python has no cache key
            return None
        source = _SOURCE.format(
            rows=len(inputs) + 3,
            columns=_columns(inputs),
            arguments=", ".join(_argument(each, row) for row, each in enumerate(inputs, 2)),
            not_finite=_NOT_FINITE,
            raised=_RAISED,
            stopped=STOPPED,
        )
        names = {"graph": jitted, "carray": numba.carray, "pointer": _void_pointer, "np": np}
        identity = f"{key} {source} {pytensor.config.numba__fastmath}"
        written = compile_numba_function_src(
            source,
            "log_density",
            names | {"__name__": __name__},
            cache_key=hashlib.sha256(identity.encode()).hexdigest(),
        )
        options = {"cache": True, "fastmath": {"reassoc"}, "pipeline_class": _SelfContained}
        return cls(numba.cfunc(_LOG_DENSITY, **options)(written), inputs, seconds)

    def preconditioned(self, preconditioner: Preconditioner) -> Compiled:
        """With the values that the shared variables hold now."""
        if isinstance(preconditioner, DiagonalPreconditioner):
            return self._scaled(preconditioner)
        plain = self._unscaled(len(preconditioner.shift))
        arrays = [
            np.asarray(each, float, order="C")
            for each in (preconditioner.shift, preconditioner.packed)
        ]
        callee = self.log_density.address, plain.header.ctypes.data, 0
        header = np.array([*addresses(arrays), callee], np.int64)
        return Compiled(_densely_preconditioned(), plain.copy_point, header, (arrays, plain))

    def _unscaled(self, size: int) -> Compiled:
        return self._scaled(DiagonalPreconditioner(np.zeros(size), np.ones(size)))

    def _values(self) -> list[Array]:
        return [v.data if isinstance(v, Constant) else v.get_value(True) for v in self.inputs]

    def _scaled(self, preconditioner: DiagonalPreconditioner) -> Compiled:
        arrays = [
            np.asarray(each, float, order="C")
            for each in (preconditioner.shift, preconditioner.scales)
        ]
        arrays += [np.asarray(each, order="C") for each in self._values()]
        # Each row holds an address and a shape. The last row holds the switch that stops it.
        header = np.zeros((len(arrays) + 1, _columns(self.inputs)), np.int64)
        for row, array in enumerate(arrays):
            header[row, : 1 + array.ndim] = array.ctypes.data, *array.shape
        return Compiled(self.log_density, copier(), header, arrays)

    def evaluate(self, points: Array) -> tuple[Array, Array, bool]:
        """Values, gradients, and whether it raised an error. C cannot pass on the message."""
        held, points = self._values(), np.array(points, float, order="C")
        # A header costs more than a small model's gradient, and holds until some data are replaced.
        if not (self._latest and all(map(operator.is_, held, self._latest[0][0]))):
            self._latest[:] = [(held, self._unscaled(points.shape[1]))]
        plain = self._latest[0][1]
        values, gradients = np.full(len(points), -np.inf), np.empty(points.shape)
        callee = self.log_density.address, plain.header.ctypes.data
        raised = calling.evaluate_many(*callee, points, values, gradients) == _RAISED
        return values, gradients, raised


class _PrivateLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal


class _SelfContained(Compiler):
    """Makes the function call its own copy of each operation.

    Otherwise it calls the first copy that the process loaded, which on a cold cache is a less
    optimised one. That rounds differently, and one seed would give two answers.
    """

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _PrivateLibrary(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


@cache
def _densely_preconditioned() -> Any:
    return c_function(_LOG_DENSITY, calling.densely_preconditioned)


def _constants_to_inputs(graph: Any) -> list[Any]:
    """Make inputs of the large constants, which numba compiles slowly and cannot cache."""
    used = dict.fromkeys(each for node in graph.toposort() for each in node.inputs)
    large = [
        each
        for each in used
        if isinstance(each, Constant)
        and isinstance(each.type, DenseTensorType)
        and each.data.size >= _LEAST_PASSED
    ]
    for constant in large:
        graph.add_input(stand_in := constant.type())
        graph.replace(constant, stand_in)
    return large


def _columns(inputs: list[Any]) -> int:
    return 1 + max([1, *(int(each.ndim) for each in inputs)])


def _argument(variable: Any, row: int) -> str:
    """Code for the array that a row of the header describes."""
    shape = "".join(f"header[{row}, {axis + 1}], " for axis in range(variable.ndim))
    dtype = "bool_" if variable.dtype == "bool" else variable.dtype
    return f"carray(pointer(header[{row}, 0]), ({shape}), np.{dtype})"


@intrinsic
def _void_pointer(_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.voidptr(address), generate
