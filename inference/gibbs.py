"""Gibbs sampling of a mixture's assignments, or of a horseshoe's slopes."""

from dataclasses import dataclass, replace

import numpy as np

from posterity.core.checks import CheckKind
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.spec import whole_number
from posterity.core.variables import Variable
from posterity.inference.diagnostics.rhat_ess import rhat_ess_checks
from posterity.inference.limits.memory import refuse_long_chains
from posterity.inference.mcmc.chains import ChainEngine, chain_length
from posterity.inference.mcmc.gibbs_sweeps import gibbs_evidence, run_gibbs, spacing
from posterity.inference.mcmc.own_sweeps import OwnChains
from posterity.inference.particles.runs import LARGEST_ERROR
from posterity.problems.problem import Problem
from posterity.system.progress import tracked


@dataclass(frozen=True)
class Gibbs(ChainEngine):
    """Redraws each row's component given the others, and splits and merges components.

    Under a horseshoe, it redraws each slope with its scale, given the other scales.
    In a PyMC model whose discrete variables cannot be summed out, it alternates them with NUTS.
    Each chain discards `tune` draws, and makes `thin` sweeps for each draw.
    """

    thin: int = 6
    name = "gibbs"

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("thin", self.thin, most=1000)

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if problem.sweeps is not None:
            own = OwnChains(problem, self.chains, rng)
            own.warm_up(self.tune * self.thin)
            return next(own.runs(draws, self.thin))
        if (assignments := problem.assignments) is None:
            raise InputError(
                "Gibbs steps are for a horseshoe, or a GaussianMixture with Normal means and "
                "inverse-Wishart covariances, as by default, or with the conjugate prior. Use "
                "method 'smc'."
            )
        density, each = problem.density, chain_length(draws, self.chains)
        refuse_long_chains(density, each * self.chains)
        chains = assignments.particles(self.chains, rng)
        for _ in range(assignments.rows):
            chains.add_row()
        turns = tracked("Sampling", range(-self.tune, each), self.tune + each)
        swept = run_gibbs(chains, turns, self.thin, spacing(draws), rng)
        points = density.fold(swept.points.reshape(-1, density.size))
        values = density.constrain(points)
        diagnostics, checks = rhat_ess_checks(problem.variables, values, self.chains)
        if density.symmetry is not None:
            identified = density.symmetry.identified(points)
            variable = Variable("identified", {"quantity": tuple(range(identified.shape[1]))})
            checks = rhat_ess_checks([variable], {variable.name: identified}, self.chains)[1]
        posterior = Posterior(self.name, values, "chains", checks, None, self.chains, diagnostics)
        if not posterior.ok:
            return posterior
        parts = np.array_split(np.arange(self.chains), 2)
        halves = [[state.take(part) for state in swept.states] for part in parts]
        evidence = gibbs_evidence(density, assignments, swept.points, halves, rng)
        if evidence is None or not evidence.standard_error <= LARGEST_ERROR:
            return posterior.with_not_run(CheckKind.EVIDENCE)
        return replace(posterior, evidence=evidence)
