"""The wrappers around a regression of any family."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict

import posterity as po
from posterity import families, models
from posterity.estimators import Classifier, Regressor

LEVELS = ["low", "mid", "high"]
GRADES = np.repeat(LEVELS, [2, 3, 5])
ANY = np.zeros((10, 1))


def ordinal(**settings):
    return Classifier(models.Regression("y ~ 1", family=families.Ordinal(**settings)), method="ml")


@pytest.mark.parametrize(
    ("settings", "y", "classes"),
    [
        ({"levels": LEVELS}, GRADES, LEVELS),
        ({}, pd.Series(pd.Categorical(GRADES, LEVELS, ordered=True)), LEVELS),
        ({"levels": [3, 2, 1]}, np.repeat([3, 2, 1], [2, 3, 5]), [3, 2, 1]),
        ({}, np.repeat(["2", "9", "10"], [2, 3, 5]), ["2", "9", "10"]),
    ],
)
def test_ordinal_classes_rise_and_match_the_probabilities(settings, y, classes):
    fitted = pickle.loads(pickle.dumps(clone(ordinal(**settings)).fit(ANY, y)))
    assert fitted.classes_.tolist() == classes
    assert_allclose(fitted.predict_proba(ANY[:1]), [[0.2, 0.3, 0.5]], atol=1e-5)
    assert fitted.score(ANY, y) == 0.5


def test_an_order_is_never_guessed_and_an_unused_level_has_a_column():
    with pytest.raises(po.InputError, match="no declared order"):
        ordinal().fit(ANY, GRADES)
    fitted = ordinal(levels=[*LEVELS, "top"]).set_params(method="auto", random_state=1)
    assert fitted.fit(ANY, GRADES).classes_.tolist() == [*LEVELS, "top"]
    assert fitted.predict_proba(ANY).shape == (10, 4)


def test_labels_that_scikit_learn_has_recoded_pass_for_no_order():
    y, X = pd.Series(pd.Categorical([*GRADES] * 2, LEVELS, ordered=True)), np.zeros((20, 1))
    halves = {"cv": KFold(2), "method": "predict_proba"}
    for wrapper in (ordinal(), ordinal(levels=LEVELS)):
        with pytest.raises(po.InputError, match=r"alphabet.*levels=\[0, 1, 2\]"):
            cross_val_predict(wrapper, X, y, **halves)
    found = cross_val_predict(ordinal(levels=[0, 1, 2]), X, y.cat.codes, **halves)
    assert_allclose(found, [[0.2, 0.3, 0.5]] * 20, atol=1e-5)


def test_trials_are_a_column_of_x_and_no_predictor():
    model = models.Regression("y ~ .", family=families.Binomial(trials="n"))
    X = pd.DataFrame({"x": [0, 0, 1, 1], "n": [4, 6, 5, 15]})
    fitted = Regressor(model, method="ml").fit(X, [1, 1, 4, 11])
    assert_allclose(fitted.predict(X), X.n * [0.2, 0.2, 0.75, 0.75], rtol=1e-5)
    assert fitted.coef_.shape == (1,)


def test_a_censored_fit_predicts_without_events_and_scores_by_its_density():
    """The exponential's mean is the total time over the number of events."""
    model = models.Regression("y ~ 1", family=families.Weibull(shape=1, event="died"))
    X, y = pd.DataFrame({"died": [1, 0, 1, 0], "x": 0.0}), np.array([1.0, 2, 3, 4])
    fitted, truth = Regressor(model, method="ml").fit(X, y), stats.expon(scale=5)
    for new in (X, X[["x"]], X.assign(died=np.nan)):
        assert_allclose(fitted.predict(new), 5, rtol=1e-5)
    expected = np.where(X.died, truth.logpdf(y), truth.logsf(y)).mean()
    assert fitted.score(X, y) == pytest.approx(expected)
    with pytest.raises(po.InputError, match="recode"):
        fitted.score(X.assign(died=2), y)


def test_a_familys_settings_are_nested_parameters():
    wrapper = Regressor(models.Regression("y ~ x0", family="poisson"), method="map")
    changed = clone(wrapper).set_params(model__family="student-t", model__family__df=4)
    assert changed.model.family == families.StudentT(df=4)
    assert changed.get_params()["model__family__df"] == 4
    assert clone(changed).set_params(**changed.get_params()).model == changed.model
    with pytest.raises(po.InputError, match="model__family__zero_inflation"):
        wrapper.set_params(model__family__df=4)
    x = np.random.default_rng(0).normal(size=(30, 2))
    search = GridSearchCV(changed, {"model__family__df": [3, 30]}, cv=2, error_score="raise")
    assert search.fit(x[:, :1], x[:, 1]).best_estimator_.model.family.df in (3, 30)
