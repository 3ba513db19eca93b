from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import posterity as po
from posterity import inference, models, priors
from posterity.core.posterior import Posterior
from posterity.densities.pymc.density import INTERPRETED, PyMCDensity
from posterity.fitting.arguments import pose
from posterity.models.regression.model import BoundRegression
from posterity.models.regression.multilevel.marginal_density import MarginalDensity
from posterity.problems.problem import Engine
from posterity.verification.definition import difference

MODEL = models.LinearRegression("y ~ x")


def line(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(2, 1, rows)
    return pd.DataFrame({"x": x, "z": rng.normal(size=rows), "y": x + rng.normal(size=rows)})


@dataclass(frozen=True)
class Distorted(Engine):
    """Exact draws, moved by `shift` sds and widened by `stretch`."""

    shift: float = 0.0
    stretch: float = 1.0
    approximate: bool = False
    name = "distorted"

    def run(self, problem, draws, rng):
        exact = inference.Exact().run(problem, draws, rng)
        coef = exact.draws["coef"]
        moved = coef.mean(0) + self.stretch * (coef - coef.mean(0)) + self.shift * coef.std(0)
        return replace(exact, draws={**exact.draws, "coef": moved}, closed_form=None)


@dataclass(frozen=True)
class ForgetsTheJacobian(Engine):
    name = "forgetful"

    def run(self, problem, draws, rng):
        broken = problem.model.bind(problem.data)
        vars(broken)["density"] = problem.density.without_jacobian()
        return replace(inference.NUTS().run(broken, draws, rng), evidence=None)


def test_every_engine_is_right_close_or_flagged_on_a_plain_regression():
    result = po.verify(MODEL, line(200), seed=1)
    assert result.ok
    assert result.reference == "closed form"
    assert result.table["verdict"].to_dict() == {
        "nuts": "right",
        "importance": "right",
        "smc": "right",
        "laplace": "close",
        "advi": "close",
        "advi-diagonal": "off",
    }
    assert "Result: verified" in str(result)


@pytest.mark.parametrize(
    "broken",
    [
        Distorted(shift=0.15),
        Distorted(stretch=np.sqrt(4 / 3)),
        Distorted(stretch=np.sqrt(2 / 3)),
        ForgetsTheJacobian(),
        Distorted(shift=0.4, approximate=True),
        Distorted(stretch=0.75, approximate=True),
    ],
    ids=repr,
)
def test_a_broken_engine_that_passes_its_own_checks_is_rejected(broken):
    result = po.verify(MODEL, line(15), seed=1, engines={"sound": Distorted(), "broken": broken})
    assert result.table["own_checks_ok"].all()
    assert result.table["verdict"]["sound"] == "right"
    assert not result.ok
    assert "FAILED. Wrong, yet passed its own checks: broken" in str(result)


@dataclass(frozen=True)
class Repeats(Engine):
    """The same 400 exact draws, each `copies` times in a row, with thinned tails."""

    copies: int
    name = "repeats"

    def run(self, problem, draws, rng):
        exact = Distorted(stretch=0.85).run(problem, 400, np.random.default_rng(0))
        source = np.repeat(np.arange(400), self.copies)
        repeated = {name: values[source] for name, values in exact.draws.items()}
        return replace(exact, draws=repeated, kind="resampled", stats={"source": source})


def test_repeating_every_draw_leaves_the_monte_carlo_errors_as_they_were():
    engines = {f"{copies} times": Repeats(copies) for copies in (1, 10)}
    table = po.verify(MODEL, line(50), seed=1, engines=engines).table
    few, many = table[["mean_mc_errors", "quantile_mc_errors"]].to_numpy()
    np.testing.assert_allclose(many, few)


@pytest.mark.slow
def test_right_chains_that_mix_slowly_are_seldom_called_wrong():
    @dataclass(frozen=True)
    class Sluggish(Engine):
        """An autoregression whose every draw has the posterior's Gaussian law."""

        name = "sluggish"

        def run(self, problem, draws, rng):
            exact = inference.Exact().run(problem, draws + 100, rng)
            mean = problem.closed_form.moments()[0]
            path = signal.lfilter([np.sqrt(1 - 0.85**2)], [1, -0.85], exact.draws["coef"] - mean, 0)
            return Posterior(self.name, {"coef": mean + path[100:]}, "chains", chains=4)

    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 30))).add_prefix("x")
    model = models.LinearRegression("x0 ~ .", coef=priors.Normal(0, 1), noise_sd=1.0)
    engines = {str(run): Sluggish() for run in range(300)}
    wrong = (po.verify(model, table, seed=1, engines=engines).table["verdict"] == "wrong").sum()
    assert stats.binom.sf(wrong - 1, len(engines), 0.001) > 0.001  # one engine in a thousand


