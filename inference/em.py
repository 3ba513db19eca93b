"""Expectation maximisation (Dempster, Laird and Rubin)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.core.checks import Check
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.spec import number, whole_number
from posterity.problems.em import given_start, race_em
from posterity.problems.problem import Engine, Problem

_CONVERGED = 1e-3  # in log density: the point is then within 0.05 posterior sds of the mode


@dataclass(frozen=True)
class EM(Engine):
    """The best of several starts. It finds the mode, or with `priors=False` the maximum likelihood.

    It stops when the objective has less than `tolerance` still to gain. `start` gives the first
    value of each parameter. The objective at each step is kept as the record `objective`.
    """

    starts: int = 10
    iterations: int = 5000
    tolerance: float = 1e-7
    priors: bool = True
    start: Mapping[str, Any] | None = None

    name = "em"
    approximate = True

    def __post_init__(self) -> None:
        whole_number("starts", self.starts, most=1000)
        whole_number("iterations", self.iterations, most=10_000_000)
        if number("tolerance", self.tolerance) < 0:
            raise InputError(f"tolerance must be 0 or more, not {self.tolerance}.")

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if (steps := problem.em_steps(self.priors)) is None:
            raise InputError("This model has no EM step. For a point, use method 'map'.")
        if self.start is None:
            starts = steps.starts(self.starts, rng)
        else:
            starts = [given_start(steps, self.start, steps.starts(1, rng)[0])]
        runs = race_em(steps, starts, self.iterations, self.tolerance)
        ends = [(run, steps.checks(run.state)) for run in runs]
        if not ends:
            raise InputError(
                "From every start the fit collapsed onto a few rows, where the likelihood has no "
                "maximum. Use method 'em' with the default priors, or fewer components."
            )
        best, checks = max(
            ends, key=lambda end: (all(check.passed for check in end[1]), end[0].objective[-1])
        )
        advice = "EM was still climbing. Raise its iterations, or use method 'map'."
        converged = Check.at_most("gain left to EM", best.still_to_gain, _CONVERGED, advice)
        return Posterior(
            self.name,
            steps.parameters(best.state),
            "point",
            (converged, *checks),
            records={"objective": best.objective},
        )
