"""The methods that `auto` tries, in order.

A stage offers its attempts to the `Search`, and returns True to end it. It returns False at once
where its method does not suit. To add a method, write a stage and list it in `STAGES`. A
stage imports its engine only when it runs, since most fits need just one.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import replace

import numpy as np

from posterity.core.checks import CheckKind
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.densities.tuned import TunedDensity
from posterity.inference.attempts import Search, smallest_ess
from posterity.inference.diagnostics.balanced_resampling import lacks_only_draws
from posterity.inference.diagnostics.normality import suits_importance, suits_lockstep
from posterity.inference.importance import Importance
from posterity.inference.limits.allowance import Allowance, SpentError
from posterity.inference.mcmc.centring import recentred
from posterity.inference.mcmc.whitening import is_true_mode
from posterity.inference.optimise.modes import significant_modes, with_rivals, with_search_check
from posterity.inference.proposals.importance_weights import LEAST_ESS
from posterity.numerics.threads import OutOfTime, time_limit

_GRID_SECONDS, _PARTICLE_SECONDS, _QUICK_SWEEP_SECONDS = 1.0, 120.0, 3e-3
_DEAR_SECONDS = 0.01
_MOST_EMULATED = 60  # parameters
_SWEEP_CHAINS, _TUNING_SWEEPS, _SWEEP_SECONDS = 4, 300, 30.0
_AGREEING_ESS = 600  # with less, R-hat often fails by chance
_WIDE_MIXTURE = 200  # parameters
_MANY_REWRITTEN = 30  # with more parameters, adapting a proposal takes longer than NUTS does
_LAPLACE_DRAWS = 200


def _learn_the_centring(search: Search) -> bool:
    """Of a user's own model. The later stages work in the new coordinates."""
    search.problem = recentred(search.problem, search.rng)
    return False


def _own_sweeps(search: Search) -> bool:
    """Ever more sweeps between the draws. Where they are dear, passing the checks will do."""
    if search.problem.sweeps is None:
        return False
    from posterity.inference.mcmc.own_sweeps import OwnChains

    with time_limit(None):  # a run that is cut short needs some points
        chains, draws = OwnChains(search.problem, _SWEEP_CHAINS, search.rng), search.ample_draws
    try:
        per_ess = chains.warm_up(_TUNING_SWEEPS, _SWEEP_SECONDS / 20)
        affordable = _SWEEP_SECONDS / (draws * chains.sweeps.seconds_each)
        if 4 * search.goal * per_ess / draws > affordable:
            search.goal = search.ess or LEAST_ESS
        budget = (
            min(search.budget, 2)
            if search.problem.needs_sweeps and not search.ess
            else search.budget
        )
        aim, most = 1.3 * max(search.goal, _AGREEING_ESS), budget * max(affordable, 1)

        def wider_spacing(found: Posterior) -> int | None:
            thin = chains.thin * np.clip(aim / max(smallest_ess(found), 1), 1.4, 4)
            return math.ceil(min(thin, most)) if 1.4 * chains.thin <= most else None

        runs = chains.runs(draws, math.ceil(min(aim * per_ess / draws, affordable)))
        _continued(search, runs, wider_spacing)
    except OutOfTime:
        search.offer(chains.unfinished())
        raise
    return True


def _importance_on_the_marginal(search: Search) -> bool:
    """The model integrates out all but a few parameters, such as its group sds."""
    marginal = search.problem.marginal
    return marginal is not None and marginal.suits_importance and _importance(search.on_marginal())


def _one_block(search: Search) -> bool:
    """For Gaussian terms."""
    problem = search.problem
    if problem.density.blocked is None:
        return False
    from posterity.inference.one_block import OneBlock

    if not problem.density.suits_search:  # it is large, so draws are dear
        search.goal = search.ess or LEAST_ESS
    return _continued(search, OneBlock().runs(problem, search.ample_draws, search.rng))


def _hmc(search: Search) -> bool:
    """For many coefficients under a concave log-likelihood."""
    problem, modes = search.problem, search.modes
    if not (modes and modes[0].definite and suits_lockstep(problem.density)):
        return False
    from posterity.inference.hmc import HMC

    return _continued(search, HMC().runs(problem, modes[0], search.ample_draws, search.rng))


def _continued(
    search: Search,
    runs: Generator[Posterior, int],
    longer: Callable[[Posterior], int | None] | None = None,
) -> bool:
    """A near miss goes on with the same chains, to more draws unless `longer` says what to send."""
    from posterity.inference.mcmc.chains import longer_run

    def more_draws(found: Posterior) -> int | None:
        most = min(search.most_draws, found.size + search.allowance.draws_left)
        return longer_run(found, smallest_ess(found), search.goal, most)

    found = next(runs)
    while not search.offer(found):
        if not (length := (longer or more_draws)(found)):
            return found.ok
        del found  # its draws may fill much of the memory
        search.forget_failure()
        found = runs.send(length)
    return True


