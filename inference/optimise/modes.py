"""Find a density's modes, and the Gaussian that fits at each."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from posterity.core.checks import Check, CheckKind
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.densities.density import MOST_SEARCHED, Density, Symmetry
from posterity.densities.mode import Mode, newton, quasi_newton
from posterity.densities.preconditioners import DensePreconditioner
from posterity.inference.limits.memory import refuse_past
from posterity.inference.optimise.screening import MOST_SCREENED, Screen
from posterity.numerics.arrays import Array
from posterity.numerics.threads import parallel_map
from posterity.system.progress import tracked

_ROUGH_STEPS, _FEW_NEWTON_STEPS = 500, 8
_FAR_LOWER = 50.0  # in log density
_ONLY_BY_ROUNDING = 1e12  # a log density, as where huge log gammas fail to cancel
_BARRIER = 10.0  # in log density
_RIVAL_SHARE = 0.02
_NO_MASS = 1e-3  # a share that few draws would show
_ADDED_VARIANCE = 0.1
_MOST_ROUNDS = 8
_SAME_MODE = 0.5  # in posterior sds
_NEGLIGIBLE = 1e-6
_GAIN, _SPLIT, _LABELLED = 0.1, 3.0, 400  # in log mass; in posterior sds; draws
_REPEATS = 7  # for each mode. About one search in a thousand then ends with a copy missing
_FEW_CLIMBS, _MOST_CLIMBS = 40, 1000
_SEARCH_SECONDS, _VALUES_PER_CLIMB = 20.0, 100  # estimated from sizes
NO_FINITE_START = (
    "The log density is not finite at any starting point. Check that the data lie in "
    "the likelihood's range, and that the priors are on the data's scale."
)


def find_modes(
    density: Density, rng: np.random.Generator, *, by_height: bool = False
) -> list[Mode]:
    """The distinct modes that hold some mass, largest first.

    Where the modes are unknown, it adds starts for as long as they lead to new modes.
    If the highest point found is no sound mode, it is returned alone.
    """
    refuse_past(MOST_SEARCHED, density, "The search for the mode")
    found: list[Mode] = []
    starts = density.starts(rng)
    if density.symmetry is not None and density.geometry.unknown_modes:
        starts = _anchored(density, density.symmetry, starts, rng) or starts
    _climb(density, starts, found, by_height)
    funnel = density.geometry.may_have_funnel and not any(mode.definite for mode in found)
    screen = search = None
    if density.geometry.unknown_modes and density.size <= MOST_SCREENED and not funnel:
        screen = Screen(density, starts[0], rng)
        for _ in range(_MOST_ROUNDS):
            known = [mode for mode in found if mode.definite]
            best = max(known, key=lambda mode: mode.value).laplace if known else None
            _climb(density, screen.starts(best), found, by_height)
            if sum(mode.definite for mode in found) == len(known):
                break
    if not found:
        raise InputError(NO_FINITE_START)
    highest = max(found, key=lambda mode: mode.value)
    if by_height or not highest.definite:
        return [highest]
    if density.geometry.unknown_modes and len(_with_share(found, _RIVAL_SHARE)) > 1:
        search = _search_further(density, screen or Screen(density, starts[0], rng), found)
    largest, *others = _with_share(found, _NEGLIGIBLE)
    return [replace(largest, search=search), *others]


def _anchored(
    density: Density,
    symmetry: Symmetry,
    starts: list[DensePreconditioner],
    rng: np.random.Generator,
) -> list[DensePreconditioner]:
    """Learn a mixture's labels at its best solution. Return a start at each one that has mass.

    A poor solution has two components on one cluster, and one on two. So components are moved for
    as long as that gains (Ueda et al., 2000).
    """
    found: list[Mode] = []
    best = -math.inf
    for _ in range(_MOST_ROUNDS):
        _climb(density, starts, found, False)
        if not (modes := _with_share(found, _NEGLIGIBLE)) or modes[0].log_mass < best + _GAIN:
            break
        best, gaussian = modes[0].log_mass, modes[0].laplace
        axes = np.diag(np.linalg.norm(gaussian.axes, axis=1))
        points = symmetry.splits(gaussian.shift, rng)
        points += _SPLIT * rng.standard_normal(points.shape) @ axes
        starts = [DensePreconditioner(point, axes) for point in points]
    if modes:  # the same draws for every seed and engine, so that their labels agree
        z = np.random.default_rng(0).standard_normal((_LABELLED, density.size))
        symmetry.learn(modes[0].laplace.place(z))
    return [mode.laplace for mode in modes]


def _with_share(found: list[Mode], least: float) -> list[Mode]:
    """The sound modes that have this share of the largest one's mass, largest first."""
    modes = sorted((mode for mode in found if mode.definite), key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass - modes[0].log_mass > math.log(least)]


