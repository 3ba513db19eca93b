"""Where the prior that PyMC evaluates is not the distribution that it draws from."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pymc.exceptions import TruncationError
from pytensor.graph.basic import equal_computations

from posterity.densities.pymc.density import INTERPRETED, PyMCDensity, distributions_in
from posterity.densities.pymc.discrete import is_discrete
from posterity.densities.pymc.graphs import lowered, op_name
from posterity.densities.pymc.internals import (
    IntervalTransform,
    MeasurableOp,
    MinibatchRandomVariable,
    _default_transform,
    _LKJCholeskyCovRV,
)
from posterity.numerics.arrays import Array
from posterity.numerics.threads import sole_use_of_pytensor

_PROBES = 2000  # a cut that they all miss moves the log evidence by a few thousandths at most
_TOLERANCE = 5e-3  # the quadrature can be half as far off at a jump
_POINT_MASSES = {"Clip", "Maximum", "Minimum", "DiracDeltaRV"}
_PARTIAL_LIKELIHOODS = pm.ICAR, pm.CAR, MinibatchRandomVariable  # the last is total_size=


@dataclass(frozen=True)
class Unnormalised:
    """One reason why the integral of the density is not the evidence."""

    cause: str
    drawable: bool
    """Whether PyMC's draws from the prior still follow it."""
    loses_mass: bool = False
    """Whether the posterior is not the model's either."""

    @property
    def note(self) -> str:
        return f"There is no evidence. {self.cause}"


def unnormalised(density: PyMCDensity) -> Iterator[Unnormalised]:
    model = density.model
    yield from filter(None, (_of_prior(variable, density) for variable in model.free_RVs))
    for variable in model.observed_RVs:
        if any(isinstance(op, _PARTIAL_LIKELIHOODS) for op in distributions_in(variable, model)):
            cause = f"PyMC leaves the likelihood of {variable.name!r} unnormalised."
            yield Unnormalised(cause, True)
    if model.potentials and model.observed_RVs:  # otherwise the potentials are the likelihood
        names = ", ".join(repr(potential.name) for potential in model.potentials)
        yield Unnormalised(
            f"A pm.Potential ({names}) may leave the prior or the likelihood unnormalised. "
            "If it is a likelihood, write it as an observed pm.CustomDist.",
            True,
        )


def _of_prior(variable: Any, density: PyMCDensity) -> Unnormalised | None:
    name, transform = repr(variable.name), density.model.rvs_to_transforms[variable]
    parts = distributions_in(variable, density.model)

    def has(kind: Any) -> bool:
        return any(isinstance(op, kind) for op in parts)

    if has(pm.Flat | pm.HalfFlat) or getattr(variable.tag, "ready_made", False):
        return None  # the density knows whether these are proper
    if has(pm.ICAR | pm.CAR):
        return Unnormalised(f"PyMC leaves the constant out of the prior of {name}.", False)
    if any(map(_has_point_mass, parts)) and not is_discrete(variable):
        return Unnormalised(
            f"The prior of {name} has point masses, at a censoring bound or a hurdle, and the fit "
            "leaves them out. Clip a continuous parameter instead, or use pm.Truncated.",
            False,
            loses_mass=True,
        )
    if has(_LKJCholeskyCovRV) and not _has_positive_sds(variable):
        return Unnormalised(
            f"The sd_dist of {name} has mass below 0, which PyMC cuts off without normalising the "
            "rest. Give a positive one, such as pm.HalfStudentT.",
            False,
        )
    if transform is not None and transform.name == "circular":
        return Unnormalised(f"The circular transform of {name} repeats its prior forever.", True)
    custom = any(map(has_own_logp, parts))
    with np.errstate(all="ignore"):
        masses = density.prior_masses(variable) if custom and not is_discrete(variable) else None
    if masses is not None and np.allclose(masses, 1, rtol=0, atol=_TOLERANCE):
        return None
    if not (_is_default(transform, variable) or _covers(transform, variable)):
        return Unnormalised(
            f"The {transform.name} transform of {name} cuts off part of its prior, and PyMC "
            "leaves the rest unnormalised. Write the limit into the prior, with pm.Truncated "
            "or as a sum of positive steps.",
            False,
        )
    if custom:
        return Unnormalised(
            f"The logp of the prior of {name} could not be shown to integrate to 1. Give it its "
            "constant and a term for each element, or build the prior with dist= and no logp=.",
            True,
        )
    return None


def _is_derived(op: Any) -> bool:
    """Whether PyMC works out its density from the graph that draws it."""
    return bool(getattr(op, "inline_logprob", False))


def _has_point_mass(op: Any) -> bool:
    inner = op.fgraph.apply_nodes if _is_derived(op) else ()
    return isinstance(op, pm.DiracDelta) or any(op_name(node.op) in _POINT_MASSES for node in inner)


def has_own_logp(op: Any) -> bool:
    """PyMC makes a new class for each `CustomDist`, which no module of its own holds."""
    kind, module = type(op), type(op).__module__
    is_listed = getattr(sys.modules.get(module), kind.__name__, None) is kind
    is_pymcs = is_listed and module.startswith(("pymc.", "pytensor."))
    return isinstance(op, MeasurableOp) and not (is_pymcs or _is_derived(op))


def _has_positive_sds(variable: Any) -> bool:
    drawn = _drawn([variable.owner.inputs[-1]])
    return drawn is not None and bool((drawn[0] >= 0).all())


def _is_default(transform: Any, variable: Any) -> bool:
    """A distribution's own transform covers its support."""
    default = _default_transform(variable.owner.op, variable)
    if type(transform) is not type(default):
        return transform is None
    if not isinstance(transform, IntervalTransform):
        return True
    bounds = [each.get_a_and_b(variable.owner.inputs)[:2] for each in (transform, default)]
    # One at a time, since PyTensor stops comparing at the first pair of constants.
    return all(
        own is usual or (None not in (own, usual) and equal_computations([own], [usual]))
        for own, usual in zip(*bounds, strict=True)
    )


def _covers(transform: Any, variable: Any) -> bool:
    """Whether draws from the prior survive the trip through the transform and back."""
    inputs = variable.owner.inputs
    back = transform.backward(transform.forward(variable, *inputs), *inputs)
    if (trip := _drawn([variable, back])) is None:
        return False
    drawn, returned = trip
    inside = np.isfinite(drawn)  # heavy tails overflow
    return np.allclose(returned[inside], drawn[inside], rtol=1e-3, atol=1e-5)


@sole_use_of_pytensor()
def _drawn(variables: list[Any]) -> list[Array] | None:
    try:
        with np.errstate(all="ignore"):
            return list(pm.draw(lowered(variables), _PROBES, random_seed=0, mode=INTERPRETED))
    except (NotImplementedError, TruncationError):  # no sampler, so no proof
        return None
