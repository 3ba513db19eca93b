import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import datasets, linear_model
from tolerances import (
    assert_average,
    assert_close,
    assert_evidence,
    assert_moments,
    assert_within_error,
    draws_of,
    smallest_ess,
)

import posterity as po
from posterity import inference, priors
from posterity.densities.density import Density
from posterity.fitting.arguments import pose
from posterity.inference.optimise.modes import find_modes
from posterity.models import LogisticRegression, SoftmaxRegression

WIDE = priors.Normal(0, 2.5)
SEPARABLE = {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}
THROUGH_ZERO = LogisticRegression("y ~ 0 + x", coef=WIDE)


def overlapping(rows=300, classes=2):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 2)) + rng.normal(size=(rows, 1))
    logits = x @ rng.normal(size=(2, classes)) + rng.gumbel(size=(rows, classes))
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": logits.argmax(axis=1)})


def on_grid(log_density, *axes):
    """Nodes, weights and the log of the integral, on an even grid."""
    nodes = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))
    values = log_density(nodes)
    cell = np.prod([axis[1] - axis[0] for axis in axes])
    return nodes, special.softmax(values), special.logsumexp(values) + np.log(cell)


def moments(values, weights):
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


@pytest.mark.parametrize("method", ["auto", "nuts", "importance", "quadrature"])
def test_four_separable_rows_give_the_known_posterior(method):
    fit = po.fit(THROUGH_ZERO, SEPARABLE, method, seed=1)
    assert_moments(fit, "coef", 2.645895, 1.492732)
    assert_evidence(fit, -1.185878)
    chances = special.expit(draws_of(fit, "coef"))
    assert_average(chances, 0.881573, smallest_ess(fit))
    assert fit.predict({"x": [1]})["p[1]"].item() == pytest.approx(chances.mean())


def test_four_separable_rows_have_the_known_mode_and_laplace_fails_its_check():
    assert po.fit(THROUGH_ZERO, SEPARABLE, "map").summary()["mean"].item() == pytest.approx(
        1.9812, abs=1e-4
    )
    with pytest.warns(po.FitWarning, match="mean shift"):
        po.fit(THROUGH_ZERO, SEPARABLE, "laplace", seed=1)
    result = po.verify(THROUGH_ZERO, SEPARABLE, seed=1)
    assert (result.ok, result.reference) == (True, "quadrature")


@pytest.mark.parametrize("labels", [("no", "yes"), (False, True), (-1, 1), (0.0, 1.0)])
def test_labels_come_back_as_given_and_the_later_one_is_positive(labels):
    low, high = labels
    fit = po.fit(THROUGH_ZERO, {"x": [2, -1, -2, 1], "y": [high, low, low, high]}, seed=1)
    assert_moments(fit, "coef", 2.645895, 1.492732)
    predicted = fit.predict({"x": [-3, 3]})
    assert list(predicted) == ["label", f"p[{low}]", f"p[{high}]"]
    assert [(x, type(x)) for x in predicted["label"].tolist()] == [(x, type(x)) for x in labels]
    assert set(fit.predictive_draws({"x": [0]}, seed=1).ravel().tolist()) == set(labels)
    assert f"y = {high!r} against" in str(fit)


def test_an_ordered_category_names_its_own_positive_class():
    y = pd.Categorical(["low", "low", "high", "high"], ["low", "high"], ordered=True)
    assert_moments(po.fit(THROUGH_ZERO, {**SEPARABLE, "y": y}, seed=1), "coef", 2.645895, 1.492732)


def test_six_ones_and_three_zeros_give_the_known_intercept():
    fit = po.fit(LogisticRegression("y ~ 1", intercept=WIDE), {"y": [1] * 6 + [0] * 3}, seed=1)
    assert_moments(fit, "coef", 0.710928, 0.714065)
    assert_evidence(fit, -7.047006)


@pytest.mark.parametrize(("label", "sign"), [(0, -1), (1, 1), (False, -1), (-1, -1)])
def test_a_response_with_one_value_still_has_a_posterior(label, sign):
    nodes, weights, _ = on_grid(
        lambda w: 5 * special.log_expit(sign * w[:, 0]) - w[:, 0] ** 2 / 12.5,
        np.linspace(-20, 20, 2001),
    )
    fit = po.fit(LogisticRegression("y ~ 1"), {"y": [label] * 5}, seed=1)
    assert_moments(fit, "coef", *moments(nodes, weights))