def _search_further(density: Density, screen: Screen, found: list[Mode]) -> Check:
    """Climb from further draws until they only find again the modes that matter.

    Copies of a mode, such as a mixture's orders, are equally easy to reach. With m of them known, r
    climbs in a row end at one of those with probability about e^(−r/m) if a copy is still missing.
    """
    rivals = _with_share(found, _RIVAL_SHARE)
    affordable = int(_SEARCH_SECONDS / (_VALUES_PER_CLIMB * density.seconds_each))
    most, repeats, successes = min(max(affordable, _FEW_CLIMBS), _MOST_CLIMBS), 0, 0
    for climb in tracked("Searching for more modes", range(1, most + 1), most):
        end = _climb(density, screen.starts(None, 1), found, False)
        known, rivals = rivals, _with_share(found, _RIVAL_SHARE)
        success = bool(end) and end[0] in rivals
        successes += success
        repeats = repeats + success if rivals == known else 0
        lacking = _REPEATS * len(rivals) - repeats
        hopeless = climb >= _FEW_CLIMBS and lacking > (most - climb) * successes / climb
        if lacking <= 0 or hopeless:
            break
    advice = (
        "The search kept finding new modes, so the draws hold only part of the posterior. If they "
        "are the orders of a mixture's components, give every component the same prior, and they "
        "will be relabelled. Otherwise give priors that tell the modes apart."
    )
    return Check.at_least(CheckKind.MODE_REPEATS, repeats / len(rivals), _REPEATS, advice)


def _climb(
    density: Density, starts: list[DensePreconditioner], found: list[Mode], by_height: bool
) -> list[Mode]:
    """Add to `found` the new modes that these starts lead to. Return each that one reached."""
    searches = (parallel_map if density.geometry.worth_threads else map)(
        partial(_rough_ascent, density), starts
    )
    ends, reached = list(tracked("Searching for the mode", searches, len(starts))), []
    for (value, end), start in sorted(zip(ends, starts, strict=True), key=lambda end: -end[0][0]):
        point = density.fold(end[None])[0]
        lower = any(mode.converged and value < mode.value - _FAR_LOWER for mode in found)
        if value == -math.inf or (lower and not density.geometry.cheap_hessian):
            continue
        if known := _known(point, found):
            reached.append(known)
            continue
        # An end below a sound mode may lie down a funnel, where Newton's method only wanders.
        beaten = density.geometry.may_have_funnel and any(
            m.definite and m.value > value for m in found
        )
        climb = partial(newton, steps=_FEW_NEWTON_STEPS) if beaten else newton
        mode = climb(density, DensePreconditioner(point, start.axes), point_only=by_height)
        if not (known := _known(mode.laplace.shift, found)):
            found.append(mode if mode.definite else _guess(mode, start, by_height))
        reached.append(known or found[-1])
        if density.geometry.may_have_funnel and not (by_height or found[0].definite):
            break  # the highest end is down a funnel, and lower ones would only follow it
    return reached


