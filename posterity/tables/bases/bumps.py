"""Radial and sigmoid bases: one bump or step at each centre."""

import warnings
from typing import Any

import numpy as np

from posterity.core.errors import InputError, counted
from posterity.numerics.arrays import Array
from posterity.tables import limits
from posterity.tables.bases.samples import Sample, distinct, with_same_moments

_CLUSTERED_ROWS = 20_000
_RADIAL_WIDTH, _SIGMOID_WIDTH = 1.5, 0.5  # in gaps between neighbouring centres


def fields(inputs: int, centers: Any, width: Any, directions: Any = None) -> range:
    if not isinstance(centers, list):
        if centers is None:
            raise InputError("say how many centres, as in centers=8, or give a list of them")
        limits.check_count("centers, unless it is a list,", centers, 1, limits.COLUMNS)
    count = len(_points("centers", centers, inputs)) if isinstance(centers, list) else centers
    if width is not None:
        widths = width if isinstance(width, list) else [width] * inputs
        if len(widths) != inputs or not all(isinstance(w, int | float) and w > 0 for w in widths):
            raise InputError("width must be a number above 0, or one for each input")
    if directions is not None and len(_points("directions", directions, inputs)) != count:
        raise InputError(f"directions must have {count} entries, one for each centre")
    return range(1, count + 1)


def condense(sample: Sample, centers: Any, **_: object) -> Sample:
    return with_same_moments(sample) if isinstance(centers, list) else distinct(sample)


def learn(sample: Sample, centers: Any, width: Any, gaps: float = _RADIAL_WIDTH) -> dict[str, Any]:
    """What is learned is measured in each input's sd, so that units do not matter."""
    x = sample.x
    counts, means, squares = np.transpose([sample.moments(i) for i in range(x.shape[1])])
    sd = np.where(squares > 0, np.sqrt(squares / counts), 1.0)
    if isinstance(centers, list):
        points = _points("centers", centers, x.shape[1])
    else:
        points = means[None] if centers == 1 else _spread_over(x, centers, sd)
    widths = gaps * _gap(points / sd) * sd if width is None else np.ones(len(sd)) * width
    return {"centers": points.tolist(), "widths": widths.tolist()}


def learn_sigmoid(sample: Sample, centers: Any, width: Any, directions: Any) -> dict[str, Any]:
    state = learn(sample, centers, width, _SIGMOID_WIDTH)
    shape = len(state["centers"]), sample.x.shape[1]
    if directions is not None:
        return state | {"directions": _points("directions", directions, shape[1]).tolist()}
    # A fixed scatter of unit vectors, each rising with the first input.
    scatter = np.random.default_rng(0).standard_normal(shape)
    scatter /= np.linalg.norm(scatter, axis=1, keepdims=True) * np.sign(scatter[:, :1])
    return state | {"directions": scatter.tolist()}


def radial(x: Array, centers: Any, widths: Any) -> Array:
    """exp(−‖x − c‖²/h²)"""
    parts = zip(x.T, np.transpose(centers), widths, strict=True)
    return np.asarray(np.exp(-sum(((own[:, None] - c) / h) ** 2 for own, c, h in parts)))


def sigmoid(x: Array, centers: Any, widths: Any, directions: Any) -> Array:
    """s(vᵀx + b), with v = direction/h and b = −vᵀc."""
    from scipy.special import expit

    parts = zip(x.T, np.transpose(centers), widths, np.transpose(directions), strict=True)
    return np.asarray(expit(sum((own[:, None] - c) * (v / h) for own, c, h, v in parts)))


def _points(name: str, given: Any, inputs: int) -> Array:
    rows = [row if isinstance(row, list) else [row] for row in given] if type(given) is list else []
    if not rows or any(
        len(row) != inputs or not all(isinstance(value, int | float) for value in row)
        for row in rows
    ):
        example = [0, 1] if inputs == 1 else [[0] * inputs, [1] * inputs]
        raise InputError(
            f"{name} must list points with {counted(inputs, 'number')}, such as {example}"
        )
    return np.array(rows, dtype=float)


def _spread_over(x: Array, count: int, sd: Array) -> Array:
    """Evenly over one input's range. In several, by k-means, since corners are often empty."""
    unique = np.unique(x, axis=0)  # sorted, so the order of the rows does not matter
    if len(unique) < count:
        raise InputError(f"{count} centres need as many distinct rows. Ask for {len(unique)}")
    if x.shape[1] == 1:
        return np.asarray(np.linspace(unique[0], unique[-1], count))
    from scipy.cluster.vq import kmeans2

    some = unique[:: len(unique) // _CLUSTERED_ROWS + 1]
    mean = some.mean(axis=0)
    with warnings.catch_warnings():
        # An emptied cluster keeps its centre. Filters reach every thread, so this one is narrow.
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        found = kmeans2((some - mean) / sd, count, minit="points", iter=30, rng=0)[0]
    return np.asarray(mean + sd * found[np.argsort(found[:, 0])])


def _gap(points: Array) -> float:
    from scipy.spatial import KDTree

    unique = np.unique(points, axis=0)
    return float(KDTree(unique).query(unique, 2)[0][:, 1].mean()) if len(unique) > 1 else 1.0
