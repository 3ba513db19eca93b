"""Whether a sampler's draws reach far enough into the posterior's tails.

A narrow peak may stand on a low, wide plateau. Neither R-hat nor Pareto k sees a plateau that no
draw has visited, yet a thousandth of the mass out there can double an sd. If a few draws do get
there, they alone set the sd.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from posterity.core.checks import Check, CheckKind
from posterity.core.posterior import ROUGH_SD, Evidence, Posterior, varying
from posterity.core.variables import reported_and_effects
from posterity.densities.density import Density
from posterity.densities.mode import Mode
from posterity.densities.preconditioners import DensePreconditioner
from posterity.inference.diagnostics.reweighting import LARGEST_SD_CHANGE
from posterity.inference.proposals.importance_weights import NO_WEIGHT
from posterity.inference.proposals.student_t import Student, StudentMixture
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks, parallel_map
from posterity.problems.problem import Problem

_RAYS, _STRETCHES = 24, np.array([2.0, 4.0, 8.0, 16.0])
_AXIS_STRETCHES, _AXIS_WIDTHS, _MOST_AXES = np.array([-8, -2, 2, 8]), np.array([2, 10]), 6
_SUSPICIOUS, _SUSPICIOUS_AXIS = math.log(1e-3), math.log(0.01)
_PROBES, _PROBES_PER_PLACE, _WIDTHS = 4000, 200, (3, 10, 30)
_MOST_TURNS, _HEAVIEST, _NEAR = 4, 8, (0.3, 1.5)  # the last are in sds
_CLEAR = 3.0  # standard errors
_DRAWS_PER_DIMENSION, _FEW_DIMENSIONS = 10, 6
_VALUES_PER_TASK = 2**18


def with_tail_checks(
    posterior: Posterior,
    problem: Problem,
    points: Array,
    total: Evidence | None,
    rng: np.random.Generator,
    modes: Sequence[Mode] = (),
    sd_checks: Sequence[Check] = (),
) -> Posterior:
    """`points` are the draws, unconstrained, and `total` is the density's integral.

    `modes` are the known ones. `sd_checks` are given by a sampler that has judged its own sds.
    """
    sd_checks = sd_checks or [sd_error_check(largest_sd_error(posterior, problem, points))]
    posterior = posterior.with_checks(*sd_checks)
    # The probes need the draws' covariance, and the total mass to compare theirs with.
    few = len(np.unique(points[:, 0])) < _DRAWS_PER_DIMENSION * points.shape[1]
    if total is None or few or not np.ptp(points, axis=0).all():
        return posterior.with_not_run(CheckKind.SD_BEYOND)
    beyond = _beyond(problem, posterior, points, total.log_value, modes, rng)
    return posterior.with_checks(beyond)


def largest_sd_error(posterior: Posterior, problem: Problem, points: Array) -> float:
    """The relative Monte Carlo error, from the draws alone."""
    tasks = [
        part[:, some]
        for part in _checked_parts(problem, points, posterior.draws)
        for some in blocks(part.shape[1], _VALUES_PER_TASK // len(part))
    ]
    return float(np.fmax.reduce(np.concatenate([[0.0], *parallel_map(posterior.sd_errors, tasks)])))


def sd_error_check(error: float, limit: float = ROUGH_SD) -> Check:
    advice = "A few far draws set an sd. Ask for more draws, or give firmer priors."
    return Check.at_most(CheckKind.SD_ERROR, error, limit, advice)


def checked_quantities(problem: Problem, points: Array, values: Parameters | None = None) -> Array:
    """The quantities whose sds are checked. `values` are the constrained points, if known."""
    return np.hstack(_checked_parts(problem, points, values))


def _checked_parts(problem: Problem, points: Array, values: Parameters | None) -> list[Array]:
    """A positive parameter may have no sd, so its log is used unless its prior promises one."""
    if not problem.density.geometry.light_tailed:
        return [problem.density.judged(points)]
    variables = [variable for variable in problem.variables if not variable.has_plateau]
    return reported_and_effects(variables, values or problem.density.constrain(points))


def _beyond(
    problem: Problem,
    posterior: Posterior,
    points: Array,
    log_total: float,
    modes: Sequence[Mode],
    rng: np.random.Generator,
) -> Check:
    """How much the mass that lies past the draws would add to an sd."""
    density = problem.density
    mean = points.mean(axis=0)
    z, root = np.linalg.qr((points - mean) / math.sqrt(len(points)))
    z, gaussian = z * math.sqrt(len(points)), DensePreconditioner(mean, root.T)
    radii, growth = np.linalg.norm(z, axis=1), 0.0
    outermost = z[np.unique(radii, return_index=True)[1][-_RAYS:]]
    rays = outermost / np.linalg.norm(outermost, axis=1, keepdims=True)
    shares = _shell_shares(density, gaussian, rays, radii.max()) - log_total
    # In a few dimensions, the probes lie close enough together to replace the outermost draws.
    # There chains are always probed: they can miss a nearby plateau, and probing adds little time.
    few = density.size <= _FEW_DIMENSIONS
    # Rays miss a narrow mode. Importance sampling covers every known mode, but chains may not.
    others = [Student(mode.laplace, 4) for mode in modes[1:]]
    uncovered = bool(others) and posterior.kind != "resampled" and not density.is_known_mixture
    others += (plateaus := _along_axes(density, gaussian, radii.max()))
    if (few and posterior.kind == "chains") or uncovered or plateaus or shares.max() > _SUSPICIOUS:
        ray, edge = rays[shares.argmax()], np.quantile(radii, 0.98 if few else 0.998)
        shapes = [width * np.eye(density.size) for width in _WIDTHS]
        shapes += [1.5 * np.eye(density.size) + width * np.outer(ray, ray) for width in _WIDTHS]
        wide = [Student(DensePreconditioner(mean, gaussian.axes @ shape), 4) for shape in shapes]
        counts = np.repeat([_PROBES // len(wide), _PROBES_PER_PLACE], [len(wide), len(others)])
        proposal = StudentMixture([*wide, *others], counts / counts.sum())
        drawn = checked_quantities(problem, points, posterior.draws)
        centre, varies = drawn.mean(axis=0), varying(drawn)
        variances = drawn.var(axis=0)[varies]

        def squares(quantities: Array) -> Array:
            return np.asarray((quantities - centre)[:, varies] ** 2 / variances)

        def far_terms(probes: Array, log_proposal: Array) -> tuple[Array, Array]:
            """Each one's log density, which is −∞ within the edge, and its squared z-scores."""
            far = np.linalg.norm(gaussian.locate(probes), axis=1) > edge
            values, own = np.full(len(probes), -np.inf), np.zeros((len(probes), len(variances)))
            values[far] = density.folded_values(probes[far]) - log_total
            used = values - log_proposal > math.log(NO_WEIGHT)
            own[used] = squares(checked_quantities(problem, probes[used]))
            return values, own

        seen = squares(drawn[radii > edge]).sum(axis=0) / len(points)
        added = _added_variance(far_terms, proposal, counts.sum(), gaussian.axes, seen, rng)
        growth = math.sqrt(1 + added) - 1
    advice = (
        "The posterior has a far tail or mode that the draws missed, so its sds are too small. "
        "Ask NUTS for more draws, or give firmer priors."
    )
    return Check.at_most(CheckKind.SD_BEYOND, growth, LARGEST_SD_CHANGE, advice)