@pytest.mark.parametrize("method", ["laplace", "advi", "importance", "nuts"])
def test_engines_agree_with_a_grid_on_overlapping_classes(method):
    table = overlapping()
    signed = table[["a", "b"]].to_numpy() * (2 * table[["y"]].to_numpy() - 1)
    nodes, weights, log_evidence = on_grid(
        lambda w: special.log_expit(w @ signed.T).sum(1) + stats.norm.logpdf(w, 0, 2.5).sum(1),
        *[np.linspace(-5, 5, 151)] * 2,
    )
    model = LogisticRegression("y ~ 0 + a + b", coef=WIDE)
    fit, (mean, sd) = po.fit(model, table, method, seed=1), moments(nodes, weights)
    if method in ("importance", "nuts"):
        assert_moments(fit, "coef", mean, sd)
        assert_evidence(fit, log_evidence)
    else:
        assert_close(fit, mean, sd)
        # Both err by O(1/N).
        assert fit.evidence.log_value == pytest.approx(log_evidence, abs=10 / len(table))


@pytest.mark.parametrize(("kind", "classes"), [(LogisticRegression, 2), (SoftmaxRegression, 4)])
def test_the_mode_is_scikit_learns_penalised_estimate(kind, classes):
    table = overlapping(classes=classes)
    peer = linear_model.LogisticRegression(C=1 / 4, tol=1e-12, solver="newton-cholesky")
    peer.fit(table[["a", "b"]], table["y"])
    fit = po.fit(
        kind("y ~ a + b", coef=priors.Normal(0, 0.5), intercept=priors.Flat()), table, "map"
    )
    np.testing.assert_allclose(
        fit.summary()["mean"], np.vstack([peer.intercept_, peer.coef_.T]).ravel(), atol=1e-6
    )
    np.testing.assert_allclose(
        fit.predict(table).iloc[:, 1:], peer.predict_proba(table[["a", "b"]]), atol=1e-6
    )


def test_the_analytic_hessian_equals_differences_of_the_gradient():
    model = LogisticRegression(
        "y ~ a + b", coef={"a": priors.Gamma(2, 1), "b": priors.Laplace(0, 1)}
    )
    density = pose(model, overlapping())[0].density
    frame = density.starts(np.random.default_rng(0))[0]
    np.testing.assert_allclose(density.hessian(frame), Density.hessian(density, frame), atol=1e-6)


def test_the_probit_shortcut_and_the_plugged_in_mode_follow_their_formulas():
    fit = po.fit(THROUGH_ZERO, SEPARABLE, seed=1)
    mean, sd = fit.summary().iloc[0][["mean", "sd"]]
    found = {
        using: fit.predict({"x": [2]}, using=using)["p[1]"].item() for using in ("probit", "mode")
    }
    assert found["probit"] == pytest.approx(
        special.expit(2 * mean / np.sqrt(1 + np.pi * 4 * sd**2 / 8))
    )
    assert found["mode"] == pytest.approx(special.expit(2 * 1.9812), abs=1e-5)


@pytest.mark.parametrize("kind", [LogisticRegression, SoftmaxRegression])
def test_huge_logits_do_not_overflow(kind):
    model = kind("y ~ 0 + x", coef=WIDE)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        far = po.fit(model, overlapping().rename(columns={"a": "x"}), "map").predict(
            {"x": [1e12, -1e12]}
        )
        values, gradients = pose(model, SEPARABLE)[0].density.values_and_gradients(
            np.array([[1e6], [-1e6]])
        )
    assert sorted(far["p[1]"]) == [0, 1]
    assert np.isfinite(gradients).all()
    assert abs(values[0] - values[1]) == pytest.approx(
        6e6 * (1 if kind is LogisticRegression else 2**0.5)
    )


