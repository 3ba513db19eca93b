"""`po.r_squared`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.rows import Rows
from posterity.core.spec import probability
from posterity.effects.inputs import InputColumns
from posterity.effects.row_sums import Addends, row_sums
from posterity.effects.table import summarised
from posterity.fitting import Fit, expected
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array, Parameters
from posterity.tables import Groups

_MOST_JOINT_ROWS, _ROWS_PER_COLUMN = 1000, 100


def r_squared(fit: Fit, *, groups: Groups = "fitted", prob: float = 0.95) -> pd.DataFrame:
    """var(μ) / (var(μ) + var(y − μ)) over the fitted rows, for each draw of their means μ.

    It is the form of Gelman, Goodrich, Gabry and Vehtari that uses the residuals.
    `groups="none"` leaves out what group effects explain.
    """
    result, prob = result_of(fit), probability("prob", prob)
    draws = np.concatenate([_draws(each, groups) for each in result.copies()])
    return summarised(result, draws[:, None], pd.Index(["r_squared"]), prob, bounded=True)


def _draws(result: Result, groups: Groups) -> Array:
    inputs, problem = InputColumns(result, "po.r_squared"), result.ready_made("po.r_squared")[0]
    if (frame := inputs.rows) is None:
        raise InputError("R² needs the fitted rows. Give them again: po.load(path, data=table).")
    censoring, y, weights = problem.observations.row_censoring, problem.data.y, inputs.weights
    if len(problem.data.layout.classes) > 2 or (censoring and censoring.sides(y).any()):
        raise InputError(
            "R² needs a number or two classes in every row, with none censored. Score this model "
            "with po.evaluate."
        )
    if problem.has_latent_function and len(y) > _MOST_JOINT_ROWS:
        some = np.random.default_rng(result.seed).choice(len(y), _MOST_JOINT_ROWS, replace=False)
        frame, y, weights = frame.iloc[some], y[some], weights[some]
    shares, rows = weights / weights.sum(), replace(result.rows(frame, groups), y=y)
    centre = shares @ y

    def moments(means: Array, y: Array) -> Array:
        """(S, R, 3): μ and its square about the centre, and the squared residual."""
        means = np.atleast_3d(means)[..., -1].T
        found = np.empty((3, *means.shape))
        np.square(np.subtract(means, centre, out=found[0]), out=found[1])
        np.square(np.subtract(means, y[:, None], out=found[2]), out=found[2])
        return found.T

    def share(sums: Array) -> Array:
        mean, explained, left = sums[:, 0].T
        explained, left = np.maximum([explained, left] - mean**2, 0)
        with np.errstate(invalid="ignore"):
            return np.asarray(explained / (explained + left))

    def value(draws: Parameters, some: Rows) -> Array:
        return moments(problem.predictive(draws, some).expected, some.response)

    is_wide = len(y) < _ROWS_PER_COLUMN * rows.x.shape[1]
    if problem.has_latent_function or rows.random or is_wide:  # a few rows cannot stand for all
        sums = np.zeros(())
        for at, block in expected.by_block(result, rows, result.seed):
            sums = sums + (shares[at] @ moments(block, y[at]).T).T[:, None]
    else:
        addends = Addends([(rows, shares)], np.zeros(len(y), int))
        sums = row_sums(result, lambda: [addends], 1, value, share)
    return share(sums)