def _added_variance(
    far_terms: Callable[[Array, Array], tuple[Array, Array]],
    proposal: StudentMixture,
    count: int,
    axes: Array,
    seen: Array,
    rng: np.random.Generator,
) -> float:
    """The largest share by which the probes raise a variance, beyond what the draws have `seen`.

    One heavy probe may have met a mode, or only a gap in the proposal. While such probes could
    decide the verdict, more are drawn around them, and all are weighed as from one mixture.
    """
    log_proposal = proposal.log_density(probes := proposal.draw(count, rng))
    (values, squares), limit = far_terms(probes, log_proposal), (1 + LARGEST_SD_CHANGE) ** 2 - 1
    for turn in range(1, _MOST_TURNS + 1):
        terms = np.exp(values - log_proposal)[:, None] * squares / len(probes)
        added, errors = terms.sum(axis=0) - seen, _CLEAR * np.linalg.norm(terms, axis=0)
        unsure = added + errors > limit
        if turn == _MOST_TURNS or not unsure.any() or not (added - errors <= limit).all():
            break
        heaviest = probes[np.argsort(-terms[:, unsure].max(axis=1))[:_HEAVIEST]]
        near = [Student(DensePreconditioner(p, w * axes), 4) for p in heaviest for w in _NEAR]
        fresh = StudentMixture(near, shares := np.full(len(near), 1 / len(near))).draw(count, rng)
        shares = np.append(turn * proposal.shares, shares) / (turn + 1)
        proposal = StudentMixture([*proposal.components, *near], shares)
        log_proposal = proposal.log_density(probes := np.vstack([probes, fresh]))
        more = zip((values, squares), far_terms(fresh, log_proposal[-count:]), strict=True)
        values, squares = map(np.concatenate, more)
    return float(added.max(initial=0))


def _along_axes(density: Density, gaussian: DensePreconditioner, reach: float) -> list[Student]:
    """Proposals for plateaus that lie along one parameter's axis, which other rays pass by."""
    size, inverse = density.size, np.linalg.inv(gaussian.axes)
    lengths, radii = np.linalg.norm(inverse, axis=0), reach * _AXIS_STRETCHES
    steps = np.vstack([np.zeros((1, size)), *(np.diag(radius / lengths) for radius in radii)])
    values = density.folded_values(gaussian.shift + steps)
    # The log of the variance that a plateau at each point would add along its line.
    added = (values[1:] - values[0]).reshape(-1, size) + 3 * np.log(np.abs(radii))[:, None]
    added = np.nan_to_num(added, nan=-np.inf).max(axis=0)
    worst = [axis for axis in np.argsort(-added)[:_MOST_AXES] if added[axis] > _SUSPICIOUS_AXIS]
    shapes = [
        np.eye(size) + width * np.outer(ray, ray)
        for ray in (inverse / lengths).T[worst]
        for width in reach * _AXIS_WIDTHS
    ]
    return [
        Student(DensePreconditioner(gaussian.shift, gaussian.axes @ s), max(4, size))
        for s in shapes
    ]


def _shell_shares(
    density: Density, gaussian: DensePreconditioner, rays: Array, reach: float
) -> Array:
    """For each ray, the log of the variance added if every direction had that ray's density."""
    size, radii = density.size, reach * _STRETCHES[:, None]
    values = density.folded_values(gaussian.place(np.vstack(radii[..., None] * rays)))
    sphere = math.log(2) + size / 2 * math.log(math.pi) - math.lgamma(size / 2)
    shells = gaussian.log_volume + sphere + (size + 2) * np.log(radii) - math.log(size)
    return np.asarray((values.reshape(len(radii), -1) + shells).max(axis=0))
