"""`po.r_squared`."""

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.spec import probability
from posterity.effects.inputs import InputColumns
from posterity.effects.table import summarised
from posterity.fitting import Fit, expected
from posterity.fitting.fit_object import result_of
from posterity.numerics.arrays import Array
from posterity.tables import Groups

_MOST_JOINT_ROWS = 1000


def r_squared(fit: Fit, *, groups: Groups = "fitted", prob: float = 0.95) -> pd.DataFrame:
    """var(μ) / (var(μ) + var(y − μ)) over the fitted rows, for each draw of their means μ.

    It is the form of Gelman, Goodrich, Gabry and Vehtari that uses the residuals.
    `groups="none"` leaves out what group effects explain.
    """
    result, prob = result_of(fit), probability("prob", prob)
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
    shares, done = weights / weights.sum(), 0
    centre, moments = shares @ y, np.zeros(())
    for block in expected.by_block(result, result.rows(frame, groups), result.seed):
        at = slice(done, done := done + block.shape[1])
        means = block[..., -1] if block.ndim == 3 else block
        parts: Array = np.array([means - centre, y[at] - means])
        moments = moments + np.array([parts @ shares[at], parts**2 @ shares[at]])
    explained, left = np.maximum(moments[1] - moments[0] ** 2, 0)
    with np.errstate(invalid="ignore"):
        draws = explained / (explained + left)
    return summarised(result, draws[:, None], pd.Index(["r_squared"]), prob, bounded=True)
