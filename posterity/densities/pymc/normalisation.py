"""Where the prior that PyMC evaluates is not the distribution that it draws from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.transforms import _default_transform
from pymc.distributions.truncated import TruncationError
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.basic import equal_computations

from posterity.densities.pymc.density import INTERPRETED, distributions_in
from posterity.densities.pymc.graphs import lowered
from posterity.numerics.threads import sole_use_of_pytensor

_PROBES = 2000  # a cut that they all miss moves the log evidence by a few thousandths at most


@dataclass(frozen=True)
class Unnormalised:
    """One reason why the integral of the density is not the evidence."""

    cause: str
    drawable: bool
    """Whether PyMC's draws from the prior still follow it."""

    @property
    def note(self) -> str:
        return f"There is no evidence. {self.cause}"


def unnormalised(model: Any) -> Iterator[Unnormalised]:
    for variable in model.free_RVs:
        name, transform = repr(variable.name), model.rvs_to_transforms[variable]
        parts = distributions_in(variable, model)
        if any(isinstance(op, pm.Flat | pm.HalfFlat) for op in parts):
            continue  # plainly improper, and the density knows
        if any(isinstance(op, pm.ICAR | pm.CAR) for op in parts):
            yield Unnormalised(f"PyMC leaves the constant out of the prior of {name}.", False)
        elif any(isinstance(op, pm.Censored) for op in parts):
            yield Unnormalised(
                f"The censored prior of {name} has point masses at its bounds, and the fit leaves "
                "them out. Clip an uncensored parameter instead, or use pm.Truncated.",
                False,
            )
        elif transform is not None and transform.name == "circular":
            yield Unnormalised(f"The circular transform of {name} repeats its prior forever.", True)
        elif not (_is_default(transform, variable) or _covers(transform, variable)):
            yield Unnormalised(
                f"The {transform.name} transform of {name} cuts off part of its prior, and PyMC "
                "leaves the rest unnormalised. Write the limit into the prior, with pm.Truncated "
                "or as a sum of positive steps.",
                False,
            )
    if model.potentials and model.observed_RVs:  # otherwise the potentials are the likelihood
        names = ", ".join(repr(potential.name) for potential in model.potentials)
        yield Unnormalised(
            f"A pm.Potential ({names}) may leave the prior or the likelihood unnormalised. "
            "If it is a likelihood, write it as an observed pm.CustomDist.",
            True,
        )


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


@sole_use_of_pytensor()
def _covers(transform: Any, variable: Any) -> bool:
    """Whether draws from the prior survive the trip through the transform and back."""
    inputs = variable.owner.inputs
    back = transform.backward(transform.forward(variable, *inputs), *inputs)
    trip = lowered([variable, back])
    try:
        with np.errstate(all="ignore"):
            drawn, returned = pm.draw(trip, _PROBES, random_seed=0, mode=INTERPRETED)
    except (NotImplementedError, TruncationError):  # no sampler, so no proof
        return False
    inside = np.isfinite(drawn)  # heavy tails overflow
    return np.allclose(returned[inside], drawn[inside], rtol=1e-3, atol=1e-5)
