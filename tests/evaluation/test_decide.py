import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from tolerances import assert_within_error

import posterity as po
from posterity import models, priors

FIVE = {"x": [88, 89, 90, 91, 92], "y": [1, 3, 2, 5, 4]}
MODEL = models.LinearRegression("y ~ x", coef=priors.Flat(), intercept=priors.Flat(), noise_sd=1)
NEW = pd.DataFrame({"x": [90, np.nan]}, index=["known", "unknown"])
OUTCOME = stats.norm(3, 1.2**0.5)
ERROR = OUTCOME.std() / 4000**0.5


@pytest.fixture(scope="module")
def fit():
    return po.fit(MODEL, FIVE, seed=1)


def test_named_losses_give_the_mean_the_median_and_a_quantile(fit):
    assert_allclose(po.decide(fit, NEW).loc["known"], [3, 1.2])
    median = po.decide(fit, NEW, "absolute", seed=2)
    assert_allclose(median["action"], [3, np.nan])
    assert_within_error(
        median["expected_loss"]["known"], OUTCOME.expect(lambda y: abs(y - 3)), ERROR
    )
    for under, over in ((9, 1), (1, 3)):
        found = po.decide(fit, NEW, "asymmetric", under=under, over=over)["action"]["known"]
        assert_allclose(found, OUTCOME.ppf(under / (under + over)))


def test_an_own_loss_is_minimised_even_beyond_the_outcomes(fit):
    found = po.decide(fit, NEW, lambda action, y: (action - y - 500) ** 2, seed=2)
    assert_within_error(found["action"]["known"], 503, ERROR)


def test_listed_actions_are_weighed_by_their_expected_loss(fit):
    found = po.decide(
        fit,
        NEW,
        lambda a, y: 0.5 if a == "insure" else 2 * (y > 4),
        actions=["insure", "risk"],
        seed=2,
    )
    assert found["action"]["known"] == "risk"
    assert_within_error(found["expected_loss"]["known"], 2 * OUTCOME.sf(4), ERROR)


def test_a_cost_matrix_moves_the_threshold():
    table = {"x": [-2, -1, 0.5, -0.5, 1, 2], "y": ["well"] * 3 + ["ill"] * 3}
    fit, new = po.fit(models.NaiveBayes("y ~ x"), table), {"x": np.linspace(-3, 3, 30)}
    costs = {"treat": {"well": 1, "ill": 0}, "wait": {"ill": 4, "well": 0}}
    ill, found = fit.predict(new)["p[ill]"], po.decide(fit, new, costs)
    assert found["action"].tolist() == np.where(ill > 0.2, "treat", "wait").tolist()
    assert_allclose(found["expected_loss"], np.minimum(1 - ill, 4 * ill))
    assert (
        po.decide(fit, new, lambda a, y: a != y)["action"].tolist()
        == fit.predict(new)["label"].tolist()
    )
    for bad in ({"treat": {"well": 1}}, "squared", [[0, 1], [1, 0]]):
        with pytest.raises(po.InputError, match="act"):
            po.decide(fit, new, bad)


def test_bad_requests_are_refused(fit):
    for options, cause in [
        ({"loss": "asymmetric"}, "under must"),
        ({"under": 2}, "belong to"),
        ({"loss": lambda a, y: max(a - y, 0)}, "NumPy arrays"),
        ({"loss": lambda a, y: a + 0 * y}, "keeps falling"),
    ]:
        with pytest.raises(po.InputError, match=cause):
            po.decide(fit, NEW, **options)
    with pytest.raises(po.InputError, match="point fit"):
        po.decide(po.fit(MODEL, FIVE, "map"), NEW)
