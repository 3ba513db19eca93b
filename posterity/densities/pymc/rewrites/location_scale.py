"""Recognise a location-scale prior, and give a Gaussian that is like it.

That is a band R and a vector c, such that R·v − c is near N(0, I) for the variable's unconstrained
values v. It only picks coordinates, so a rough likeness costs speed and nothing else.
"""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.linalg import Cholesky
from pytensor.tensor.math import Dot

from posterity.densities.pymc.graphs import core_op, distribution_of
from posterity.densities.pymc.internals import RandomWalkRV

type Form = tuple[Any, Any]

_MOST_WORK = 3e7  # multiplications in a gradient
_LARGEST_SHAPE = 1e11  # past this a gamma or beta log density is rounding noise, and may be huge
_VAGUE = 1e-3  # the root of a series' start that has no scale, beside that of a step


def _log_gamma(shape: Any) -> tuple[Any, Any]:
    """Roughly the mean and the variance of the log of a gamma variable."""
    return pt.log(shape), pt.where(shape < _LARGEST_SHAPE, 1 + shape, np.nan) / shape**2


def _gamma(shape: Any, scale: Any, sign: int) -> Form:
    mean, variance = _log_gamma(shape)
    return pt.log(scale) + sign * mean, pt.sqrt(variance)


def _beta(*shapes: Any) -> Form:
    (first, one), (second, other) = map(_log_gamma, shapes)
    return first - second, pt.sqrt(one + other)


# For each distribution under its own transform, the location and the scale from its arguments.
_SCALAR: dict[tuple[Any, str | None], Any] = {
    (pm.Normal | pm.Laplace | pm.Cauchy | pm.Logistic | pm.Gumbel, None): lambda *own: own,
    (pm.StudentT, None): lambda _, location, scale: (location, scale),
    (pm.SkewNormal, None): lambda location, scale, _: (location, scale),
    (pm.LogNormal, "log"): lambda *own: own,
    (pm.HalfNormal | pm.HalfCauchy | pm.HalfStudentT | pm.Exponential, "log"): (
        lambda *own: (pt.log(own[-1]), pt.ones(()))
    ),
    (pm.Gamma, "log"): lambda shape, scale: _gamma(shape, scale, 1),
    (pm.InverseGamma, "log"): lambda shape, scale: _gamma(shape, scale, -1),
    (pm.Beta, "logodds"): _beta,
}


def gaussian_like(variable: Any, name: str | None, shape: tuple[int, ...]) -> Form | None:
    """R and c, as functions of other variables. None for other priors.

    `name` is that of its transform, and `shape` that of v.
    """
    op, arguments = distribution_of(variable)
    if scalar := _scalar(variable, name):
        return _flat([1 / scalar[1]], scalar[0] / scalar[1], shape)
    if isinstance(op, pm.ZeroSumNormal) and name == "zerosum":
        return _flat([1 / arguments[0]], pt.zeros(()), shape)
    if name is not None or not shape:
        return None
    if isinstance(op, pm.MvNormal | pm.MvStudentT) and _is_affordable(shape):
        return _joint(arguments[-2], _inverse(pt.linalg.cholesky(arguments[-1]), shape), shape)
    if isinstance(op, RandomWalkRV) and op.ndim_supp == 1:
        start, step = (_time_last(_scalar(each, None), shape) for each in variable.owner.inputs[:2])
        return step and _series(start, step[0], [pt.ones(())], step[1], shape)
    if isinstance(op, RandomWalkRV) and len(shape) == 2 and _is_affordable((4, *shape)):
        start, step = (_vector(each, shape[1]) for each in variable.owner.inputs[:2])
        return step and _vector_walk(start or (pt.zeros(shape[1]), _VAGUE * step[1]), step, shape)
    if isinstance(op, pm.AR):
        rhos, sd, start = variable.owner.inputs[:3]
        lags = [rhos[..., k, None] for k in range(op.ar_order + op.constant_term)]
        constant = lags.pop(0) if op.constant_term else pt.zeros(())
        return _series(_scalar(start, None), constant, lags, sd[..., None], shape)
    return None