def _smc_on_the_marginal(search: Search) -> bool:
    """Chains over all the effects seldom cross between its arms."""
    marginal = search.problem.marginal
    if marginal is None or not marginal.has_arms or marginal.density.geometry.slow_values:
        return False
    for draws in search.ample_draws, search.most_draws // 2:
        own = replace(search.on_marginal(), draws=draws, ess=draws // 4)
        if (found := _smc(own)) is None or found.failed != {CheckKind.SD_ERROR}:
            break
    return found is not None and found.ok and own.offer(found)


def _emulation(search: Search) -> bool:
    """For a dear likelihood. If it fails, a sampler follows only where that takes minutes."""
    density = search.problem.density
    is_dear = isinstance(density, TunedDensity) and density.likelihood.plateaus is not None
    if not is_dear or density.size > _MOST_EMULATED:
        return False
    from posterity.inference.emulation import emulated

    found = emulated(search.problem, search.ample_draws, search.rng)
    if search.offer(found) or density.seconds_each > _DEAR_SECONDS:
        return True
    return not all(check.passed for check in search.problem.checks(found))  # as any method would


def _quadrature_for_unknown_modes(search: Search) -> bool:
    """A grid can show mass far from every mode, and importance weights cannot."""
    return search.geometry.unknown_modes and _quadrature(search)


def _smc_for_a_hard_mixture(search: Search) -> bool:
    """A search would miss modes, or take longer than Gibbs steps do."""
    hard = search.geometry.starts_disagree or search.problem.density.size > _WIDE_MIXTURE
    return hard and _has_quick_sweeps(search) and _offer_smc(search)


def _importance(search: Search) -> bool:
    problem, modes, density = search.problem, search.modes, search.problem.density
    if not modes or density.size > Importance.most_parameters:
        return False
    if problem.rewrites and density.size > _MANY_REWRITTEN and len(modes) == 1:
        return False
    if not (is_true_mode(density, modes[0]) and suits_importance(density, modes[0].laplace)):
        return False
    engine = Importance(ess=search.goal, budget=search.budget)
    found = engine.from_modes(problem, modes, search.ample_draws, search.rng)
    if search.offer(with_rivals(found, density, modes)):
        return True
    if lacks_only_draws(found) and search.most_draws > search.ample_draws:
        found = replace(engine, budget=2).from_modes(problem, modes, search.most_draws, search.rng)
        if search.offer(with_rivals(found, density, modes)):
            return True
    # A mode that is too rare for these draws is too rare for any other sampler's.
    return len(modes) > 1 and lacks_only_draws(found)


def _quadrature_for_known_modes(search: Search) -> bool:
    unsuited = search.geometry.unknown_modes or search.problem.density.symmetry is not None
    return not unsuited and _quadrature(search)


def _smc_for_several_modes(search: Search) -> bool:
    modes, density = significant_modes(search.modes), search.problem.density
    # Peaks of a funnel are seldom apart. Chains start at each, and show it if they are.
    several = len(modes) > 1 and any(is_true_mode(density, mode) for mode in modes)
    suited = several or _needs_gibbs_steps(search)
    return suited and not search.ran_smc and _offer_smc(search)


def _offer_smc(search: Search) -> bool:
    if (found := _smc(search)) is None:
        return False
    # Chains that cannot split or merge a mixture's components would only seem to agree.
    assignments = search.problem.assignments
    return search.offer(found) or (assignments is not None and assignments.nearly_exact)


def _nuts(search: Search) -> bool:
    from posterity.inference.nuts import NUTS

    if not search.modes:  # it is too large for a search, so settle for passing the checks
        search.goal = search.ess or LEAST_ESS
    given = search.problem, search.modes, search.ample_draws, search.rng, search.allowance
    return _continued(search, NUTS().runs(*given, brief=True))


def _smc_where_chains_disagree(search: Search) -> bool:
    """They may have found modes that the search missed. If SMC fails too, their checks say more."""
    found = None if search.has_sound_attempt or search.ran_smc else _smc(search)
    return found is not None and found.ok and search.offer(found)


STAGES: tuple[Callable[[Search], bool], ...] = (
    _learn_the_centring,
    _own_sweeps,
    _importance_on_the_marginal,
    _smc_on_the_marginal,
    _one_block,
    _emulation,
    _quadrature_for_unknown_modes,
    _smc_for_a_hard_mixture,
    _importance,
    _quadrature_for_known_modes,
    _smc_for_several_modes,
    _hmc,
    _nuts,
    _smc_where_chains_disagree,
)


def _quadrature(search: Search) -> bool:
    from posterity.inference.quadrature import Quadrature

    problem, modes = search.problem, search.modes
    if not (modes and modes[0].converged and problem.density.size <= Quadrature.most_parameters):
        return False
    try:
        allowance = Allowance(_GRID_SECONDS)
        found = Quadrature().from_modes(problem, modes, search.draws, search.rng, allowance)
    except SpentError:
        return False
    return search.offer(found)


def _smc(search: Search) -> Posterior | None:
    """None if it would take too long, or the prior cannot be drawn from."""
    from posterity.inference.smc import SMC

    engine = SMC(ess=search.ess or LEAST_ESS)
    allowance = search.allowance if search.is_limited else Allowance(_PARTICLE_SECONDS)
    modes = search.modes if search.problem.assignments is None else []
    try:
        engine.refuse_unsuited(search.problem)
        found = engine.from_modes(search.problem, modes, search.draws, search.rng, allowance)
    except (SpentError, InputError):
        return None
    search.ran_smc = True
    return with_search_check(found, modes)


def _has_quick_sweeps(search: Search) -> bool:
    assignments = search.problem.assignments
    return assignments is not None and assignments.seconds_each <= _QUICK_SWEEP_SECONDS


def _needs_gibbs_steps(search: Search) -> bool:
    """For a mixture. NUTS serves only where they are slow, and every component is distinct."""
    modes, density = search.modes, search.problem.density
    if search.problem.assignments is None:
        return False
    if _has_quick_sweeps(search) or not (modes and modes[0].definite):
        return True
    z = np.random.default_rng(0).standard_normal((_LAPLACE_DRAWS, density.size))
    checks = density.proposal_checks(density.constrain(modes[0].laplace.place(z)))
    return not all(check.passed for check in checks)
