"""Laplace's approximation."""

from dataclasses import dataclass

import numpy as np

from posterity.core.checks import Check
from posterity.core.posterior import Evidence, Posterior
from posterity.inference.collapsing import on_marginal
from posterity.inference.diagnostics.reweighting import CheckedGaussian
from posterity.inference.optimise.modes import find_modes, with_search_limit
from posterity.problems.problem import Engine, Problem


@dataclass(frozen=True)
class Laplace(Engine):
    """N(u*, H⁻¹) at the mode u* in the unconstrained space, Jacobian included."""

    name = "laplace"
    approximate = True

    @on_marginal
    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if (found := problem.ensemble(draws, rng)) is not None:  # no Gaussian describes it
            return found
        modes = find_modes(problem.density, rng)
        mode = modes[0]
        advice = "The posterior has no peak that a Gaussian describes. Use method 'nuts'."
        check = Check.at_least("Hessian definite", mode.definite, True, advice)
        evidence = Evidence(mode.log_mass + problem.density.log_copies, 0.0, "approximation")
        checked = CheckedGaussian(problem, mode.laplace, modes, rng)
        found = checked.posterior(self.name, check, evidence, draws, rng)
        return with_search_limit(found, problem.density)
