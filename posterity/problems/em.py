"""Expectation maximisation: what a model offers, and the one loop that serves them all."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from posterity.core.checks import Check
from posterity.core.errors import InputError
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.extrapolation import Extrapolation
from posterity.numerics.structs import struct
from posterity.system.progress import Progress

type State = Mapping[str, Array]
"""One value of each parameter, with no axis for draws."""

_FIRST_STEPS = 4
_TIED, _WORTHWHILE = 0.01, 10.0  # in log density


class EMSteps(ABC):
    @property
    def patience(self) -> float:
        """A run ends if, at its present pace, it needs more steps than this to take the lead."""
        return math.inf

    @property
    def units(self) -> State | None:
        """A typical size of each parameter. With these, runs are raced and extrapolated."""
        return None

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


@struct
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
            if (taken := _step(steps, state)) is None:
                return None
            value, following = taken
            objective.append(value)
            if done == iterations or _still_to_gain(objective) < tolerance:
                break
            state = following
            progress.update(done)
    return EMRun(state, np.array(objective))


def race_em(steps: EMSteps, starts: list[State], iterations: int, tolerance: float) -> list[EMRun]:
    """A run from each start that does not degenerate. Those that fall far behind end early."""
    if (units := steps.units) is None or not tolerance:
        return [run for start in starts if (run := run_em(steps, start, iterations, tolerance))]
    first = min(_FIRST_STEPS, iterations)
    runs = [run for start in starts if (run := run_em(steps, start, first, tolerance))]
    # In the first heat a run pauses once it is slow, so that no poor one is followed to its end.
    for worthwhile in (_WORTHWHILE, -math.inf):
        ranked, runs, rival = sorted(runs, key=lambda run: -run.objective[-1]), [], -math.inf
        for run in ranked:
            goals = tolerance, steps.patience, worthwhile, rival
            if end := _hastened(steps, units, run, iterations, partial(_is_over, *goals)):
                runs.append(end)
                rival = max(rival, end.objective[-1])
    return runs


def _is_over(
    tolerance: float,
    patience: float,
    worthwhile: float,
    rival: float,
    objective: list[float],
) -> bool:
    left, value = _still_to_gain(objective), objective[-1]
    if left < tolerance:
        return True
    hope = patience * (value - objective[-4]) / 3
    tied = left < _TIED and rival - _TIED < value < rival
    return tied or hope < max(worthwhile, rival - value)


def _hastened(
    steps: EMSteps,
    units: State,
    run: EMRun,
    iterations: int,
    is_over: Callable[[list[float]], bool],
) -> EMRun | None:
    """Go on with every third step extrapolated, if that gains."""
    objective, state = list(run.objective), run.state
    if len(objective) > iterations or is_over(objective):
        return run
    if (taken := _step(steps, state)) is None:
        return None
    extrapolation, plain = Extrapolation(units), 1
    with Progress("EM", iterations) as progress:
        # Only three plain steps in a row show how much is still to gain.
        while len(objective) <= iterations and (plain < 3 or not is_over(objective)):
            extrapolation.add(state, following := taken[1])
            taken = None
            if plain == 3 and len(objective) + 2 <= iterations:
                with np.errstate(all="ignore"):  # it may have left the parameters' range
                    taken, plain = _step(steps, state := extrapolation.guess()), 0
                if not (taken and taken[0] >= objective[-1]):
                    taken = None
                    extrapolation.reject()
            if (taken := taken or _step(steps, state := following)) is None:
                return None
            objective.append(taken[0])
            plain += 1
            progress.update(len(objective))
    return EMRun(state, np.array(objective))


def _step(steps: EMSteps, state: State) -> tuple[float, State] | None:
    """None if the parameters have degenerated."""
    try:
        value, following = steps.step(state)
    except np.linalg.LinAlgError:
        return None
    return (value, following) if math.isfinite(value) else None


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
