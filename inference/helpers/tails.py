"""Whether a sampler's draws do justice to the posterior's tails.

A narrow peak may stand on a low, wide plateau. Neither R-hat nor Pareto k sees a plateau that no
draw has visited, yet a thousandth of the mass out there can double an sd. If a few draws do get
there, they alone set the sd.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posterity.core.checks import Check
from posterity.core.posterior import ROUGH_SD, Evidence, Posterior, varying
from posterity.densities.density import Density
from posterity.densities.frames import DenseFrame
from posterity.inference.helpers.gaussian import LARGEST_SD_CHANGE
from posterity.inference.helpers.limits import with_not_run
from posterity.inference.helpers.modes import Mode
from posterity.inference.helpers.proposal import Component, Proposal
from posterity.inference.helpers.weights import NO_WEIGHT
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks, parallel_map
from posterity.problems.problem import Problem

_RAYS, _STRETCHES = 24, np.array([2.0, 4.0, 8.0, 16.0])
_SUSPICIOUS, _RARE = math.log(1e-3), math.log(0.01)
_PROBES, _WIDTHS = 4000, (3, 10, 30)
_DRAWS_PER_DIMENSION, _FEW_DIMENSIONS = 10, 6
_VALUES_PER_TASK = 2**18
_BEYOND = "sd beyond the draws"


def with_tail_checks(
    posterior: Posterior,
    problem: Problem,
    points: Array,
    total: Evidence | None,
    rng: np.random.Generator,
    modes: Sequence[Mode] = (),
) -> Posterior:
    """`points` are the draws, unconstrained, and `total` is the density's integral.

    `modes` are those that the sampler weighed on purpose. A rare one among them, such as twice a
    period, is no sign of an unexplored tail: the summary only calls the sd that it sets rough.
    """
    drawn = _watched(problem, points)
    rare = _in_rare_mode(points, modes)
    watched = np.where(rare[:, None], drawn.mean(axis=0), drawn) if rare.any() else drawn
    columns = blocks(watched.shape[1], _VALUES_PER_TASK // len(watched))
    errors = parallel_map(lambda some: posterior.sd_errors(watched[:, some]), columns)
    error = np.fmax.reduce(np.concatenate([[0.0], *errors]))
    advice = "A few far draws set an sd. Ask for more draws, or give firmer priors."
    check = Check.at_most("Monte Carlo error of the sds", error, ROUGH_SD, advice)
    posterior = replace(posterior, checks=(*posterior.checks, check))
    # The probes need the draws' covariance, and the integral to weigh their mass against.
    if total is None or len(np.unique(points[:, 0])) < _DRAWS_PER_DIMENSION * points.shape[1]:
        return with_not_run(posterior, _BEYOND)
    beyond = _beyond(problem, points, drawn, total.log_value, posterior.kind == "chains", rng)
    return replace(posterior, checks=(*posterior.checks, beyond))


def _watched(problem: Problem, points: Array) -> Array:
    """The values whose sds are checked. A positive parameter may have none, so its log is used."""
    density = problem.density
    return problem.reported(density.constrain(points)) if density.light_tailed else points


def _in_rare_mode(points: Array, modes: Sequence[Mode]) -> Array:
    inside = np.zeros(len(points), bool)
    for mode in modes[1:]:
        if mode.definite and mode.log_mass - modes[0].log_mass < _RARE:
            distances = np.linalg.norm(mode.frame.locate(points), axis=1)
            inside |= distances < math.sqrt(points.shape[1]) + 3
    return inside


def _beyond(
    problem: Problem,
    points: Array,
    drawn: Array,
    log_total: float,
    chains: bool,
    rng: np.random.Generator,
) -> Check:
    """How much the mass that lies past the draws would add to an sd."""
    density = problem.density
    mean = points.mean(axis=0)
    z, root = np.linalg.qr((points - mean) / math.sqrt(len(points)))
    z, frame = z * math.sqrt(len(points)), DenseFrame(mean, root.T)
    radii, growth = np.linalg.norm(z, axis=1), 0.0
    outermost = z[np.unique(radii, return_index=True)[1][-_RAYS:]]
    rays = outermost / np.linalg.norm(outermost, axis=1, keepdims=True)
    shares = _shell_shares(density, frame, rays, radii.max()) - log_total
    # In a few dimensions, the probes lie close enough together to replace the outermost draws.
    # There chains are always probed: they can miss a nearby plateau, and probing adds little time.
    few = density.size <= _FEW_DIMENSIONS
    if (few and chains) or shares.max() > _SUSPICIOUS:
        ray, edge = rays[shares.argmax()], np.quantile(radii, 0.98 if few else 0.998)
        shapes = [width * np.eye(density.size) for width in _WIDTHS]
        shapes += [1.5 * np.eye(density.size) + width * np.outer(ray, ray) for width in _WIDTHS]
        wide = [Component(DenseFrame(mean, frame.axes @ shape), 4) for shape in shapes]
        proposal = Proposal(wide, np.full(len(wide), 1 / len(wide)))
        probes = proposal.draw(_PROBES, rng)
        probes = probes[np.linalg.norm(frame.locate(probes), axis=1) > edge]
        ratios = density.folded_values(probes) - proposal.log_density(probes) - log_total
        weights = np.exp(ratios) / _PROBES
        used = weights > NO_WEIGHT
        probed, centre, varies = _watched(problem, probes[used]), drawn.mean(axis=0), varying(drawn)
        seen = (radii > edge) @ (drawn - centre) ** 2 / len(points)
        unseen = weights[used] @ (probed - centre) ** 2 - seen
        growth = math.sqrt(1 + (unseen[varies] / drawn.var(axis=0)[varies]).max(initial=0)) - 1
    advice = (
        "The posterior has a far, thin tail that the draws missed, so its sds are too small. "
        "Ask NUTS for more draws, or give firmer priors."
    )
    return Check.at_most(_BEYOND, growth, LARGEST_SD_CHANGE, advice)


def _shell_shares(density: Density, frame: DenseFrame, rays: Array, reach: float) -> Array:
    """For each ray, the log of the variance added if every direction had that ray's density."""
    size, radii = density.size, reach * _STRETCHES[:, None]
    values = density.folded_values(frame.place(np.vstack(radii[..., None] * rays)))
    sphere = math.log(2) + size / 2 * math.log(math.pi) - math.lgamma(size / 2)
    shells = frame.log_volume + sphere + (size + 2) * np.log(radii) - math.log(size)
    return np.asarray((values.reshape(len(radii), -1) + shells).max(axis=0))
