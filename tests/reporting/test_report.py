"""The HTML report, and the HTML that a notebook shows."""

import base64
import dataclasses
import json
import re
import sys
import warnings
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import posterity as po
from posterity import models
from posterity.cli import main

ODD = '<img src=x>$a_$ & "体重"'
CURVE, ESTIMATES = "The data and the fitted curve", "The estimates"
QUICK = {"laplace": "laplace"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)
        self.text = " ".join(text for tag, text in self.texts if tag != "style")

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        if data.strip():
            self.texts.append((self.tags[-1][0], data))

    def all(self, name):
        return [text for tag, text in self.texts if tag == name]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b, noise = rng.standard_normal((3, 60))
    levels = np.resize(["</td><script>1</script>", "plain"], 60)
    return pd.DataFrame({"a": a, "b": b, ODD: a, "g": levels, "y": 1 + a + noise})


@pytest.fixture(scope="module")
def fit(table):
    return po.fit(models.LinearRegression(f"y ~ `{ODD}` + g"), table, seed=1, draws=400)


@pytest.fixture
def page(tmp_path):
    def page(fit, verify=False):
        return Page(po.report(fit, tmp_path / "fit.html", verify=verify).read_text("utf-8"))

    return page


@pytest.fixture(scope="module")
def failed(table):
    with pytest.warns(po.FitWarning):
        return po.fit(models.LinearRegression("y ~ a"), table, "nuts", seed=1, draws=40)


def test_the_report_is_one_inert_file_in_which_names_stay_text(fit, page):
    settings, figures = dict(dict.items(matplotlib.rcParams)), pyplot.get_fignums()
    found = page(fit)
    assert found.all("strong")[0] == "The computation can be trusted."
    assert found.all("h2") == [
        "Model",
        "Priors",
        "Estimates",
        "Effects",
        "Plots",
        "Checks",
        "Verification",
    ]
    assert set(fit.summary().index) <= set(found.all("th"))
    assert not {"script", "link", "a"} & {tag for tag, _ in found.tags}
    sources = [attributes["src"] for _, attributes in found.tags if "src" in attributes]
    assert len(sources) == len(found.all("figcaption")) == 6
    assert {"Residuals", "Residuals against normal quantiles"} <= set(found.all("figcaption"))
    prefix = "data:image/svg+xml;base64,"
    assert all(source.startswith(prefix) for source in sources)
    curve = sources[found.all("figcaption").index(CURVE)]
    drawing = ElementTree.fromstring(base64.b64decode(curve.removeprefix(prefix)))
    assert {ODD, "</td><script>1</script>"} <= set(drawing.itertext())
    assert (dict(dict.items(matplotlib.rcParams)), pyplot.get_fignums()) == (settings, figures)


def test_a_failed_fit_opens_with_each_failed_checks_advice(failed, page):
    found = page(failed)
    assert found.all("strong")[0] == "Do not trust this fit."
    advice = [str(check) for check in failed.checks if not check.passed]
    assert found.all("li")[: len(advice)] == advice
    assert "Chains" in found.all("figcaption")


def test_a_verification_that_faults_the_fits_method_overrules_its_checks(table, page):
    model = models.LinearRegression("y ~ a", noise_sd=1)  # a Gaussian posterior
    fit = po.fit(model, table, "laplace", seed=1)
    verification = po.verify(model, table, 1, engines=QUICK | {"exact": "exact"})
    assert page(fit, verification).all("strong")[0] == "The computation can be trusted."
    faulted = dataclasses.replace(verification, table=verification.table.replace("close", "off"))
    found = page(fit, faulted)
    assert found.all("strong")[0] == "Do not trust this fit."
    assert "These engines gave the right answer: exact." in found.all("li")
    with pytest.raises(po.InputError, match="another model or other rows"):
        page(po.fit(model, table[1:]), verification)


def test_a_model_that_cannot_make_the_data_is_mentioned_beside_the_verdict(table, page):
    fit = po.fit(models.LinearRegression("y ~ a"), table.assign(y=np.exp(3 * table["y"])), seed=1)
    assert re.search("seldom makes data with this .*skewness", page(fit).text)


