"""Softmax regression with 100 classes of about 20 rows, whose posterior is far from Gaussian.

No quick reference is exact here. Each contender is judged by how well its posterior mean fits the
rows, against scikit-learn's mode under the same prior, and is scored by fits per second.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from benchmarks import contenders, scoring
from benchmarks.workload import Answer, FitCall, Target, Workload
from benchmarks.workloads import softmax
from benchmarks.workloads.logistic import centred

ROWS, WIDTH, CLASSES = 2000, 3, 100
UNIT = 0.05  # nats for each row. A single draw falls 0.1 short of the mode, and the mean far less


def fit_of(logits: np.ndarray, data: pd.DataFrame, ok: bool = True) -> Answer:
    scores = special.log_softmax(logits, axis=1)[np.arange(ROWS), data["y"]]
    return Answer.point(scores.mean(), ok, UNIT)


def judged(contender: FitCall) -> FitCall:
    def read(result: object, data: pd.DataFrame) -> Answer:
        answer, inputs = contender.read(result, data), data.drop(columns="y")
        summary = answer.summary
        coef = np.array(
            [
                [summary["mean"][f"coef[{j}, {k}]"] for k in range(CLASSES)]
                for j in ["Intercept", *inputs]
            ]
        )
        ok = answer.passed_own_checks and summary["ess_bulk"].min() >= scoring.MIN_ESS
        return fit_of(coef[0] + inputs.to_numpy() @ coef[1:], data, ok)

    return replace(contender, read=read)


def reference(data: pd.DataFrame) -> pd.DataFrame:
    from sklearn.linear_model import LogisticRegression

    x, sds = centred(data)
    mode = LogisticRegression(fit_intercept=False, tol=1e-8, max_iter=5000).fit(x * sds, data["y"])
    return fit_of(mode.decision_function(x * sds), data).summary


OWN = judged(contenders.posterity(softmax.posterity_model, "auto"))
PEER = contenders.numpyro_nuts(
    softmax.numpyro_model, softmax.label, softmax.NO_YNN_FUSION, dense=False
)
WORKLOAD = Workload(
    title=f"Softmax regression, {ROWS:,} × {WIDTH}, {CLASSES} classes",
    data=lambda: softmax.generate(ROWS, WIDTH, CLASSES),
    reference=reference,
    contenders=[OWN, judged(PEER)],
    targets=[Target(OWN.name, None)],
    counts_ess=False,
)
