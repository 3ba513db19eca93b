"""Pair each of K things with one of K others."""

import numpy as np

from posterity.numerics.arrays import Array


def best_orders(scores: Array) -> Array:
    """(S, K): each row's column, in the pairing with the highest total of (S, K, K) scores."""
    orders = np.nan_to_num(scores, copy=False, nan=-1e300, neginf=-1e300, posinf=1e300).argmax(2)
    clashes = np.flatnonzero((np.sort(orders, axis=1) != np.arange(orders.shape[1])).any(axis=1))
    if len(clashes):
        from scipy.optimize import linear_sum_assignment

        orders[clashes] = [linear_sum_assignment(scores[s], maximize=True)[1] for s in clashes]
    return np.asarray(orders)


def is_in_order(orders: Array) -> Array:
    return np.asarray((orders == np.arange(orders.shape[1])).all(axis=1))
