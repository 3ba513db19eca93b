"""Expectation maximisation: what a model offers, and the one loop that serves them all."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from posterity.core.checks import Check
from posterity.core.errors import InputError
from posterity.numerics.arrays import Array, Parameters
from posterity.system.progress import Progress

type State = Mapping[str, Array]
"""One value of each parameter, with no axis for draws."""


class EMSteps(ABC):
    @abstractmethod
    def starts(self, count: int, rng: np.random.Generator) -> list[State]:
        """At most `count` states to start from."""

    @abstractmethod
    def step(self, state: State) -> tuple[float, State]:
        """The objective at `state`, and a state where it is no lower. May raise `LinAlgError`."""

    @abstractmethod
    def parameters(self, state: State) -> Parameters:
        """Every variable of the model, as one draw."""

    def from_user(self, state: State) -> State:
        """A start that has the right shapes. Refuses one that is out of range."""
        return state

    def checks(self, state: State) -> tuple[Check, ...]:
        return ()


@dataclass(frozen=True, eq=False)
class EMRun:
    """`objective` is that of the start, then of each step. Its last value is that of `state`."""

    state: State
    objective: Array

    @property
    def still_to_gain(self) -> float:
        return _still_to_gain(list(self.objective[-3:]))


def _still_to_gain(objective: list[float]) -> float:
    """EM's gains shrink geometrically, often so slowly that the last one alone would mislead."""
    if len(objective) < 2:
        return math.inf
    last = objective[-1] - objective[-2]
    if last <= 1e-14 * abs(objective[-1]):
        return 0.0
    before = objective[-2] - objective[-3] if len(objective) > 2 else 0.0
    return last / (1 - last / before) if last < before else math.inf


def run_em(steps: EMSteps, state: State, iterations: int, tolerance: float) -> EMRun | None:
    """Iterate from `state`. None if the parameters degenerate on the way."""
    objective: list[float] = []
    with Progress("EM", iterations) as progress:
        for done in range(iterations + 1):
            try:
                value, following = steps.step(state)
            except np.linalg.LinAlgError:
                return None
            if not math.isfinite(value):
                return None
            objective.append(value)
            if done == iterations or _still_to_gain(objective) < tolerance:
                break
            state = following
            progress.update(done)
    return EMRun(state, np.array(objective))


def given_start(steps: EMSteps, given: Mapping[str, object], example: State) -> State:
    shapes = {name: values.shape for name, values in example.items()}
    problem = InputError(f"EM's start must hold finite arrays with these shapes: {shapes}.")
    try:
        state = {name: np.array(values, dtype=float) for name, values in given.items()}
    except (TypeError, ValueError):
        raise problem from None
    finite = all(np.isfinite(values).all() for values in state.values())
    if not finite or shapes != {name: values.shape for name, values in state.items()}:
        raise problem
    return steps.from_user(state)
