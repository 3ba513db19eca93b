"""What a report learns beyond the fit itself, and the verdict that follows from it."""

import math
from dataclasses import dataclass

import numpy as np

from posterity.core.errors import InputError
from posterity.core.variables import effect_count
from posterity.densities.tuned import TunedDensity
from posterity.evaluation.predictive_checks import PredictiveCheck, check_posterior
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.inference import Quadrature
from posterity.problems.problem import Problem
from posterity.verification import Verification
from posterity.verification.calls import verify_briefly, verify_problem

# Within these, verifying takes a second or two.
_QUICK_PARAMETERS, _QUICK_EFFECTS, _QUICK_ROWS, _QUICK_CELLS = 30, 150, 20_000, 20_000
_VERIFIED_DRAWS = 4000
_REPLICATED_ROWS = 2_000_000
_SURPRISING = 0.01


@dataclass(frozen=True, eq=False)
class Assessment:
    result: Result
    verification: Verification | str
    """The verification, or why there is none."""
    replicates: PredictiveCheck | str | None
    """The posterior predictive check, or why it did not run. None if it does not apply."""

    @classmethod
    def of(cls, fit: Fit, verify: bool | Verification | None) -> "Assessment":
        result = result_of(fit)
        return cls(result, _verification(result, verify), _replicates(fit))

    @property
    def _sound(self) -> bool:
        found = self.verification
        return not isinstance(found, str) and all(check.passed for check in found.checks)

    @property
    def _contradicted(self) -> bool:
        """Whether the fit's own method missed a sound reference."""
        if isinstance(self.verification, str) or not self._sound:
            return False
        verdicts = self.verification.table["verdict"]
        return verdicts.get(self.result.posterior.method) in ("off", "wrong")

    @property
    def ok(self) -> bool:
        verified = isinstance(self.verification, str) or self.verification.ok
        return self.result.posterior.ok and verified and not self._contradicted

    @property
    def headline(self) -> str:
        if not self.result.posterior.ok or self._contradicted:
            return "Do not trust this fit."
        if not self.ok:
            return "Treat this fit with caution: its checks passed, but verification did not."
        return "The computation can be trusted."

    @property
    def advice(self) -> list[str]:
        posterior, verification = self.result.posterior, self.verification
        lines = [str(check) for check in posterior.checks if not check.passed]
        if not lines:
            lines = [f"Every check of the method ({posterior.method}) passed."]
            lines = (
                lines if posterior.checks else [f"The method ({posterior.method}) has no checks."]
            )
        if isinstance(verification, str):
            lines.append("It was not compared with other engines.")
        else:
            method, reference = posterior.method, verification.reference
            if self._contradicted:
                lines.append(f"The method {method} missed the reference ({reference}).")
            elif method != "exact" and method not in verification.table.index:
                lines.append(f"The verification covers other engines, and not {method}.")
            elif self.ok:
                lines.append(f"Verified against this reference: {reference}.")
            if not verification.ok:
                lines.append(verification.conclusion)
            table = verification.table
            right = table.index[(table["verdict"] == "right") & table["own_checks_ok"]]
            if not self.ok and len(right) and self._sound:
                lines.append(f"These engines gave the right answer: {', '.join(right)}.")
        if posterior.kind == "point":
            lines.append("It is a single point, and says nothing of its own uncertainty.")
        if isinstance(self.replicates, str):
            lines.append(f"The predictive check did not run. {self.replicates}")
        elif self.replicates is not None:
            table = self.replicates.table
            if odd := list(table.index[table["p_value"] < _SURPRISING]):
                named = ", ".join(odd[:4]) + ", …" * (len(odd) > 4)
                lines.append(
                    f"The model may not suit the data: it seldom makes data with this {named}. "
                    "See the predictive check."
                )
        return lines


def _verification(result: Result, verify: object) -> Verification | str:
    if isinstance(verify, Verification):
        if not result.problem.is_same_as(verify._problem):
            raise InputError("This verification is of another model or other rows than the fit.")
        return verify
    if not isinstance(verify, bool | None):
        raise InputError(
            f"verify must be True, False or a result of po.verify, not {verify!r:.80}."
        )
    if verify is False:
        return "It was left out on request."
    try:
        result.refuse_pooled("Verifying", "Give po.verify one of the copies.")
        if reason := (problem := result.problem).why_unverifiable:
            raise InputError(reason)
        if verify:
            return verify_problem(problem, None, _VERIFIED_DRAWS, result.seed)
        cure = "To run it anyway, use verify=True, or --verify on the command line."
        if result.posterior.kind == "point":
            return f"It compares posteriors, and this fit is a point. {cure}"
        if not _is_quick(problem):
            return f"It would take longer than the rest of the report. {cure}"
        return verify_briefly(problem, result.posterior.method, _VERIFIED_DRAWS, result.seed)
    except InputError as error:
        if verify:
            raise
        return str(error)


def _is_quick(problem: Problem) -> bool:
    rows = problem.observations.count
    if problem.needs_sweeps or problem.assignments is not None:
        return False
    effects = effect_count(problem.variables)
    if problem.marginal is not None and rows <= _QUICK_ROWS // 10:
        density = problem.marginal.density
        # Past two parameters, the reference may be a fine grid, or NUTS over all the effects.
        is_small = effects <= _QUICK_EFFECTS and problem.marginal.cost <= _QUICK_CELLS
        most = _QUICK_PARAMETERS // 3 if is_small else 2
        return density.size <= most and not density.geometry.slow_values
    if rows > _QUICK_ROWS or effects > _QUICK_PARAMETERS:  # known without building a density
        return False
    density = problem.density
    if not isinstance(density, TunedDensity):  # a long NUTS run through Python takes minutes
        return density.size <= Quadrature.most_parameters and rows <= _QUICK_ROWS // 10
    return density.size <= _QUICK_PARAMETERS and density.likelihood.cost <= _QUICK_CELLS


def _replicates(fit: Fit) -> PredictiveCheck | str | None:
    result = result_of(fit)
    if result.posterior.kind == "point":
        return None
    if (cost := result.problem.observations.replica_cost) is None:
        return None
    draws = min(max(math.floor(_REPLICATED_ROWS / max(cost, 1)), 20), 500)
    try:
        with np.errstate(all="ignore"):
            return check_posterior(fit, seed=result.seed, draws=draws)
    except InputError as error:
        return str(error)
