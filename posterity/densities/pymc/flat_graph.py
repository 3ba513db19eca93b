"""A log density that is a PyTensor graph of one flat point."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor

from posterity.core.errors import InputError
from posterity.densities.density import Compiled, Density
from posterity.densities.preconditioners import Preconditioner
from posterity.densities.pymc.internals import rewrite_pregrad
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks, parallel_map, sole_use_of_pytensor
from posterity.system.progress import Progress

if TYPE_CHECKING:
    from posterity.densities.pymc.c_function import CFunction

_SECONDS_PER_TASK, _PYTHON_SECONDS = 0.02, 1e-4
# Past these sizes, a mode search and a P × P product for each gradient cost more than they save.
_MOST_WHITENED, _MOST_WHITENED_WITH_FUNNEL = 1000, 300
RANDOM = (
    "The model is random: it gives different values at the same parameters, so no fit of it can "
    "be checked. Use the whole data in place of pm.Minibatch, a likelihood in place of "
    "pm.Simulator, and a named variable in place of any other random draw."
)


class GraphDensity(Density):
    """It is compiled when first evaluated, in PyTensor's `mode`."""

    point: Any
    origin: Array
    mode: Any

    @property
    @abstractmethod
    def graph(self) -> Any:
        """The value, as a function of `point`."""

    @property
    def size(self) -> int:
        return len(self.origin)

    @sole_use_of_pytensor()
    def _new_function(self) -> Any:
        """Of the value and the gradient. numba compiles it only when it is first called."""
        value = rewrite_pregrad(self.graph)
        gradient = pytensor.grad(value, self.point, disconnected_inputs="ignore")
        return pm.compile([self.point], [value, gradient], mode=self.mode)

    @cached_property
    @sole_use_of_pytensor()
    def _function(self) -> Any:
        with Progress("Compiling the PyMC model"), exact_arithmetic():
            function = self._new_function()
            function.trust_input = True
            first, second = (float(function(self.origin)[0]) for _ in range(2))
        if not np.isclose(first, second, rtol=1e-9, equal_nan=True):  # Python code may draw too
            raise InputError(RANDOM)
        return function

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        if self._c_function is not None:
            values, gradients = self._c_function.evaluate(point[None])
            return float(values[0]), gradients[0]
        return self._in_python(point)

    def _in_python(self, point: Array) -> tuple[float, Array]:
        try:
            value, gradient = self._function(np.ascontiguousarray(point, dtype=float))
        except (np.linalg.LinAlgError, ArithmeticError):
            return -math.inf, np.full(self.size, np.nan)
        return float(value), np.array(gradient)

    def values_and_gradients(self, points: Array) -> tuple[Array, Array]:
        if (function := self._c_function) is None or not len(points):
            return super().values_and_gradients(points)
        tasks = blocks(len(points), int(_SECONDS_PER_TASK / function.seconds_each))
        parts = parallel_map(lambda rows: function.evaluate(points[rows]), tasks)
        values, gradients = zip(*parts, strict=True)
        return np.concatenate(values), np.concatenate(gradients)

    @property
    def seconds_each(self) -> float:
        return _PYTHON_SECONDS if self._c_function is None else self._c_function.seconds_each

    @property
    def suits_search(self) -> bool:
        funnel = self.geometry.may_have_funnel
        return self.size <= (_MOST_WHITENED_WITH_FUNNEL if funnel else _MOST_WHITENED)

    @cached_property
    @sole_use_of_pytensor()
    def _c_function(self) -> "CFunction | None":
        from posterity.densities.pymc.c_function import CFunction

        if self.mode is not None:
            return None
        with Progress("Compiling the PyMC model"):
            if (function := CFunction.of(self._new_function())) is None:
                return None
            function.evaluate(self.origin[None])
            if function.has_raised:
                self._in_python(self.origin)  # the error itself, unless it only marks a bad point
        return function

    @property
    def is_compiled(self) -> bool:
        """Whether it runs without Python, so that threads may share it."""
        return self._c_function is not None

    def compiled(self, preconditioner: Preconditioner) -> Compiled | None:
        if self._c_function is None:
            self._in_python(preconditioner.shift)  # so that no error arises in nutpie's thread
            return None
        from posterity.densities import native

        return native.for_sampler(*self._c_function.header(preconditioner))


def exact_arithmetic() -> Any:
    """For a function that Python calls. Sums that may be reordered depend on numba's cache."""
    return pytensor.config.change_flags(numba__fastmath=False)
