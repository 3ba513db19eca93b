"""Damped Newton ascent, for any function and any way of solving for the step."""

import math
from collections.abc import Callable

from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import checkpoint

_HALVINGS = 60
_ROUNDING = 1e-14


@struct
class Iterate[S]:
    point: Array
    value: float
    state: S
    """Whatever the evaluation leaves for the step, such as the gradient."""


@struct
class Step:
    target: Array
    """Where the full step ends: x − H⁻¹g."""
    length: float
    """The Newton decrement √(−gᵀH⁻¹g). For a log density, that is in posterior sds."""


def ascend[S](
    evaluate: Callable[[Array], tuple[float, S]],
    newton_step: Callable[[Iterate[S]], Step],
    start: Iterate[S],
    tolerance: float,
    steps: int,
) -> tuple[Iterate[S], Step | None]:
    """The last iterate, and the step from it, which is within `tolerance` and was not taken.

    The step is None if the ascent failed: it ran out of `steps`, a length was not finite, or no
    fraction of a step went uphill. `evaluate` gives NaN or −∞ where the function is undefined.
    """
    at = start
    for _ in range(steps):
        step = newton_step(at)
        if step.length <= tolerance:
            return at, step
        if not math.isfinite(step.length) or not (moved := line_search(evaluate, at, step.target)):
            break
        at = moved
    return at, None


def line_search[S](
    evaluate: Callable[[Array], tuple[float, S]], at: Iterate[S], target: Array
) -> Iterate[S] | None:
    """Halve the step to `target` until the value falls by no more than rounding."""
    for _ in range(_HALVINGS):
        checkpoint()
        value, state = evaluate(target)
        if at.value - _ROUNDING * abs(at.value) < value < math.inf:
            return Iterate(target, value, state)
        target = (at.point + target) / 2
    return None
