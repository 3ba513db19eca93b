"""A PyTensor function for the log density and its gradient, as a C function that `native` calls.

The data reach it through a table of addresses. So they are no part of the compiled code, which
PyTensor's disk cache then serves to any data of the same shape.
"""

import hashlib
import operator
from dataclasses import field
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

from posterity.densities import native
from posterity.densities.preconditioners import Preconditioner
from posterity.densities.pymc.graphs import seconds_each
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct

_LEAST_PASSED = 256  # smaller constants, such as shapes, stay in the code

# The number and the types of a graph's inputs vary, so the function is written for each graph.
_SOURCE = """
def log_density(point, out, x, raised, settings):
    table = carray(pointer(x.ctypes.data), x.shape, np.int64)
    try:
        value, gradient = graph(point, {arguments})
    except Exception:
        raised[0], out[:] = 1.0, np.nan
        return -np.inf
    for i in range(len(out)):
        out[i] = gradient[i]
    return value.item()
"""


@struct
class CFunction:
    """`inputs` are the shared variables and constants that `log_density` reads by address."""

    log_density: Any
    inputs: list[Any]
    seconds_each: float
    _latest: list[tuple[list[Array], Array, object]] = field(default_factory=list)
    _raised: Array = field(default_factory=lambda: np.zeros(1))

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
        arguments = ", ".join(_argument(each, row) for row, each in enumerate(inputs))
        source = _SOURCE.format(arguments=arguments)
        names = {"graph": jitted, "carray": numba.carray, "pointer": _void_pointer, "np": np}
        identity = f"{key} {source} {pytensor.config.numba__fastmath}"
        written = compile_numba_function_src(
            source,
            "log_density",
            names | {"__name__": __name__},
            cache_key=hashlib.sha256(identity.encode()).hexdigest(),
        )
        as_c = numba.cfunc(native.LIKELIHOOD, cache=True, pipeline_class=_SelfContained)
        return cls(as_c(written), inputs, seconds)

    @property
    def has_raised(self) -> bool:
        """Whether some evaluation met an error. C cannot pass on the message."""
        return bool(self._raised[0])

    def _values(self) -> list[Array]:
        return [v.data if isinstance(v, Constant) else v.get_value(True) for v in self.inputs]

    def header(self, preconditioner: Preconditioner | None = None) -> tuple[Array, object]:
        """As `native.header`, with the values that the shared variables hold now."""
        held = [np.asarray(each, order="C") for each in self._values()]
        table = np.zeros((len(held), 1 + max((each.ndim for each in held), default=0)), np.int64)
        for row, array in enumerate(held):
            table[row, : 1 + array.ndim] = array.ctypes.data, *array.shape
        data = table.view(float), self._raised, np.empty(0)
        header, arrays = native.header(self.log_density.address, data, preconditioner)
        return header, (arrays, held, self.log_density)

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        # A header costs more than a small model's gradient, and holds until some data are replaced.
        held = self._values()
        if not (self._latest and all(map(operator.is_, held, self._latest[0][0]))):
            self._latest[:] = [(held, *self.header())]
        _, header, _keep_alive = self._latest[0]
        return native.evaluate_many(header, points)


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


def _argument(variable: Any, row: int) -> str:
    """Code for the array that a row of the table describes: its address, then its shape."""
    shape = "".join(f"table[{row}, {axis + 1}], " for axis in range(variable.ndim))
    dtype = "bool_" if variable.dtype == "bool" else variable.dtype
    return f"carray(pointer(table[{row}, 0]), ({shape}), np.{dtype})"


@intrinsic
def _void_pointer(_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.voidptr(address), generate