def test_with_no_engine_agreeing_the_result_is_unverified():
    result = po.verify(MODEL, line(50), seed=1, engines={"only": inference.ADVI("diagonal")})
    assert not result.ok
    assert "unverified" in str(result)


@pytest.mark.parametrize(
    ("formula", "reference"), [("y ~ x", "quadrature"), ("y ~ x + z", "long NUTS run")]
)
def test_without_a_closed_form_the_reference_is_the_next_best(formula, reference):
    result = po.verify(models.LinearRegression(formula, coef=priors.Laplace(0, 0.3)), line(40), 1)
    assert result.reference == reference
    assert result.ok


@dataclass(frozen=True)
class Mistuned(models.LinearRegression):
    """Its PyMC definition has another noise level than its fast paths."""


class BoundMistuned(BoundRegression, of=Mistuned):
    def pymc(self):
        return BoundRegression(replace(self.model, noise_sd=1.01), self.data).pymc()


def test_a_tuned_density_that_differs_from_the_pymc_model_is_caught():
    result = po.verify(Mistuned("y ~ x", noise_sd=1), line(30), 1, engines={"is": "importance"})
    assert not result.ok
    assert "unverified" in str(result)
    assert "PyMC density" in str(result)


@pytest.mark.parametrize(("value", "slope"), [(0, 0), (0, 1), (1, 0)])
def test_an_error_of_one_is_caught_at_a_log_density_of_a_million(monkeypatch, value, slope):
    table = line(60).assign(g=np.arange(60) // 6)
    problem = pose(models.LinearRegression("y ~ x + (1 | g)"), table)[0]
    tuned, textbook = problem.marginal.density, PyMCDensity(problem.pymc_model, mode=INTERPRETED)
    values, both, true = (
        MarginalDensity.values,
        MarginalDensity.values_and_gradients,
        textbook.values,
    )

    def with_slope(density, points):
        found, gradients = both(density, points)
        return found, gradients + slope * np.eye(density.size)[0]

    monkeypatch.setattr(textbook, "values", lambda points: true(points) - 1e6)
    monkeypatch.setattr(MarginalDensity, "values", lambda *given: values(*given) - 1e6 + value)
    monkeypatch.setattr(MarginalDensity, "values_and_gradients", with_slope)
    assert (difference(tuned, textbook, np.random.default_rng(0)) > 1e-6) == bool(value or slope)


def flat_line():
    """Four rows leave the coefficients Cauchy, and no parameter has a mean."""
    flat = po.priors.Flat()
    model = po.models.LinearRegression("y ~ x", coef=flat, intercept=flat, noise_sd=flat)
    return model, {"x": [0, 1, 2, 3], "y": [0.1, 1.3, 1.8, 3.4]}


def test_a_posterior_with_no_sds_gets_a_verdict():
    result = po.verify(*flat_line(), seed=1, engines={"nuts": "nuts", "laplace": "laplace"})
    assert result.table["verdict"].tolist() == ["right", "off"]
    assert result.ok


def test_a_wrong_answer_is_caught_in_a_posterior_with_no_sds():
    class Narrow(po.inference.Exact):
        def run(self, problem, draws, rng):
            right = super().run(problem, draws, rng)
            coef = right.draws["coef"]
            coef = (coef + np.median(coef, axis=0)) / 2
            return replace(right, draws={**right.draws, "coef": coef})

    result = po.verify(*flat_line(), seed=1, engines={"exact": "exact", "narrow": Narrow()})
    assert result.table["verdict"].tolist() == ["right", "wrong"]
    assert not result.ok
