"""The density of any `pm.Model`."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.exceptions import TruncationError
from pytensor.compile.mode import Mode
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.rewriting.basic import dfs_rewriter
from pytensor.graph.traversal import ancestors
from pytensor.tensor.rewriting.ofg import inline_symbolic_for_fusion

from posterity.core.errors import InputError
from posterity.core.variables import Variable
from posterity.densities.density import Density
from posterity.densities.geometry import Geometry
from posterity.densities.preconditioners import (
    DensePreconditioner,
    DiagonalPreconditioner,
    Preconditioner,
)
from posterity.densities.pymc.copying import frozen, initial_values
from posterity.densities.pymc.discrete import is_discrete
from posterity.densities.pymc.flat_graph import RANDOM, GraphDensity, exact_arithmetic
from posterity.densities.pymc.graphs import (
    as_tensor,
    core_op,
    in_double_precision,
    is_random,
    lowered,
)
from posterity.densities.pymc.hierarchy import has_group_effects
from posterity.densities.pymc.indices import refuse_bad_indices
from posterity.densities.pymc.internals import make_initial_point_expression, rewrite_pregrad
from posterity.densities.pymc.prior_draws import prior_points
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks, sole_use_of_pytensor
from posterity.system.progress import Progress

# Plain NumPy, for graphs that run too few times to repay a compiler.
INTERPRETED = (
    Mode(linker="py", optimizer="stabilize")
    .including("lower_xtensor")
    .excluding("cxx_only", "BlasOpt", "fusion")
    .excluding("orthogonal_solve_to_transpose_matmul")  # it logs an error at a batch of jitters
    # Or a softmax would be compiled to C. It comes just after stabilising, the mode's last pass.
    .register((dfs_rewriter(inline_symbolic_for_fusion), math.nextafter(1.5, 2)))
)
_STARTS = 8
_JITTER = 2.0
_DRAWS_PER_BLOCK, _VALUES_PER_BLOCK = 500, 2**19
_CELLS_OF_MATRICES = 2**24
# A prior is integrated on nodes half a per cent apart, from 10⁻⁴ to 10¹² either side of its start.
_NODES, _FINEST, _LAST_TURN, _ASIDE = 16_001, 1e-4, 37.5, 0.3
_LIGHT_TAILED = pm.HalfNormal, pm.Exponential, pm.Beta, pm.Uniform, pm.Dirichlet


class PyMCDensity(GraphDensity):
    """Flattens the model's value variables in their own order, but for those in `without`.

    A discrete one has no gradient, and its coordinates must be whole numbers.
    """

    def __init__(
        self,
        model: pm.Model,
        *,
        jacobian: bool = True,
        mode: Any = None,
        without: Sequence[Any] = (),
    ) -> None:
        if not model.free_RVs:
            raise InputError("The model has no free parameters, so there is nothing to fit.")
        self.model, self._jacobian, self.mode = model, jacobian, mode
        every = zip(model.value_vars, self._initial_values(), strict=True)
        initial = {k: v for k, v in every if model.values_to_rvs[k] not in without}
        origin = np.concatenate([[], *map(np.ravel, initial.values())]).astype(float)
        # PyMC may start on the edge of the support, as for a Student-t truncated at its centre.
        self.origin = np.where(np.isfinite(origin), origin, 0.0)
        self.point = pt.vector("point", shape=(self.size,), dtype="float64")
        self._slots, self._pieces, start = {}, {}, 0
        self.places: dict[Any, tuple[slice, tuple[int, ...]]] = {}
        for variable, value in initial.items():
            slot = as_tensor(variable).type(name=model.values_to_rvs[variable].name)
            piece = self.point[start : start + value.size].reshape(value.shape)
            self._slots[variable] = variable.type.filter_variable(slot)
            if is_discrete(slot):
                piece = pytensor.gradient.disconnected_grad(piece).astype(slot.dtype)
            self._pieces[slot] = slot.type.clone(dtype=piece.dtype).filter_variable(piece)
            place = slice(start, start + value.size), value.shape
            self.places[model.values_to_rvs[variable]] = place
            start += value.size
        self._untransformed = {v for v in self.places if model.rvs_to_transforms[v] is None}

    @cached_property
    def proper(self) -> bool:
        return not any(_is_flat(variable, self.model) for variable in self.model.free_RVs)

    @cached_property
    def geometry(self) -> Geometry:
        model = self.model
        light_tailed = not model.deterministics and all(
            model.rvs_to_transforms[each] is None or is_light_tailed(each)
            for each in model.free_RVs
        )
        sizes = {each: math.prod(shape) for each, (_, shape) in self.places.items()}
        funnel = has_group_effects(model, sizes)
        return Geometry(unknown_modes=True, may_have_funnel=funnel, light_tailed=light_tailed)

    def _own_precision(self) -> Any:
        """PyMC mixes up types if floatX has changed since the model was built."""
        kinds = (v.dtype for v in self.model.free_RVs if not is_discrete(v))
        return pytensor.config.change_flags(floatX=min(kinds, default="float64"))

    @sole_use_of_pytensor()
    def _logp(self, variables: Sequence[Any] | None = None, **options: Any) -> Any:
        with self._own_precision():
            return self.model.logp(variables, jacobian=self._jacobian, **options)

    @sole_use_of_pytensor()
    def _initial_values(self) -> list[Array]:
        model = self.model
        strategies = {
            variable: _as_initial_value(start) for variable, start in initial_values(model).items()
        }
        with self._own_precision():
            values = make_initial_point_expression(
                free_rvs=model.free_RVs,
                rvs_to_transforms=model.rvs_to_transforms,
                initval_strategies=strategies,
                return_transformed=True,
            )
        refuse_bad_indices(values := lowered(values), {})
        with np.errstate(all="ignore"):
            return list(pm.compile([], values, random_seed=0, mode=INTERPRETED)())

    def of_point(self, outputs: Sequence[Any], *inputs: Any) -> list[Any]:
        """Functions of the value variables, and of `inputs`, as functions of the flat point."""
        graph = lowered(graph_replace(list(outputs), self._slots, strict=False))
        graph = frozen(graph, self.model, [*self._pieces, *inputs])
        if any(slot.dtype == "float32" for slot in self._pieces):
            return in_double_precision(graph, self._pieces)
        return list(graph_replace(graph, self._pieces, strict=False))

    def transform_name(self, variable: Any) -> str | None:
        transform = self.model.rvs_to_transforms[variable]
        return None if transform is None else str(getattr(transform, "name", ""))

    def piece(self, variable: Any) -> Any:
        """The part of `point` that stands for a free variable in every graph from `of_point`."""
        return dict(zip(self.places, self._pieces.values(), strict=True))[variable]

    @sole_use_of_pytensor()
    def of_values(self, outputs: Sequence[Any]) -> list[Any]:
        """Functions of the free variables, as functions of their value variables."""
        with self._own_precision():
            return list(self.model.replace_rvs_by_values(outputs))

    def refuse_randomness(self) -> None:
        try:
            outputs = [self.graph, *self._constrained]
        except ValueError as error:
            if "Random variables detected" not in str(error):
                raise
            raise InputError(RANDOM) from error
        if is_random(outputs):
            raise InputError(RANDOM)

    def refuse_bad_indices(self, point: Array | None = None) -> None:
        point = self.origin if point is None else point
        graph = lowered(graph_replace([self._joint, *self._constrained], self._slots, strict=False))
        places = zip(self._pieces, self.places.values(), strict=True)
        start = {slot: point[at].reshape(shape).astype(slot.dtype) for slot, (at, shape) in places}
        refuse_bad_indices(graph, start)

    @sole_use_of_pytensor()
    def batched(self, outputs: Sequence[Any]) -> Callable[[Array], list[Array]]:
        """Evaluate functions of the value variables at many points."""
        points = pt.matrix("points", shape=(None, self.size), dtype="float64")
        vectorised = vectorize_graph(self.of_point(outputs), {self.point: points})
        # An output that ignores the parameters has gained no axis for the points.
        full = [
            pt.broadcast_to(many, (points.shape[0], *many.shape)) if many.ndim == one.ndim else many
            for one, many in zip(outputs, vectorised, strict=True)
        ]
        function = pm.compile([points], full, mode=INTERPRETED, on_unused_input="ignore")

        def evaluate(at: Array) -> list[Array]:
            results: list[Array] = []
            most = min(_DRAWS_PER_BLOCK, _VALUES_PER_BLOCK // max(self.size, 1))
            for rows in blocks(len(at), most):
                parts = function(at[rows])
                results = results or [np.empty((len(at), *p.shape[1:]), p.dtype) for p in parts]
                for result, part in zip(results, parts, strict=True):
                    result[rows] = part
            return results

        return evaluate

    @cached_property
    def _joint(self) -> Any:
        return self._logp()

    @cached_property
    def graph(self) -> Any:
        return self.of_point([self._joint])[0]

    def preconditioner(self) -> Preconditioner:
        """The model's own units, around its initial values. NUTS learns the scales as it tunes."""
        return DiagonalPreconditioner(self.origin, np.ones(self.size))

    @cached_property
    def _pointwise(self) -> list[Any]:
        return list(map(as_tensor, self._logp(self.model.observed_RVs, sum=False)))

    @cached_property
    def independent_rows(self) -> int | None:
        if not self.model.observed_RVs:
            return None
        lengths = {each.shape[1:2] for each in self.batched(self._pointwise)(self.origin[None])}
        return int(min(lengths)[0]) if len(lengths) == 1 and min(lengths) else None

    @cached_property
    @sole_use_of_pytensor()
    def _weighted_gradient(self) -> Any:
        """It still reads every row, so a mini-batch here adds noise and saves no time."""
        model, weights = self.model, pt.vector("weights", dtype="float64")
        value = self._logp([*model.free_RVs, *model.potentials])
        value += sum((each.T * weights).sum() for each in self._pointwise)
        value = rewrite_pregrad(self.of_point([value], weights)[0])
        with Progress("Compiling the PyMC model"), exact_arithmetic():
            gradient = pytensor.grad(value, self.point, disconnected_inputs="ignore")
            function = pm.compile([self.point, weights], gradient, mode=self.mode)
            function(self.origin, np.ones(self.independent_rows or 0))  # numba compiles it now
        return function

    def on_batch(self, points: Array, rows: Array) -> Array:
        count = self.independent_rows or 0
        weights = np.bincount(rows, minlength=count) * (count / len(rows))
        return np.array([self._weighted_gradient(point, weights) for point in points])

    @cached_property
    def _kept(self) -> list[Any]:
        return [*self.model.free_RVs, *self.model.deterministics]

    @cached_property
    def _constrained(self) -> list[Any]:
        return self.of_values(self._kept)

    @cached_property
    def _constrain(self) -> Callable[[Array], list[Array]]:
        pairs = zip(self._kept, self._constrained, strict=True)
        outputs = [output for variable, output in pairs if variable not in self._untransformed]
        return self.batched(outputs) if outputs else lambda _: []

    def constrain(self, points: Array) -> Parameters:
        computed, values = iter(self._constrain(points)), {}
        for variable in self._kept:
            if variable not in self._untransformed:
                values[variable.name] = next(computed)
                continue
            columns, shape = self.places[variable]
            view = points[:, columns].reshape(len(points), *shape)
            view = view.astype(variable.dtype) if is_discrete(variable) else view
            # A variable that makes up most of the points shares their memory.
            values[variable.name] = view if 2 * view.size > points.size else view.copy()
        return values

    def start_values(self) -> dict[Any, Array]:
        """Each free variable at the origin, in its own units."""
        found = self.constrain(self.origin[None])
        return {each: found[each.name][0].astype(each.dtype) for each in self.places}

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        example = self.constrain(self.origin[None])
        return tuple(self.variable(name, values.shape[1:]) for name, values in example.items())

    def variable(self, name: str, shape: tuple[int, ...]) -> Variable:
        """Label an array with the model's dims and coords, where it has them."""
        named = self.model.named_vars_to_dims.get(name) or (None,) * len(shape)
        dims = {}
        for axis, (dim, length) in enumerate(zip(named, shape, strict=True)):
            coords = self.model.coords.get(dim) or range(length)
            dims[dim or f"{name}_dim_{axis}"] = tuple(map(_label, coords))
        return Variable(name, dims)

    def starts(self, rng: np.random.Generator) -> list[DensePreconditioner]:
        jitter = rng.uniform(-_JITTER, _JITTER, (_STARTS, self.size))
        jitter[0] = 0
        if self.proper:  # the prior knows the parameters' scale, which jitter does not
            with suppress(InputError):  # it may have no sampler
                jitter[_STARTS // 2 :] = self.sample_prior(_STARTS // 2, rng) - self.origin
        axes = np.eye(self.size)
        return [DensePreconditioner(self.origin + offset, axes) for offset in jitter]

    def swapped(self, point: Array) -> Array:
        """For each length K, the first two entries trade places along every axis of that length."""
        found: dict[int, Array] = {}
        for variable, (columns, shape) in self.places.items():
            is_simplex = self.transform_name(variable) == "simplex"
            for axis in np.flatnonzero(np.greater(shape, 1)):
                length = shape[axis] + (is_simplex and axis == len(shape) - 1)
                values = found.setdefault(length, point.copy())[columns].reshape(shape)
                values.swapaxes(0, axis)[[0, 1]] = values.swapaxes(0, axis)[[1, 0]]
        return np.reshape(list(found.values()), (-1, self.size))

    def without_jacobian(self) -> Density:
        plain = PyMCDensity(self.model, jacobian=False, mode=self.mode)
        plain.symmetry = self.symmetry
        return plain

    @sole_use_of_pytensor()
    def sample_prior(self, count: int, rng: np.random.Generator) -> Array:
        try:
            return prior_points(self.model, count, rng, INTERPRETED)
        except (NotImplementedError, TruncationError) as error:
            raise InputError(
                "PyMC cannot draw from one of the priors. Use method 'auto', or give that "
                "distribution a random= function."
            ) from error

    @cached_property
    def _log_prior(self) -> Callable[[Array], list[Array]]:
        return self.batched([self._logp(self.model.free_RVs)])

    def log_prior(self, points: Array) -> Array:
        """Potentials count as likelihood."""
        # A joint prior may build a P × P matrix for each point.
        parts = blocks(len(points), max(_CELLS_OF_MATRICES // self.size**2, 1))
        return np.concatenate([self._log_prior(points[rows])[0] for rows in parts])

    def prior_masses(self, variable: Any) -> Array | None:
        """The integral of each element's prior, by quadrature. None for a joint prior."""
        log_prior = self.batched([as_tensor(self._logp([variable], sum=False)[0])])
        # Not at the initial values: a scale often starts at 1, where a missing log σ is 0.
        (columns, shape), centre = self.places[variable], self.origin + _ASIDE
        if log_prior(centre[None])[0].shape[1:] != shape:
            return None
        turns, step = np.linspace(-_LAST_TURN, _LAST_TURN, _NODES, retstep=True)
        masses = np.zeros(shape)
        for rows in blocks(_NODES, _VALUES_PER_BLOCK // self.size):
            points = np.tile(centre, (len(turns[rows]), 1))
            points[:, columns] += _FINEST * np.sinh(turns[rows, None])
            heights = np.nan_to_num(np.exp(log_prior(points)[0]), posinf=0)
            masses += np.tensordot(_FINEST * step * np.cosh(turns[rows]), heights, 1)
        return masses


def _as_initial_value(start: Any) -> Any:
    """PyMC refuses one that depends on other parameters, so that gives way to the default."""
    if not isinstance(start, pytensor.graph.Variable):
        return start
    return None if is_random([start]) else lowered([start])[0]


def distributions_in(variable: Any, model: pm.Model) -> list[Any]:
    """The operations of one variable's prior, such as a random walk's first step."""
    others = set(model.basic_RVs) - {variable}
    parts = (part for part in ancestors([variable], others) if part.owner and part not in others)
    return [core_op(part.owner.op) for part in parts]


def is_light_tailed(variable: Any) -> bool:
    """For a bounded one. A gamma's kurtosis is 3 + 6/shape, so a vague one's is huge."""
    op = variable.owner.op
    if isinstance(op, pm.Gamma):
        shape = op.dist_params(variable.owner)[0]
        return is_random([shape]) or bool(np.min(shape.eval(mode=INTERPRETED)) >= 1)
    return isinstance(op, _LIGHT_TAILED)


def _is_flat(variable: Any, model: pm.Model) -> bool:
    flat = any(isinstance(op, pm.Flat | pm.HalfFlat) for op in distributions_in(variable, model))
    return flat or getattr(variable.tag, "improper", False)


def _label(value: object) -> Any:
    plain = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    return plain if isinstance(plain, str | int | float) else str(plain)
