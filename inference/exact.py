"""The closed form."""

from dataclasses import dataclass

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import Evidence, Posterior, kept_draws
from posterity.core.variables import reported_rows
from posterity.problems.problem import Engine, Problem


@dataclass(frozen=True)
class Exact(Engine):
    """Analytic moments, quantiles and evidence, with independent draws."""

    name = "exact"

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        closed_form = problem.closed_form
        source = closed_form or problem.exact_draws
        if source is None:
            raise InputError(
                "This model has no closed form under these priors. Use method 'auto' or 'nuts'."
            )
        draws = kept_draws(problem.variables, draws)
        log_evidence = source.log_evidence
        ess = np.full(len(reported_rows(problem.variables)), float(draws))
        return Posterior(
            self.name,
            source.draw(draws, rng),
            "independent",
            closed_form.checks if closed_form else (),
            None if log_evidence is None else Evidence(log_evidence, 0.0, "exact"),
            diagnostics={"ess_bulk": ess},
            closed_form=closed_form,
        )
