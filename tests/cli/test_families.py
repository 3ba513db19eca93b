"""Every family and its settings, typed at the command line."""

import io
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from posterity import families, models, priors
from posterity.cli.options import ModelOptions, ReadingOptions
from posterity.models.regression.family import every_family, every_name

NAMES = every_name()
QUICK = "binomial", "ordinal", "weibull"
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=60), "herd size": 9, "seen": [1, 1, 0] * 20})
TABLE["count"] = RNG.binomial(9, 0.3, 60)
TABLE["share"] = RNG.beta(4, 4, 60)
TABLE["grade"] = RNG.choice(["low", "so-so", "very good"], 60)


@pytest.fixture
def run(run):
    TABLE.to_csv("t.csv", index=False)
    TABLE[["x", "herd size"]].head(3).to_csv("new.csv", index=False)
    return run


def test_help_lists_every_family(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert set(NAMES) <= set(re.findall(r"[\w-]+", run("fit --help")[1]))


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        (
            "binomial",
            ["trials=herd size", "link=probit"],
            {"trials": "herd size", "link": "probit"},
        ),
        ("binomial", ["trials=10"], {"trials": 10}),
        ("binomial", ["trials='10'"], {"trials": "10"}),
        ("binomial", ["trials=`n (all)`"], {"trials": "n (all)"}),
        (
            "weibull",
            ["event=is.dead", "upper=follow-up"],
            {"event": "is.dead", "upper": "follow-up"},
        ),
        ("student-t", ["lower=-1e3", "df=4"], {"lower": -1000, "df": 4}),
        (
            "ordinal",
            ["levels=[flat, so-so, very good]"],
            {"levels": ["flat", "so-so", "very good"]},
        ),
        ("ordinal", ["levels=don't, 'yes, a bit',3"], {"levels": ["don't", "yes, a bit", "3"]}),
        ("ordinal", ["levels=[3, 2, -1]"], {"levels": [3, 2, -1]}),
        ("gamma", ["shape=Gamma(2, 1)"], {"shape": priors.Gamma(2, 1)}),
        ("poisson", ["zero-inflation=~ x"], {"zero_inflation": "~ x"}),
        ("lognormal", ['noise_sd="~ x"'], {"noise_sd": "~ x"}),
        (
            "beta",
            ["precision=Predictor('~ x', coef=Normal(0, 1))"],
            {"precision": families.Predictor("~ x", coef=priors.Normal(0, 1))},
        ),
        (None, ["known_sd=std err"], {"known_sd": "std err"}),
        (None, ["lower=0"], {"lower": 0}),
    ],
)
def test_settings_are_read_as_typed(name, settings, expected):
    family = every_family()[name or "gaussian"](**expected)
    found = ModelOptions(family=name, others=settings).build("y ~ x", ReadingOptions())
    assert found == models.Regression("y ~ x", family=family)


def _arguments(name):
    if name == "ordinal":
        return "grade~x --set 'levels=[low, so-so, very good]'"
    if name == "categorical":
        return "grade~x --set baseline=low"
    if name.startswith("truncated"):
        return "'I(count + 1)~x'"
    if name in ("binomial", "beta-binomial"):
        return "count~x --set 'trials=herd size'"
    if name in ("cox", "lognormal", "weibull"):
        return "share~x --set event=seen"
    if name == "gaussian":
        return "share~x --noise-sd '~ x'"
    if name == "bernoulli":
        return "seen~x --set link=probit"
    return "count~x" if name.endswith(("poisson", "binomial")) else "share~x"


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in NAMES]
)
def test_a_saved_fit_predicts_updates_and_compares(run, name):
    assert run(f"fit t.csv {_arguments(name)} --family {name} --seed 1 --out a.nc")[0] == 0
    status, out, _ = run("predict a.nc new.csv")
    assert status == 0
    assert pd.read_csv(io.StringIO(out)).dropna().shape[0] == 3
    assert json.loads(run("update a.nc t.csv --out b.nc --seed 1 --json")[1])["rows_used"] == 120
    shutil.copy("a.nc", "c.nc")
    assert json.loads(run("compare a.nc c.nc --json")[1])["c.nc"]["elpd_diff"] == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("x~1 --family gamma", "row"),
        ("count~1 --family beta", "row"),
        ("share~1 --family negative-binomial", "row"),
        ("count~1 --family binomial --set trials=2", "row"),
        ("share~1 --family weibull --set event=count", "row"),
        ("count~1 --family binomial", "--set trials="),
        ("grade~1 --family ordinal", "--set levels="),
        ("count~1 --family poisson --set event=seen", "Poisson takes"),
        ("count~1 --family negbinomial", "negative-binomial"),
    ],
)
def test_bad_input_exits_with_2(run, arguments, cause):
    status, _, err = run(f"fit t.csv {arguments}")
    assert status == 2
    assert cause in err