def test_a_fit_without_rows_says_what_is_missing(fit, page, tmp_path):
    fit.save(tmp_path / "bare.nc", keep_data=False)
    bare = po.load(tmp_path / "bare.nc")
    found = page(bare, None)
    assert found.all("figcaption") == [ESTIMATES]
    assert "Not verified. Verifying needs the training rows" in found.text
    with pytest.raises(po.InputError, match="training rows"):
        page(bare, True)


def test_one_fit_gives_one_file(table, tmp_path):
    fit = po.fit(models.PCA(["a", "b"]), table)
    assert len({po.report(fit, tmp_path / name).read_bytes() for name in "ab"}) == 1


@pytest.mark.parametrize("name", ["missing/fit.html", ".", "fit.nc"])
def test_a_bad_destination_is_refused(fit, tmp_path, name):
    with pytest.raises(po.InputError):
        po.report(fit, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_notebooks_get_tables_in_which_names_stay_text(fit, failed, table):
    shown = Page(fit._repr_html_())
    assert set(fit.summary().index) <= set(shown.all("th"))
    assert not {"script", "img"} & {tag for tag, _ in shown.tags}
    assert "DO NOT TRUST" in Page(failed._repr_html_()).all("strong")[0]
    verification = po.verify(models.LinearRegression("y ~ a"), table, 1, engines={ODD: "exact"})
    shown = Page(verification._repr_html_())
    assert shown.all("strong") == [verification.conclusion]
    assert ODD in shown.all("th")


def test_the_command_writes_beside_the_fit_and_exits_by_the_verdict(
    failed, table, tmp_path, monkeypatch, capsys
):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["posterity", "report", *words])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code

    monkeypatch.chdir(tmp_path)
    po.fit(models.LeastSquares("y ~ a"), table).save("good.nc")
    failed.save("bad.nc", keep_data=False)
    assert run("good.nc", "--json") == 0
    assert json.loads(capsys.readouterr().out) == {
        "ok": True,
        "verified": None,
        "notes": [],
        "path": "good.html",
    }
    assert run("bad.nc", "--no-verify", "--out", "other.html") == 1
    assert run("good.nc", "--out", "good.nc") == run("good.nc", "--verify") == run("no.nc") == 2
    assert {path.name for path in tmp_path.glob("*.html")} == {"good.html", "other.html"}


@pytest.mark.slow
@pytest.mark.parametrize("name", models.__all__)
def test_every_model_has_a_report_with_and_without_its_rows(name, table, page, tmp_path):
    kind = getattr(models, name)
    has_formula = dataclasses.fields(kind)[0].name == "formula"
    model = kind("y ~ a + b" if has_formula else ("a", "b", "y"))
    y = np.round(np.abs(table["y"]))
    rows = table.assign(y=y > 1 if model.inputs.response == "label" else y)
    with warnings.catch_warnings(action="ignore", category=po.FitWarning):
        fit = po.fit(model, rows, seed=1, draws=400)
    found = page(fit)
    assert set(fit.summary().index) <= set(found.all("th"))
    assert {CURVE, "Scores", "The components"} & set(found.all("figcaption"))
    assert (found.all("strong")[0] == "Do not trust this fit.") != fit.ok
    if model.is_bayesian:
        assert "Predictive check" in found.all("figcaption")
    fit.save(tmp_path / "bare.nc", keep_data=False)
    assert ESTIMATES in page(po.load(tmp_path / "bare.nc"), None).all("figcaption")


@pytest.mark.slow
def test_the_users_own_model_has_a_report_before_and_after_saving(table, page, tmp_path):
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("<mu>", 0, 10), 1.5, observed=table["y"])
    fit = po.fit(model, method="nuts", seed=1)
    found = page(fit, None)
    assert "<mu> ~ Normal(0, 10)" in found.all("li")
    assert "Verified against this reference: quadrature." in found.all("li")
    fit.save(tmp_path / "own.nc")
    assert page(po.load(tmp_path / "own.nc"), None).all("figcaption") == [ESTIMATES, "Chains"]
