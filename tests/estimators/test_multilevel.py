"""Formulas with group terms and smooths, in the wrappers."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_val_score
from tolerances import assert_within_error, smallest_ess

from posterity import models, priors
from posterity.estimators import Classifier, Regressor

IDS = 2**60 + np.arange(3)  # as floats they are all equal
X, Y = pd.DataFrame({"g": IDS.repeat(2)}), np.array([1, 3, 5, 7, 10, 10])
MEANS = np.array([2, 6, 10]).repeat(2)
KNOWN = models.LinearRegression("y ~ 1 + (1 | g)", intercept=priors.Flat(), group_sd=1, noise_sd=1)


def test_whole_numbers_stay_the_labels_of_their_levels():
    fitted = pickle.loads(pickle.dumps(Regressor(KNOWN).fit(X, Y)))
    assert fitted.fit_.group_effects().index.get_level_values("level").tolist() == IDS.tolist()
    assert_allclose(fitted.predict(X), 6 + (MEANS - 6) * 2 / 3)
    assert_allclose(fitted.set_params(groups="none").predict(X), 6)


def test_held_out_groups_get_the_mean_of_the_others():
    estimator, scoring = Regressor(KNOWN, groups="new"), "neg_mean_squared_error"
    with warnings.catch_warnings(action="error"):
        found = cross_val_score(estimator, X, Y, groups=X.g, cv=GroupKFold(3), scoring=scoring)
    assert_allclose(sorted(-found), [1, 36, 37])


def test_the_new_settings_are_parameters():
    changed = clone(Regressor(KNOWN, groups="new").set_params(model__group_sd={"g": 2}))
    found = changed.get_params()
    assert (found["groups"], found["model__group_sd"]) == ("new", {"g": 2})
    assert found["model__group_corr"] is found["model__smooth_sd"] is None
    assert_allclose(
        changed.set_params(groups="fitted").fit(X, Y).predict(X), 6 + (MEANS - 6) * 8 / 9
    )


@pytest.mark.parametrize(("wrapper", "family"), [(Regressor, "poisson"), (Classifier, "bernoulli")])
def test_any_family_fits_an_array(wrapper, family):
    # Under a flat intercept, the score is 0 on average: the fitted mean is that of y.
    x, y = np.column_stack([np.arange(40) // 4, np.arange(40) % 2]), 1 * (np.arange(40) % 5 < 2)
    model = models.Regression("y ~ s(x0, k=4) + (1 | x1)", family, intercept=priors.Flat())
    fitted = wrapper(model, random_state=1).fit(x, y)
    found = fitted.predict_proba(x)[:, 1] if wrapper is Classifier else fitted.predict(x)
    # The score's variance is the mean information, which is at most the sum of y.
    error = (y.sum() / smallest_ess(fitted.fit_)) ** 0.5
    assert_within_error(found.sum(), y.sum(), error)
