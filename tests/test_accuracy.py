"""The engines on many simulated problems."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity import models, priors

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(24, 3)), columns=["a", "b", "y"])
TABLE = TABLE.assign(two=list("uv") * 12, three=list("uvw") * 8, count=RNG.poisson(2, 24))
# A model that PyMC compiles anew for each table gets fewer simulations.
SIMULATIONS = {
    models.LinearRegression("y ~ a + b"): 200,
    models.LinearRegression("y ~ a + b", coef=priors.Laplace(0, 1)): 200,
    models.LogisticRegression("two ~ a + b"): 200,
    models.LogisticRegression("two ~ a", label_noise=priors.Beta(1, 9)): 100,
    models.SoftmaxRegression("three ~ a"): 200,
    models.PoissonRegression("count ~ a"): 200,
    models.GaussianProcess("y ~ a"): 100,
    models.GaussianMixture(["a"], 2): 60,
    models.ProbabilisticPCA(["a", "b", "y"], 1, standardize=False): 60,
    models.GaussianBayes("two ~ a + b"): 30,
    models.NaiveBayes("two ~ a + three"): 30,
}


@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.parametrize("model", SIMULATIONS, ids=str)
def test_ranks_of_the_truth_are_uniform(model, method):
    found = po.calibrate(model, TABLE, method, simulations=SIMULATIONS[model], seed=1)
    assert found.ok, found


def test_a_network_is_calibrated_under_nuts():
    """Its `auto` is approximate, and so claims no exact posterior."""
    model = models.NeuralNetwork("y ~ a", hidden=[1], l2=0.05)
    found = po.calibrate(model, TABLE, "nuts", simulations=20, seed=1, draws=1000)
    assert found.ok, found


def test_no_fit_to_a_hard_problem_is_off_while_ok(tmp_path):
    """Eight development seeds of every kind by `auto`, and the first by every method."""
    options = ["--seeds", "0", "7", "--others-every", "8", "--csv", tmp_path / "fits.csv"]
    command = [sys.executable, "-m", "benchmarks.accuracy", *options]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    fits = pd.read_csv(tmp_path / "fits.csv")
    assert len(fits) == 40 * (8 + 4)
    assert fits["ok"][fits["method"] == "auto"].mean() >= 0.95  # a warning on every fit is no pass
