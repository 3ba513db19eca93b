"""Neural networks and autoencoders."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special
from sklearn import datasets
from tolerances import assert_average, assert_close, assert_moments, assert_within_error, draws_of

import posterity as po
from posterity.core.rows import Rows
from posterity.fitting.arguments import pose
from posterity.models import Autoencoder, NeuralNetwork
from posterity.models.networks.layers import Architecture
from posterity.models.networks.loss import Examples, Loss
from posterity.models.networks.weight_priors import LearnedSd, SdByInput
from posterity.numerics.threads import single_threaded_blas

PIXELS = [f"p{k}" for k in range(64)]


@pytest.fixture(scope="module")
def digits():
    x, y = datasets.load_digits(return_X_y=True)
    table = pd.DataFrame(x, columns=PIXELS).assign(y=y).sample(frac=1, random_state=0)
    return table[:1257], table[1257:]


def wave(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-3, 3, count)
    return pd.DataFrame({"x": x, "y": np.sin(x) + 0.2 * rng.standard_normal(count)})


def noise(count, columns):
    values = np.random.default_rng(0).standard_normal((count, columns + 1))
    return pd.DataFrame(values, columns=[*PIXELS[:columns], "y"])


def failed(fit):
    return [check.name for check in fit.checks if not check.passed]


def solved(model, table, method="solve"):
    """For facts that hold however briefly it trained."""
    with pytest.warns(po.FitWarning, match="still learning"):
        return po.fit(replace(model, epochs=1), table, method, seed=1)


@pytest.mark.parametrize(
    ("activation", "classifies"), [("tanh", False), ("sigmoid", True), ("relu", True), (2, False)]
)
def test_the_gradient_is_the_finite_difference_of_the_forward_pass(activation, classifies):
    rng = np.random.default_rng(0)
    architecture = Architecture((3, 5, 4, 2), (activation, activation, "linear"))
    flat, x = architecture.start(rng), rng.standard_normal((9, 3))
    target = np.eye(3)[rng.integers(3, size=9)] if classifies else rng.standard_normal((9, 2))

    def losses(points):
        out = architecture.forward(architecture.parameters(architecture.split(points)), x)
        if classifies:
            return -(target * special.log_softmax(out @ linalg.helmert(3), -1)).sum((1, 2)) / 9
        return ((out - target) ** 2).sum((1, 2)) / 18

    loss, steps = Loss(architecture, classifies), 1e-6 * np.eye(len(flat))
    rows = Examples(x[None], target[None])
    assert loss.total(flat[None], rows) / 9 == pytest.approx(losses(flat[None]))
    expected = (losses(flat + steps) - losses(flat - steps)) / 2e-6
    np.testing.assert_allclose(loss.gradient(flat[None], rows)[0], expected, atol=1e-7)
    each = [loss.gradient(flat[None], Examples(x[None, [n]], target[None, [n]])) for n in range(9)]
    np.testing.assert_allclose(loss.gradient(flat[None], rows, True), np.mean(np.square(each), 0))


def test_starting_weights_have_variance_one_over_fan_in():
    architecture = Architecture((400, 50, 100), ("tanh", "linear"))
    for _, weights in architecture.split(architecture.start(np.random.default_rng(0))):
        assert_average(weights.ravel() ** 2, 1 / len(weights))


def ridge(fit, features, y, sd):
    """A linear network's mean and covariance, in the response's units about its mean."""
    x = np.column_stack([np.ones(len(y)), features])
    widths = y.std(ddof=1) * np.array(
        [2.5, *[(fit.model.l2 * features.shape[1]) ** -0.5] * features.shape[1]]
    )
    cov = np.linalg.inv(x.T @ x / sd**2 + np.diag(widths**-2.0))
    return x, cov @ x.T @ (y - y.mean()) / sd**2, cov


def test_training_without_hidden_layers_finds_the_ridge_solution():
    table = wave(40)
    model = NeuralNetwork("y ~ x", hidden=(), l2=50, noise_sd=0.7, validation=0, epochs=600)
    fit = po.fit(model, table, "solve", seed=1)
    z = ((table.x - table.x.mean()) / table.x.std()).to_numpy()[:, None]
    x, mean, _ = ridge(fit, z, table.y.to_numpy(), 0.7)
    np.testing.assert_allclose(fit.predict(table)["mean"], x @ mean + table.y.mean(), atol=1e-4)


def test_dropout_and_input_noise_shrink_a_linear_network_as_derived():
    table = noise(2000, 1).assign(y=lambda t: t.p0)
    # Noise of variance s² on a standardised input is a ridge: the slope becomes 1/(1 + s²).
    model = NeuralNetwork("y ~ p0", hidden=(), l2=0, input_noise=0.5, validation=0, epochs=100)
    slope = po.fit(model, table, seed=1).predict({"p0": [0, 1]})["mean"].diff().iloc[1]
    assert slope == pytest.approx(1 / 1.25, abs=0.01)
    # One unit that is kept half the time is doubled, so it must aim at half the response.
    model = replace(model, hidden=1, activation="linear", input_noise=0, dropout=0.5)
    slope = po.fit(model, table, seed=1).predict({"p0": [0, 1]})["mean"].diff().iloc[1]
    assert slope == pytest.approx(0.5, abs=0.01)


def test_early_stopping_returns_the_best_weights_not_the_last():
    table = noise(100, 20).assign(y=lambda t: t.y + t.p0)
    fit = po.fit(NeuralNetwork("y ~ .", l2=0, patience=30), table, seed=1)
    validation, held = fit.records["validation"], table.iloc[fit.records["held_out"]]
    assert fit.method == "solve"
    assert 0 < validation.argmin() == fit.records["best_epoch"] == len(validation) - 31
    error = ((fit.predict(held)["mean"] - held.y) ** 2).mean() / table.y.var() / 2
    assert error == pytest.approx(validation.min())
    assert fit.predict(held)["lower"].isna().all()


@pytest.mark.parametrize("rate", [100, 1e200])
def test_divergence_fails_a_check(rate):
    model = NeuralNetwork("y ~ x", activation="relu", rate=rate, epochs=5)
    with pytest.warns(po.FitWarning, match="diverged"):
        assert "rise of the objective" in failed(po.fit(model, wave(100), seed=1))


def test_training_that_is_cut_short_fails_a_check():
    model = NeuralNetwork("y ~ p0", hidden=(), l2=0, input_noise=0.5, validation=0, epochs=20)
    with pytest.warns(po.FitWarning, match="still learning"):
        po.fit(model, noise(2000, 1).assign(y=lambda t: t.p0), seed=1)


def test_without_hidden_layers_the_ensemble_is_the_textbook_gaussian():
    table = wave(60)
    fit = po.fit(NeuralNetwork("y ~ x", hidden=(), l2=20, noise_sd=0.5), table, seed=1)
    assert fit.method == "ensemble"
    z = ((table.x - table.x.mean()) / table.x.std()).to_numpy()[:, None]
    x, mean, cov = ridge(fit, z, table.y.to_numpy(), 0.5)
    x = x[[0, 14, 29, 44, 59]]
    found = draws_of(fit, "prediction") - x @ mean - table.y.mean()
    assert_average(found, 0, ess=100)
    assert_average(found**2, ((x @ cov) * x).sum(axis=1), ess=100)


@pytest.mark.parametrize("kind", [LearnedSd, SdByInput])
def test_drawing_weights_and_their_sds_in_turn_keeps_the_sds_priors(kind):
    layer, rng = kind("weights", 0.5), np.random.default_rng(0)
    hyper = {name: rng.lognormal(p.terms.centre, 1, 2000) for name, p in layer.hyperpriors.items()}
    df = hyper.get("weights_df", np.array([1e9]))[:, None, None]
    precisions = rng.chisquare(df, (2000, 3, 1)) / df / hyper["weights_sd"][:, None, None] ** 2
    for _ in range(4):
        precisions = layer.precisions(rng.normal(size=(2000, 3, 2)) / precisions**0.5, hyper, rng)
    for name, prior in layer.hyperpriors.items():
        z = np.log(hyper[name]) - prior.terms.centre
        assert_average(z, 0)
        assert_average(z**2, 1)


def test_on_friedmans_function_both_bands_cover_and_it_beats_scikit_learn():
    from sklearn.neural_network import MLPRegressor

    x, truth = datasets.make_friedman1(2300, random_state=0)
    y = truth + np.random.default_rng(0).standard_normal(2300)
    table = pd.DataFrame(x, columns=PIXELS[:10]).assign(y=y)
    found = po.fit(NeuralNetwork("y ~ ."), table[:300], seed=1).predict(table[300:])
    errors = found["mean"] - truth[300:]
    assert (errors.abs() < 1.96 * found["mean_sd"]).mean() > 0.88
    # σ from 300 rows is off by 1/√600, which moves the coverage by 2·1.96·φ(1.96) times that.
    error = np.hypot((0.95 * 0.05 / 2000) ** 0.5, 0.229 / 600**0.5)
    assert_within_error(table.y[300:].between(found["lower"], found["upper"]).mean(), 0.95, error)
    peer = MLPRegressor(hidden_layer_sizes=(32,), activation="tanh", solver="lbfgs", alpha=1)
    peer.set_params(max_iter=5000, random_state=0)
    z = (x - 0.5) * 12**0.5
    with single_threaded_blas():
        theirs = peer.fit(z[:300], (y[:300] - 14) / 5).predict(z[300:]) * 5 + 14
    assert errors.std() < (theirs - truth[300:]).std()


def test_the_band_widens_in_a_gap_and_beyond_the_rows():
    table = wave(200).assign(y=lambda t: t.y - np.sin(t.x) + np.sin(2 * t.x))
    fit = po.fit(NeuralNetwork("y ~ x"), table[table.x.abs() > 1], seed=1)
    among, *away = fit.predict({"x": [2, 0, 5, -5]})["mean_sd"]
    assert min(away) > 3 * among


def test_a_classifier_doubts_where_it_has_no_rows():
    x = np.random.default_rng(0).uniform(1, 3, 100) * np.resize([-1, 1], 100)
    model = NeuralNetwork("y ~ x", task="classification", epochs=100)
    result = po.fit(model, {"x": x, "y": x > 0}, seed=1)._result
    rows = Rows(np.array([[2.0], [0.0]]))
    among, between = result.problem.predictive(result.posterior.draws, rows).expected[..., 1].T
    assert among.mean() > 0.95
    assert between.std() > 3 * among.std()


@pytest.mark.parametrize("settings", [{}, {"validation": 0, "epochs": 1000}], ids=str)
def test_a_network_that_can_fit_its_rows_exactly_still_covers_new_ones(settings):
    table = noise(1040, 60)
    found = po.fit(NeuralNetwork("y ~ .", **settings), table[:40], seed=1).predict(table[40:])
    error = np.hypot((0.95 * 0.05 / 1000) ** 0.5, 0.229 / 80**0.5)
    assert_within_error(table.y[40:].between(found["lower"], found["upper"]).mean(), 0.95, error)


def test_a_noise_sd_too_low_for_held_out_rows_fails_a_check():
    with pytest.warns(po.FitWarning, match="held-out error"):
        po.fit(NeuralNetwork("y ~ x", noise_sd=0.05, epochs=100), wave(100), seed=1)


def test_units_and_origins_change_predictions_only_by_themselves():
    table, model = wave(50), NeuralNetwork("y ~ x", hidden=4)
    moved = table.assign(x=1e6 * table.x + 1e9, y=1e-3 * table.y + 5)
    plain, other = (solved(model, each).predict(each)["mean"] for each in (table, moved))
    np.testing.assert_allclose((other - 5) / 1e-3, plain, atol=1e-6)


@pytest.mark.slow
def test_on_digits_it_matches_scikit_learn_within_two_standard_errors(digits):
    from sklearn.neural_network import MLPClassifier

    train, test = digits
    fit = po.fit(NeuralNetwork("y ~ .", task="classification"), train, seed=1)
    with single_threaded_blas():
        peer = MLPClassifier(max_iter=1000, random_state=1).fit(train[PIXELS] / 16, train.y)
    theirs = peer.score(test[PIXELS] / 16, test.y)
    ours = (fit.predict(test)["label"] == test.y).mean()
    assert ours >= theirs - 2 * (theirs * (1 - theirs) / len(test)) ** 0.5


@pytest.mark.slow
def test_nuts_on_a_network_without_hidden_layers_gives_the_textbook_gaussian():
    table = wave(60)
    fit = po.fit(NeuralNetwork("y ~ x", hidden=(), l2=0.05, noise_sd=0.5), table, "nuts", seed=1)
    z = ((table.x - table.x.mean()) / table.x.std()).to_numpy()[:, None]
    x, mean, cov = ridge(fit, z, table.y.to_numpy(), 0.5)
    x = x[[0, 14, 29, 44, 59]]
    assert_moments(fit, "prediction", x @ mean + table.y.mean(), ((x @ cov) * x).sum(1) ** 0.5)


@pytest.mark.slow
def test_advi_and_nuts_agree_on_predictions_though_weights_change_sign():
    table = wave(60).assign(y=lambda t: t.y - np.sin(t.x) + np.tanh(2 * t.x))
    model = NeuralNetwork("y ~ x", hidden=1, l2=0.05)
    nuts, advi = (po.fit(model, table, method, seed=1) for method in ("nuts", "advi"))
    assert_close(advi, nuts.summary()["mean"], nuts.summary()["sd"])
    assert set(np.sign(draws_of(nuts, "weights_1")).ravel()) == {-1, 1}
    assert nuts.evidence is advi.evidence is None
    with pytest.raises(po.InputError, match="no network"):
        nuts.predict(table, using="mean")


def test_threads_train_as_one_does():
    problem = pose(NeuralNetwork("y ~ x", hidden=8, dropout=0.1, epochs=100), wave(200))[0]

    def train(seed):
        return problem.solve(np.random.default_rng(seed)).records["objective"]

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(train, range(3))), list(map(train, range(3))))


def test_a_bagged_networks_summary_is_its_prediction_at_the_probe_rows():
    table = wave(41)
    model = NeuralNetwork("y ~ x", hidden=4, epochs=150, rate=0.05, validation=0)
    fit = po.fit(model, table, po.inference.Bootstrap(3), seed=1)
    np.testing.assert_allclose(fit.summary()["mean"][:5], fit.predict(table[::10])["mean"])


def test_a_fit_saved_without_rows_predicts_the_same(tmp_path):
    table = noise(50, 30)
    fit = solved(NeuralNetwork("y ~ .", validation=0), table, "auto")
    fit.save(tmp_path / "fit.nc", keep_data=False)
    pd.testing.assert_frame_equal(po.load(tmp_path / "fit.nc").predict(table), fit.predict(table))


def test_a_linear_autoencoder_spans_the_pca_subspace():
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.standard_normal((6, 6))).Q
    x = 100 + rng.standard_normal((200, 6)) * [5, 3, 1, 1, 0.5, 0.2] @ turn
    model = Autoencoder(
        PIXELS[:6], components=2, hidden=(), activation="linear", batch=200, standardize=False
    )
    fit = po.fit(model, pd.DataFrame(x, columns=PIXELS[:6]), seed=1)
    _, singular, axes = np.linalg.svd(x - x.mean(axis=0))
    spanned = fit.decode(np.eye(2)).to_numpy() - fit.decode([[0, 0]]).to_numpy()
    assert linalg.subspace_angles(spanned.T, axes[:2].T).max() < 0.005
    error = fit.summary()["mean"]["reconstruction_error"]
    assert error == pytest.approx((singular[2:] ** 2).sum() / 200, rel=1e-3)


def test_denoising_beats_its_corrupted_input_and_a_plain_autoencoder_on_held_out_digits(digits):
    train, test = (part[PIXELS] for part in digits)
    masked = test * (np.random.default_rng(0).random(test.shape) > 0.3)
    errors = []
    for corruption in (0.3, 0):
        model = Autoencoder(
            PIXELS, components=16, corruption=corruption, epochs=40, standardize=False
        )
        errors.append(
            ((po.fit(model, train, seed=1).reconstruct(masked) - test) ** 2).mean(axis=None)
        )
    assert errors[0] < min(errors[1], ((masked - test) ** 2).mean(axis=None) / 2)


def test_a_sparse_autoencoder_has_its_sparsity_and_beats_pca_with_as_many_scores(digits):
    train, test = (part[PIXELS] for part in digits)
    model = Autoencoder(
        PIXELS, components=60, hidden=(), sparsity=0.05, epochs=40, standardize=False
    )
    fit, pca = po.fit(model, train, seed=1), po.fit(po.models.PCA(PIXELS, components=3), train)
    assert ((fit.transform(test) != 0).mean(axis="columns") == 0.05).all()
    ours, theirs = (each.predict(test)["reconstruction_error"].mean() for each in (fit, pca))
    assert ours < theirs


def test_decoding_the_scores_is_the_reconstruction_whose_error_is_predicted():
    table = noise(30, 3) * [1, 100, 1e4, 1]
    fit = solved(Autoencoder(PIXELS[:3], components=2), table)
    new = table[PIXELS[:3]].set_axis(table.index + 7)
    new.iloc[2, 0] = np.nan
    rebuilt = fit.reconstruct(new)
    pd.testing.assert_frame_equal(fit.decode(fit.transform(new)), rebuilt)
    error = (((rebuilt - new) / table[PIXELS[:3]].std()) ** 2).sum(axis="columns", skipna=False)
    np.testing.assert_allclose(fit.predict(new)["reconstruction_error"], error)
    for scores in ([[1, 2, 3]], {"a": [1]}, [["x", 1]], [[np.inf, 0]]):
        with pytest.raises(po.InputError, match="decode takes"):
            fit.decode(scores)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (NeuralNetwork, {"l2": -1}, "l2 must be from 0"),
        (NeuralNetwork, {"hidden": (4, 0)}, "width in hidden"),
        (NeuralNetwork, {"hidden": "wide"}, "width in hidden"),
        (NeuralNetwork, {"hidden": (10**5, 10**5)}, "limit is 1,000,000"),
        (NeuralNetwork, {"activation": "rleu"}, "Did you mean 'relu'"),
        (NeuralNetwork, {"task": "classify"}, "task must be"),
        (NeuralNetwork, {"dropout": 1}, "dropout is a share"),
        (NeuralNetwork, {"input_noise": np.nan}, "finite"),
        (NeuralNetwork, {"validation": 0, "patience": 5}, "needs held-out rows"),
        (NeuralNetwork, {"rate": 0}, "above 0"),
        (NeuralNetwork, {"epochs": 0}, "epochs must be"),
        (NeuralNetwork, {"task": "classification", "noise_sd": 1}, "no noise_sd"),
        (Autoencoder, {"components": 0}, "components must be"),
        (Autoencoder, {"components": 3}, "only copy"),
        (Autoencoder, {"corruption": 1}, "corruption is a share"),
        (Autoencoder, {"components": 4, "sparsity": 0.1}, "leaves none"),
        (Autoencoder, {"standardize": "yes"}, "True or False"),
    ],
)
def test_bad_settings_are_refused_before_any_data_is_seen(kind, settings, message):
    with pytest.raises(po.InputError, match=message):
        kind("y ~ x" if kind is NeuralNetwork else ["a", "b"], **settings)


@pytest.mark.parametrize(
    ("settings", "method", "message"),
    [
        ({"hidden": 100}, "nuts", "301 weights"),
        ({"hidden": 100}, "advi", "301 weights"),
        ({"l2": 0}, "ensemble", "no posterior"),
        ({"l2": 0}, "nuts", "no posterior"),
    ],
)
def test_a_posterior_out_of_reach_is_refused_before_training(settings, method, message):
    with pytest.raises(po.InputError, match=message):
        po.fit(NeuralNetwork("y ~ x", epochs=10**6, **settings), wave(20), method)


@pytest.mark.filterwarnings("ignore::posterity.FitWarning")
@pytest.mark.parametrize(
    ("kind", "first"), [(po.models.NeuralNetwork, "y ~ a + b"), (po.models.Autoencoder, ["a", "b"])]
)
def test_weights_start_with_an_sd_of_initial_scale_over_root_fan_in(kind, first):
    table = dict(zip("aby", np.random.default_rng(0).normal(size=(3, 20)), strict=True))
    model = kind(first, hidden=(400,), initial_scale=3, epochs=1, rate=1e-12, validation=0)
    fit = po.fit(model, table, "solve", seed=1)
    for name, fan_in in (("weights_1", 2), ("weights_2", 400)):
        assert_average(draws_of(fit, name).ravel() ** 2, 3**2 / fan_in)
    with pytest.raises(po.InputError, match="initial_scale"):
        kind(first, initial_scale=-1)
