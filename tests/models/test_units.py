"""Under default settings, the columns' units and origins change no answer."""

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity import kernels, models

ROWS, COLUMNS = 60, ["a", "b", "c"]
UNITS = pd.Series({"a": 1e6, "b": 1e-4, "c": 7.0, "y": 1e-3})
ORIGINS = pd.Series({"a": 2e9, "b": -0.3, "c": 2000.0, "y": 5.0})


def simulated():
    rng = np.random.default_rng(0)
    k = np.arange(ROWS) % 2
    x = rng.normal(6 * k[:, None], [1, 0.5, 1], (ROWS, 3)) @ [[1, 1, 0], [0, 1, 0], [0, 0, 1]]
    y = np.sin(x[:, 0] / 2) + 0.3 * x[:, 2] + rng.normal(0, 0.2, ROWS)
    return pd.DataFrame(x, columns=COLUMNS).assign(y=y, g=np.array(["p", "q"])[k])


TABLE = simulated()
MOVED = TABLE.assign(**(TABLE[UNITS.index] * UNITS + ORIGINS))


def fits(model, method="auto"):
    return [po.fit(model, table, method, seed=1, draws=1000) for table in (TABLE, MOVED)]


def assert_same_evidence(plain, moved, observed):
    """A density is divided by the unit of each column that it covers."""
    expected = plain.evidence.log_value - ROWS * np.log(UNITS[observed]).sum()
    assert moved.evidence.log_value == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (models.Ridge("y ~ a + b + c + g"), "auto"),
        (models.Lasso("y ~ a + b + c + g"), "auto"),
        (models.BestSubset("y ~ a + b + c + g"), "auto"),
        (models.SupportVectorRegression("y ~ a + b + c + g"), "auto"),
        (models.SupportVectorRegression("y ~ a + b + c + g", kernel="rbf"), "auto"),
        (models.GaussianProcess("y ~ a + c"), "map"),
        (models.GaussianProcess("y ~ a + b + c", kernel=kernels.Linear()), "laplace"),
        (models.GaussianProcess("y ~ a", basis=30, boundary=4), "map"),
        (models.NeuralNetwork("y ~ a + b + c + g", hidden=4, epochs=200), "auto"),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::posterity.FitWarning")  # rough fits must agree too
def test_a_predicted_number_follows_the_response_alone(model, method):
    plain, moved = fits(model, method)
    found = (moved.predict(MOVED)["mean"] - ORIGINS["y"]) / UNITS["y"]
    np.testing.assert_allclose(found, plain.predict(TABLE)["mean"], atol=1e-3)
    if method == "laplace":
        assert_same_evidence(plain, moved, ["y"])


@pytest.mark.parametrize(
    "model",
    [
        models.NaiveBayes("g ~ a + b + c"),
        models.GaussianBayes("g ~ a + b + c"),
        models.GaussianBayes("g ~ a + b + c", "shared"),
        *(models.GaussianMixture(COLUMNS, 2, kind) for kind in ("full", "diagonal", "shared")),
        models.GaussianMixture(COLUMNS, 2, "spherical", standardize=True),
    ],
    ids=str,
)
def test_class_probabilities_stay_and_the_evidence_follows_the_units(model):
    plain, moved = fits(model)
    between = (TABLE[COLUMNS] + TABLE[COLUMNS][::-1].to_numpy()) / 2
    found = moved.predict(between * UNITS[COLUMNS] + ORIGINS[COLUMNS]).filter(like="p[")
    np.testing.assert_allclose(found, plain.predict(between).filter(like="p["), atol=1e-4)
    assert_same_evidence(plain, moved, COLUMNS)


@pytest.mark.parametrize(
    "model", [models.ProbabilisticPCA(COLUMNS), models.Autoencoder(COLUMNS, epochs=200)], ids=str
)
def test_each_rebuilt_column_follows_its_own_unit(model):
    plain, moved = fits(model)
    found = (moved.reconstruct(MOVED) - ORIGINS[COLUMNS]) / UNITS[COLUMNS]
    np.testing.assert_allclose(found, plain.reconstruct(TABLE), atol=1e-3)
    if plain.evidence:
        assert_same_evidence(plain, moved, COLUMNS)


@pytest.mark.parametrize("kind", [models.GaussianProcess, models.NeuralNetwork])
def test_rows_that_agree_by_chance_leave_as_much_doubt_as_known_noise_does(kind):
    table = {"x": [1, 2, 3], "y": [0.30, 0.31, 0.32]}
    doubt = po.fit(kind("y ~ x", noise_sd=0.2), table, seed=1).predict(table)["mean_sd"]
    assert (doubt > 0.2 / np.sqrt(3) * 0.8).all()  # that of their mean, a little shrunk