def significant_modes(modes: list[Mode]) -> list[Mode]:
    """The largest, those with 2% of its mass, and smaller ones far enough away to change an sd."""
    if len(modes) < 2:
        return modes
    first, kept = modes[0].laplace, modes[:1]
    for mode in modes[1:]:
        distance = np.abs((mode.laplace.shift - first.shift) / np.linalg.norm(first.axes, axis=1))
        share = math.exp(mode.log_mass - modes[0].log_mass)
        if share > _RIVAL_SHARE or (
            share > _NO_MASS and share * distance.max() ** 2 > _ADDED_VARIANCE
        ):
            kept.append(mode)
    return kept


def with_search_limit(posterior: Posterior, density: Density) -> Posterior:
    """List the search as not run, if a density that may hide a mode was too large for it."""
    unscreened = density.geometry.unknown_modes and density.size > MOST_SCREENED
    unsearched = density.symmetry is not None and not density.suits_search
    return posterior.with_not_run(CheckKind.MODE_SEARCH) if unscreened or unsearched else posterior


def with_search_check(posterior: Posterior, modes: Sequence[Mode]) -> Posterior:
    """With modes missing, an evidence would be too low by far more than its error."""
    if not modes or (check := modes[0].search) is None:
        return posterior
    evidence = posterior.evidence if check.passed else None
    return replace(posterior, checks=(*posterior.checks, check), evidence=evidence)


def with_rivals(posterior: Posterior, density: Density, modes: list[Mode]) -> Posterior:
    """Add the search's verdict, and check that a mixture has one solution up to relabelling."""
    posterior = with_search_check(with_search_limit(posterior, density), modes)
    if not (density.is_known_mixture and modes):
        return posterior
    share = 0.0
    if len(modes) > 1:
        steps = np.linspace(0, 1, 9)[:, None]
        masses = np.exp([mode.log_mass - modes[0].log_mass for mode in modes])
        for mode, mass in zip(modes[1:], masses[1:] / masses.sum(), strict=True):
            path = density.values(steps * mode.laplace.shift + (1 - steps) * modes[0].laplace.shift)
            if path.min() < min(mode.value, modes[0].value) - _BARRIER:
                share += mass
    advice = (
        "The data support truly different solutions, which this method cannot weigh. Use method "
        "'smc', or look at the best solution alone with method 'em'."
    )
    check = Check.at_most("share of other modes", share, _RIVAL_SHARE, advice)
    return posterior.with_checks(check)


def overlap_checks(
    density: Density, modes: list[Mode], rng: np.random.Generator
) -> tuple[Check, ...]:
    """Mass that a mode spills past its copy's edge is folded to where no proposal may reach."""
    if density.symmetry is None or density.is_known_mixture:
        return ()
    z = rng.standard_normal((_LABELLED, density.size))
    spilt = [1 - density.symmetry.is_folded(mode.laplace.place(z)).mean() for mode in modes]
    share = np.average(spilt, weights=np.exp([m.log_mass - modes[0].log_mass for m in modes]))
    advice = "The components are too alike for this method. Use method 'nuts' or 'smc'."
    return (Check.at_most("overlap of the components", share, _RIVAL_SHARE, advice),)


def _guess(mode: Mode, start: DensePreconditioner, keep_point: bool) -> Mode:
    """A failed search may end deep in a funnel, which is no place to sample from."""
    resolved = (np.diag(mode.laplace.axes) > 1e-14 * np.abs(mode.laplace.shift)).all()
    point = mode.laplace.shift if (mode.converged and resolved) or keep_point else start.shift
    return replace(mode, laplace=DensePreconditioner(point, start.axes), definite=False)


def _known(point: Array, modes: list[Mode]) -> Mode | None:
    near = (m for m in modes if m.definite and np.linalg.norm(m.laplace.locate(point)) < _SAME_MODE)
    return next(near, None)


def _rough_ascent(density: Density, start: DensePreconditioner) -> tuple[float, Array]:
    """The value and the point where L-BFGS ends, or −∞ for a start that cannot be used."""
    value, end = quasi_newton(density, start, 0 if density.geometry.cheap_hessian else _ROUGH_STEPS)
    is_noise = value > _ONLY_BY_ROUNDING and density.geometry.unknown_modes
    return -math.inf if is_noise else value, end