def test_inferred_label_noise_and_each_rows_chance_of_being_wrong_match_a_grid():
    x = np.linspace(-3, 3, 40)
    y = np.where(np.isin(np.arange(40), [1, 37]), x < 0, x > 0)
    signed = x * (2 * y - 1)

    def clean(nodes):
        return special.expit(nodes[:, :1] * signed)

    def chance(nodes):
        return (1 - nodes[:, 1:]) * clean(nodes) + nodes[:, 1:] / 2

    nodes, weights, log_evidence = on_grid(
        lambda n: (
            np.log(chance(n)).sum(1)
            + stats.norm.logpdf(n[:, 0], 0, 2.5)
            + stats.beta.logpdf(n[:, 1], 2, 8)
        ),
        np.linspace(-14, 14, 281),
        np.arange(0.001, 1, 0.002),
    )
    model = LogisticRegression("y ~ 0 + x", coef=WIDE, label_noise=priors.Beta(2, 8))
    fit = po.fit(model, pd.DataFrame({"x": x, "y": y}, index=range(100, 140)), seed=1)
    mean, sd = moments(nodes, weights)
    assert_moments(fit, "coef", mean[0], sd[0])
    assert_moments(fit, "label_noise", mean[1], sd[1])
    assert_evidence(fit, log_evidence)
    wrong, spread = moments((1 - clean(nodes)) * nodes[:, 1:] / 2 / chance(nodes), weights)
    found = fit.mislabelled()
    assert set(found.nlargest(2).index) == {101, 137}
    assert_within_error(
        found.iloc[[1, 20, 37]],
        wrong[[1, 20, 37]],
        spread[[1, 20, 37]] / np.sqrt(smallest_ess(fit)),
    )


def test_auto_weighs_both_modes_of_a_label_noise_posterior():
    x, y = np.array([0.3] * 8 + [6.0] * 3), np.array([1] * 8 + [0] * 3)
    nodes, weights, _ = on_grid(
        lambda w: (
            np.log(0.8 * special.expit(w * x * (2 * y - 1)) + 0.1).sum(1) - w[:, 0] ** 2 / 200
        ),
        np.linspace(-60, 60, 24_001),
    )
    assert 0.1 < weights[nodes[:, 0] < 0].sum() < 0.9
    model = LogisticRegression("y ~ 0 + x", coef=priors.Normal(0, 10), label_noise=0.2)
    assert_moments(po.fit(model, {"x": x, "y": y}, seed=1), "coef", *moments(nodes, weights))


def test_two_class_softmax_is_logistic_regression_under_the_matching_prior():
    fit = po.fit(
        SoftmaxRegression("y ~ 0 + x", coef=priors.Normal(0, 2.5 / 2**0.5)), SEPARABLE, seed=1
    )
    assert_moments(fit, "coef", np.array([-1, 1]) * 2.645895 / 2, 1.492732 / 2)
    assert_evidence(fit, -1.185878)


@pytest.mark.parametrize("baseline", [1, "1.0", np.int64(1)], ids=repr)
def test_softmax_with_a_baseline_is_statsmodels_multinomial_logit(baseline, tmp_path):
    from statsmodels.discrete.discrete_model import MNLogit

    table = overlapping(classes=3)
    x = table[["a", "b"]].assign(one=1)[["one", "a", "b"]]
    peer = MNLogit(table["y"].map({1: 0, 0: 1, 2: 2}), x).fit(disp=0)
    model = SoftmaxRegression("y ~ a + b", baseline=baseline)
    po.fit(model, table, "ml").save(tmp_path / "fit.nc")
    fit = po.load(tmp_path / "fit.nc")
    assert list(fit.summary().index[2:4]) == ["coef[a, 0]", "coef[a, 2]"]
    np.testing.assert_allclose(fit.summary().iloc[:, 0], np.ravel(peer.params), atol=1e-5)
    found = fit.predict(table)[["p[1]", "p[0]", "p[2]"]]
    np.testing.assert_allclose(found, peer.predict(x), atol=1e-5)


def test_with_a_baseline_a_prior_is_used_as_given():
    model = SoftmaxRegression("y ~ 0 + x", coef=priors.Normal(1, 2), baseline=0)
    margins = np.array([2, 1, 1, 2])
    nodes, weights, evidence = on_grid(
        lambda w: special.log_expit(w * margins).sum(axis=1) + stats.norm.logpdf(w[:, 0], 1, 2),
        np.linspace(-15, 20, 2000),
    )
    fit = po.fit(model, SEPARABLE, seed=1)
    assert_moments(fit, "coef", *moments(nodes[:, 0], weights))
    assert_evidence(fit, evidence)


def test_a_baseline_must_be_a_class():
    with pytest.raises(po.InputError, match=r"has the class 'two'.*one of 0, 1"):
        po.fit(SoftmaxRegression("y ~ x", baseline="two"), SEPARABLE)
    with pytest.raises(po.InputError, match="label of one class"):
        SoftmaxRegression("y ~ x", baseline=[0, 1])