def whitened(variable: Any, model: Any, shape: tuple[int, ...]) -> tuple[Any, Any, Any] | None:
    """For a vector v that a Cholesky factor L multiplies, as in `pm.gp.Latent`.

    The data speak of L·v, so these are R and c for that, and then R as a matrix, which gives v.
    """
    if len(shape) != 1 or model.rvs_to_transforms[variable] or not _is_affordable(shape):
        return None
    for node in toposort([*model.basic_RVs, *model.potentials]):
        if isinstance(core_op(node.op), Dot) and node.inputs[0].ndim == 2:
            root, right = node.inputs
            is_root = root.owner and isinstance(op := core_op(root.owner.op), Cholesky) and op.lower
            is_column = right.owner and isinstance(right.owner.op, DimShuffle)
            if is_root and is_column and right.owner.inputs[0] is variable:
                inverse = _inverse(root, shape)
                return *_joint(pt.zeros(shape), inverse, shape), inverse
    return None


def _is_affordable(shape: tuple[int, ...]) -> bool:
    return math.prod(shape) * shape[-1] ** 2 < _MOST_WORK


def _inverse(root: Any, shape: tuple[int, ...]) -> Any:
    return pt.linalg.solve_triangular(root, np.eye(shape[-1]), lower=True)


def _time_last(form: Form | None, shape: tuple[int, ...]) -> Any:
    """Time is the first axis of a walk's steps, and the last of the walk."""
    return form and [pt.moveaxis(pt.atleast_Nd(each, n=len(shape)), 0, -1) for each in form]


def _scalar(variable: Any, transform: str | None) -> Form | None:
    op, arguments = distribution_of(variable)
    for (kind, own), rule in _SCALAR.items():
        if own == transform and isinstance(op, kind):
            location, scale = rule(*(each.astype("float64") for each in arguments))
            return location, scale
    return None


def _flat(bands: list[Any], c: Any, shape: tuple[int, ...]) -> Form:
    columns = [pt.broadcast_to(each, shape).ravel() for each in (*bands, c)]
    return pt.stack(columns[:-1], axis=1), columns[-1]


def _joint(mean: Any, root: Any, shape: tuple[int, ...]) -> Form:
    """R is the inverse of the Cholesky factor, whose upper zeros keep the blocks apart."""
    size = shape[-1]
    row, lag = np.ogrid[:size, :size]
    band = root[..., row, (row - lag) % size]
    c = (root * mean[..., None, :]).sum(axis=-1)
    return pt.broadcast_to(band, (*shape, size)).reshape((-1, size)), _flat([c], c, shape)[1]


def _vector(variable: Any, size: int) -> Form | None:
    """The first mean and the first inverse Cholesky factor of a batch of multivariate priors."""
    op, arguments = distribution_of(variable)
    if not isinstance(op, pm.MvNormal | pm.MvStudentT):
        return None
    mean, covariance = arguments[-2].reshape((-1, size)), arguments[-1].reshape((-1, size, size))
    return mean[0], _inverse(pt.linalg.cholesky(covariance[0]), (size,))


def _vector_walk(start: Form, step: Form, shape: tuple[int, ...]) -> Form:
    """Each row of v is the last plus a step, so a band reaches over two rows."""
    count, size = shape
    row, lag = np.ogrid[:size, : 2 * size]
    head, tail = (
        pt.concatenate([-carried * root, root], axis=1)[row, (size + row - lag) % (2 * size)]
        for carried, (_, root) in enumerate((start, step))
    )
    first, later = (root @ mean for mean, root in (start, step))
    return (
        pt.concatenate([head, pt.tile(tail, (count - 1, 1))]),
        pt.concatenate([first, pt.tile(later, count - 1)]),
    )


def _series(
    start: Form | None, constant: Any, lags: list[Any], sd: Any, shape: tuple[int, ...]
) -> Form:
    """Along the last axis, vₜ ~ N(constant + Σ lagₖ·vₜ₋ₖ, sd) after as many values as lags."""
    first, later = ((*shape[:-1], size) for size in (len(lags), shape[-1] - len(lags)))
    location, scale = start or (0.0, pt.broadcast_to(sd, later)[..., :1] / _VAGUE)
    heads = 1 / scale, *[0.0] * len(lags), location / scale
    tails = 1 / sd, *(-lag / sd for lag in lags), constant / sd
    *bands, c = (
        pt.concatenate([pt.broadcast_to(head, first), pt.broadcast_to(tail, later)], axis=-1)
        for head, tail in zip(heads, tails, strict=True)
    )
    return _flat(bands, c, shape)
