"""Averages over Gaussian noise in a linear predictor η, in closed form or by quadrature."""

import math
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
from scipy import special

from posterity.numerics.arrays import Array

type Link = Literal["identity", "log", "logit", "probit", "cloglog"]

_REACH = 4.75  # in sds. It leaves out a mass of 1e-6
_WIDEST = 60.0  # under noise this wide, a link is a step, and only η/sd matters
_FARTHEST = 300.0  # exp(η) times the largest node's factor must not overflow


def marginal_eta(link: Link, eta: Array, variance: Array) -> Array:
    """The η whose mean is the average of those at η + N(0, variance). Both are (S, R) or (S, 1)."""
    if link == "identity":
        return eta
    if link == "log":
        return np.asarray(eta + variance / 2)
    if link == "probit":
        return np.asarray(eta / np.sqrt(1 + variance))
    with np.errstate(divide="ignore"):
        if link == "cloglog":
            return np.asarray(np.log(-np.log1p(-marginal_chance(link, eta, variance))))
        # The smaller of the two probabilities keeps its digits.
        chance = marginal_chance(link, -np.abs(eta), variance)
        return np.asarray(np.copysign(np.log(chance / (1 - chance)), eta))


def marginal_chance(link: Link, eta: Array, variance: Array) -> Array:
    """The average of F(η + N(0, variance)), for the link of a probability."""
    if link == "probit":
        return np.asarray(special.ndtr(marginal_eta(link, eta, variance)))
    sd = np.sqrt(variance)
    shrink = _WIDEST / np.maximum(sd, _WIDEST)
    if (shrink < 1).any():
        step = 0 if link == "logit" else -np.euler_gamma  # the mean of the distribution F
        eta, sd = step + (eta - step) * shrink, sd * shrink
    odds = np.exp(np.clip(eta, -_FARTHEST, _FARTHEST))
    found = np.empty(odds.shape)
    for draws, nodes, weights in _rules(sd * (1 if link == "logit" else 2)):
        own, own_sd = odds[draws], sd[draws]
        total, part = np.zeros(own.shape), np.empty(own.shape)
        for node, weight in zip(nodes, weights, strict=True):
            if link == "logit":
                np.add(own, np.exp(-node * own_sd), out=part)
                total += np.divide(weight, part, out=part)
            else:
                np.multiply(own, -np.exp(node * own_sd), out=part)
                total -= weight * np.expm1(part, out=part)
        found[draws] = total * own if link == "logit" else total
    return np.minimum(found, 1)


def normal_average(function: Callable[[Array], Array], eta: Array, variance: Array) -> Array:
    """The average of any smooth `function` of η + N(0, variance)."""
    sd = np.sqrt(variance)
    ((_, nodes, weights),) = _rules(np.full((1, 1), 2 * min(sd.max(), _WIDEST)))
    each = (weight * function(eta + node * sd) for node, weight in zip(nodes, weights, strict=True))
    return np.asarray(sum(each))


def _rules(sd: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Some draws, with the nodes and weights of a standard normal that suit their largest sd.

    The trapezoid rule's error falls as exp(−2π·d/step), where the logistic function's poles lie
    d = π/sd away. These steps keep it near 1e-5, with fewer nodes than Gauss–Hermite needs.
    """
    classes = np.ceil(2 * np.log2(np.fmax(sd.max(axis=1), 0.5)))
    for each in np.unique(classes):
        largest = 2 ** (each / 2)
        # A rare event's average comes from the upper tail.
        low, high = -_REACH, _REACH + min(largest, 3)
        count = math.ceil((high - low) * math.hypot(0.8, largest / 1.7))
        nodes = low + (high - low) * (np.arange(count) + 0.5) / count
        yield np.flatnonzero(classes == each), nodes, special.softmax(-(nodes**2) / 2)