@pytest.mark.parametrize("coef", [None, priors.StudentT(5, 0, 1)])
def test_softmax_chains_agree_and_its_coefficients_sum_to_zero(coef):
    table = overlapping(classes=3).assign(y=lambda t: t["y"].map({0: "u", 1: "v", 2: "w"}))
    fit = po.fit(SoftmaxRegression("y ~ a + b", coef=coef), table, "nuts", seed=1)
    assert fit.summary().loc["coef[a, v]", "r_hat"] <= 1.01
    np.testing.assert_allclose(draws_of(fit, "coef").sum(axis=-1), 0, atol=1e-12)


FLAT = {"coef": priors.Flat(), "intercept": priors.Flat()}


@pytest.mark.parametrize(
    ("model", "y", "cause"),
    [
        (LogisticRegression("y ~ x"), list("aabbcc"), "3 classes.*Softmax"),
        (LogisticRegression("y ~ x"), [0.1, 0.5, 0.7, 1.2, 3, 4], "continuous"),
        (SoftmaxRegression("y ~ x"), [0.1, 0.5, 0.7, 1.2, 3, 4], "continuous"),
        (LogisticRegression("y ~ x"), list("aaaaaa"), "only the label 'a'"),
        (LogisticRegression("y ~ x", **FLAT), [0, 0, 0, 1, 1, 1], "separable"),
        (LogisticRegression("y ~ I(x > 4)", **FLAT), [0, 1, 0, 1, 1, 1], "separable"),
        (LogisticRegression("y ~ x", coef=priors.Flat()), [0, 0, 0, 1, 1, 1], "separable"),
        (SoftmaxRegression("y ~ x", **FLAT), list("ababcc"), "separable"),
        (LogisticRegression("y ~ x", label_noise=0.1, **FLAT), [0, 1, 0, 1, 0, 1], "label noise"),
    ],
)
def test_labels_that_give_no_posterior_are_refused_with_the_cause(model, y, cause):
    with pytest.raises(po.InputError, match=cause):
        po.fit(model, {"x": [1, 2, 3, 4, 5, 6], "y": y})


def test_a_flat_prior_on_overlapping_classes_gives_the_maximum_likelihood():
    table = overlapping(rows=5000)
    peer = linear_model.LogisticRegression(C=np.inf, tol=1e-12).fit(table[["a", "b"]], table["y"])
    found = po.fit(LogisticRegression("y ~ a + b", **FLAT), table, "map").summary()["mean"]
    np.testing.assert_allclose(found, [*peer.intercept_, *peer.coef_[0]], atol=1e-6)


@pytest.mark.parametrize("noise", [-0.1, 1, priors.HalfNormal(1), "some"])
def test_label_noise_must_be_a_probability(noise):
    with pytest.raises(po.InputError, match="label_noise"):
        LogisticRegression("y ~ x", label_noise=noise)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::posterity.FitWarning")
def test_unscaled_breast_cancer_data_give_no_nan_and_auto_agrees_with_a_long_run():
    table = datasets.load_breast_cancer(as_frame=True).frame
    model = LogisticRegression("target ~ .")
    for method in ("map", "laplace", "advi", inference.ADVI("diagonal"), "importance"):
        fit = po.fit(model, table, method, seed=1)
        assert np.isfinite(fit.summary()["mean"]).all()
        assert np.isfinite(fit.predict(table)["p[1]"]).all()
    result = po.verify(model, table, seed=1, engines={"auto": "auto"})
    assert (result.ok, result.reference, result.table["verdict"].item()) == (
        True,
        "long NUTS run",
        "right",
    )


@pytest.mark.parametrize("width", [1, 3, 30])
def test_many_points_at_once_have_their_own_likelihoods(width):
    rng = np.random.default_rng(0)
    x = rng.standard_t(5, (6000, 2)) @ [[1, 1], [0, 0.01]] + 1e4
    table = {"a": x[:, 0], "b": x[:, 1], "y": x[:, 0] + rng.logistic(size=6000) > 1e4}
    table["w"] = rng.uniform(0.5, 2, 6000)
    model = LogisticRegression("y ~ a + b", weights="w", weights_are="counts")
    density = pose(model, table)[0].density
    frame = find_modes(density, rng)[0].laplace
    points = frame.place(rng.standard_normal((600, 3)) * np.resize([width] + [1] * 59, (600, 1)))
    logits = (points[:, :1] + points[:, 1:] @ x.T) * np.where(table["y"], 1, -1)
    prior = density.space.log_prior(points, points, True)
    whole = special.log_expit(logits) @ table["w"]
    np.testing.assert_allclose(density.values(points) - prior, whole, atol=1e-4, rtol=0)
