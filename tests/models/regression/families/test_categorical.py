"""Several predictors for one family."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from tolerances import assert_average, assert_within_error

import posterity as po
from posterity import families, priors
from posterity.fitting.arguments import pose
from posterity.fitting.fit_object import result_of
from posterity.models import Regression, SoftmaxRegression

SD = 1.5


def simulated(rows, levels, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.uniform(-2, 2, rows), np.arange(rows) % levels
    curves = np.sin(2 * x[:, None] + 2 * np.arange(classes))
    logits = curves + rng.normal(0, 1, (levels, classes))[g]
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return pd.DataFrame({"x": x, "g": g, "t": np.arange(rows) % 9, "y": np.array(list("abcd"))[y]})


@pytest.fixture(scope="module")
def known():
    """Levels of three rows, and a grid over one level's effects: an independent one by class."""
    table = simulated(36, 12)
    fit = po.fit(Regression("y ~ 0 + (1 | g)", "categorical", group_sd=SD), table, seed=1)
    z, weights = special.roots_hermitenorm(40)
    effects = SD * np.stack(np.meshgrid(z, z, z), -1).reshape(-1, 3)
    prior = np.einsum("i,j,k->ijk", weights, weights, weights).ravel() / weights.sum() ** 3
    chances, counts = special.softmax(effects, axis=1), pd.crosstab(table["g"], table["y"])
    masses = prior * np.exp(counts.to_numpy() @ np.log(chances).T)
    return table, fit, effects, chances, masses


def test_effects_and_predictions_are_those_of_an_independent_effect_for_each_class(known):
    _, fit, effects, chances, masses = known
    posterior = masses / masses.sum(axis=1, keepdims=True)
    centred = effects - effects.mean(axis=1, keepdims=True)
    found = fit.group_effects()
    assert found.index.names == ["level", "term", "class"]
    mean = (posterior @ centred).ravel()
    sd = np.sqrt((posterior @ centred**2).ravel() - mean**2)
    assert_within_error(found["mean"], mean, sd / np.sqrt(2000))
    assert_within_error(found["sd"], sd, sd / np.sqrt(2 * 2000))
    assert_average(fit.mean_draws({"g": range(12)}), posterior @ chances, 2000)
    new = fit.predict({"g": [99]}, groups="new").filter(like="p[")
    assert_within_error(new, 1 / 3, chances.std() / np.sqrt(4000))


@pytest.mark.parametrize("thorough", [False, True])
def test_a_row_is_left_out_given_the_others_in_its_level(known, thorough):
    table, fit, _, chances, masses = known
    own = chances[:, table["y"].map("abc".index)].T
    expected = np.log(masses.sum(axis=1)[table["g"]] / (masses[table["g"]] / own).sum(axis=1))
    bound, draws = result_of(fit).bound, result_of(fit).posterior.draws
    each = bound.without_own_effects(draws, np.arange(len(table)), thorough)
    scores = each.log_likelihood(bound.data.y)
    assert_average(np.exp(-scores), np.exp(-expected), 2000)
    assert (scores.std(axis=0) < bound.log_likelihood(draws).std(axis=0) / 2).all()


def test_two_classes_are_logistic_regression_with_wider_sds():
    table, formula = simulated(300, 15, classes=2), "y ~ x + (1 | g)"
    found = po.fit(Regression(formula, families.Categorical("a")), table, "ml")
    expected = po.fit(Regression(formula, "bernoulli"), table, "ml")
    widths = np.array([1, 1, 2**0.5])
    assert_allclose(found.summary()["mean"] * widths, expected.summary()["mean"], rtol=1e-3)
    assert_allclose(found.group_effects()["mean"], expected.group_effects()["mean"], atol=1e-3)
    means = (po.means(each, "x", groups="population")["mean"] for each in (found, expected))
    first, second = means
    assert_allclose(first.to_numpy()[-1], second.to_numpy()[-1], atol=1e-3)


@pytest.mark.parametrize(
    "terms", ["x + (1 | g)", pytest.param("s(x, k=6) + rw(t)", marks=pytest.mark.slow)]
)
def test_the_order_of_the_classes_changes_nothing(terms):
    table, model = simulated(240, 8, classes=4), Regression(f"y ~ {terms}", "categorical")
    turned = table.assign(y=pd.Categorical(table["y"], list("cdba")))
    first, second = (po.fit(model, each, "map") for each in (table, turned))
    expected = first.summary()["mean"]
    assert_allclose(second.summary()["mean"][expected.index], expected, atol=2e-3)
    expected = first.predict(table).filter(like="p[")
    assert_allclose(second.predict(table)[expected.columns], expected, atol=1e-3)


def test_the_compiled_prior_of_many_classes_is_numpys():
    table = simulated(120, 12)
    density = pose(SoftmaxRegression("g ~ x + t"), table)[0].density
    points = np.random.default_rng(0).normal(size=(3, density.size))
    values, gradients = density.values_and_gradients(points)
    assert_allclose(values, density.values(points))
    assert_allclose(gradients[0], density.value_and_gradient(points[0])[1], atol=1e-9)


def test_a_weight_repeats_its_row():
    table = simulated(90, 3).assign(n=np.arange(90) % 3 + 1)
    weighted = po.fit(SoftmaxRegression("y ~ x", weights="n", weights_are="counts"), table, "map")
    repeated = po.fit(SoftmaxRegression("y ~ x"), table.loc[table.index.repeat(table["n"])], "map")
    assert_allclose(weighted.summary()["mean"], repeated.summary()["mean"], atol=1e-6)


def test_each_class_has_a_panel():
    model = SoftmaxRegression("y ~ s(x, k=5) + (1 | g)", baseline="b")
    fit = po.fit(model, simulated(150, 5), "map")
    assert [axes.get_ylabel()[-1] for axes in po.plots.smooths(fit).axes] == ["a", "c"]
    assert [axes.get_xlabel()[-1] for axes in po.plots.group_effects(fit).axes] == ["a", "c"]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Regression("y ~ x + offset(t)", "categorical"), "raise every class alike"),
        (SoftmaxRegression("y ~ x", prior_scale=priors.HalfNormal(1)), "no prior on prior_scale"),
        (SoftmaxRegression("t2 ~ x + (1 | g)"), "Merge classes"),
    ],
)
def test_what_it_cannot_take_is_refused(model, cause):
    with pytest.raises(po.InputError, match=cause):
        po.fit(model, simulated(1000, 5).assign(t2=np.arange(1000) % 200))
