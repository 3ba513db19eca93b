"""The commands, run in this process."""

import io
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posterity as po
from posterity import models, priors
from posterity.cli import commands, output, questions
from posterity.core.checks import CheckKind
from posterity.fitting.fit_object import result_of
from posterity.tables.reading import files
from posterity.tables.writing import csv_text

FILES = {
    "five.csv": "x,y\n88,1\n89,3\n90,2\n91,5\n92,4\n93,\n",
    "new.csv": "id,x\na,92\nb,\nc,0\n",
    "two.csv": "a,b,y\n1,1,1\n1,1,3\n",
    "text.csv": "x,y\n1,1\n2,3\noops,2\n4,5\n5,4\n",
    "infinite.csv": "x,y\n1,1\ninf,3\n3,2\n",
    "gaps.csv": "x,y\n1,\n,3\n",
    "pairs.csv": "g,y\na,1\na,3\nb,5\nb,7\n",
    "more.csv": "g,y\nc,10\nc,10\n",
    "german.csv": "Titel\nx;y\n8,8;1\n8,9;3\n9,0;2\n9,1;5\n9,2;4\n",
}
FLAT = "--coef flat --intercept 'Flat()' --noise-sd 1"
# Each mean of two rows keeps 2/3 of its distance from the mean of all, which is 4.
FIT_PAIRS = "fit pairs.csv 'y ~ 1 + (1 | g)' --intercept flat --noise-sd 1 --set group_sd=1"


@pytest.fixture
def run(run):
    for name, text in FILES.items():
        Path(name).write_text(text)
    return run


def test_a_report_replaces_only_a_report_or_a_file_that_is_named(run):
    run("fit pairs.csv y~g --method map --no-keep-data --out study.nc")
    Path("study.html").write_text("<p>Someone's own</p>")
    status, _, err = run("report study.nc --no-verify")
    assert (status, Path("study.html").read_text()) == (2, "<p>Someone's own</p>")
    assert "--out" in err
    assert run("report study.nc --no-verify --out pairs.csv")[0] == 2
    assert run("report study.nc --no-verify --out study.html")[0] == 0
    assert run("report study.nc --no-verify")[0] == 0


@pytest.mark.parametrize(
    "line",
    [
        "fit parts y~x --out parts/0.parquet",
        "fit - y~x --out five.csv",
        "predict fit.nc parts --out parts/0.parquet",
        "predict fit.nc parts --out parts/1.parquet",
        "predict fit.nc new.csv --out five.csv --json",
        "update fit.nc two.csv --out five.csv",
        "fit five.csv y~x --model svr --kernel rbf --no-keep-data --out fit.nc",
    ],
)
def test_a_refused_out_costs_no_work_and_no_file(run, line):
    Path("parts").mkdir()
    pd.read_csv("five.csv").to_parquet("parts/0.parquet")
    assert run("fit parts y~x --out parts/fit.nc")[0] == run("fit parts y~x --out fit.nc")[0] == 0
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert run(line)[:2] == (2, "")
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_fit_reports_dropped_rows_once(run):
    status, out, err = run("fit five.csv y~x")
    assert (status, err) == (0, "")
    assert out.count("1 dropped") == 1


def test_impute_keeps_the_rows_that_lack_an_input(run):
    rows = (f"{'' if i % 5 == 2 else i},{i + i * i % 7}" for i in range(30))
    Path("gaps.csv").write_text("\n".join(["x,y", *rows]))
    status, out, _ = run("fit gaps.csv y~x --impute --copies 3 --seed 1")
    assert status == 0
    assert "Rows: 30\n" in out
    assert "Copies: 3, fitted by exact." in out


def test_predict_answers_row_for_row_from_the_saved_fit_alone(run):
    run(f"fit five.csv y~x {FLAT} --out fit.nc --no-keep-data")
    Path("five.csv").unlink()
    status, out, _ = run("predict fit.nc new.csv")
    assert status == 0
    assert_allclose(pd.read_csv(io.StringIO(out))["mean"], [4.6, np.nan, -69])
    assert run("predict fit.nc new.csv --out p.csv") == (0, "", "")
    assert Path("p.csv").read_text() == out
    assert json.loads(run("predict fit.nc new.csv --json")[1])[1]["mean"] is None


@pytest.mark.parametrize(
    "priors",
    [
        "--coef 'Normal(0, 1)' --noise-sd 1",
        "--coef 'a=Normal(0, sd=1)' --coef 'b = normal(0, 1)' --set noise-variance=1",
        "--prior 'MultivariateNormal([0, 0], [[1, 0], [0, 1]])' --noise-sd 1",
    ],
)
def test_priors_are_used_as_typed(run, priors):
    record = json.loads(run(f"fit two.csv y~0+a+b {priors} --json")[1])
    row = record["summary"]["coef[b]"]
    assert_allclose([row["mean"], row["sd"]], [0.8, np.sqrt(0.6)])


def test_reading_options_reach_the_reader(run):
    out = run(f"fit german.csv y~x {FLAT} --skip 1 --decimal , --separator ';' --json")[1]
    assert_allclose(json.loads(out)["summary"]["coef[x]"]["mean"], 8)


def test_an_engine_may_share_its_name_with_a_prior(run):
    out = run(f"fit five.csv y~x {FLAT} --method 'Laplace()' --seed 1 --json")[1]
    assert json.loads(out)["method"] == "laplace"


def test_a_failed_check_exits_1_and_follows_the_saved_fit(run):
    status, out, _ = run(
        "fit two.csv y~0+a+b --coef 'Normal(0, 1)' --noise-sd 1 "
        "--method 'ADVI(rank=diagonal)' --seed 1 --out fit.nc"
    )
    assert (status, "DO NOT TRUST" in out) == (1, True)
    status, _, err = run("predict fit.nc two.csv")
    assert (status, "failed a check" in err) == (1, True)


def test_verify_prints_json(run):
    status, out, _ = run(f"verify five.csv y~x {FLAT} --seed 1 --json")
    assert status == 0
    assert {"nuts", "importance", "laplace", "advi"} <= json.loads(out)["engines"].keys()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit none.csv y~x", "does not exist"),
        ("fit five.csv y~xx", "Did you mean 'x'"),
        ("verify five.csv y~xx", "Did you mean 'x'"),
        ("fit gaps.csv y~x", "No usable rows"),
        ("fit text.csv y~x", "oops"),
        ("fit infinite.csv y~x", "inf"),
        ("fit five.csv 'y~open(x)'", "may not call"),
        ("fit two.csv y~0+a+b --coef flat --noise-sd 1", "lat"),
        ("fit five.csv y~x --coef 'Normal(0, -1)'", "above 0"),
        ("fit five.csv y~x --coef 'Normal(0)'", "takes mean, sd"),
        ("fit five.csv y~x --coef 'Normal(0, 1'", "Cannot read"),
        ("fit five.csv y~x --coef 'Norml(0, 1)'", "Did you mean 'Normal'"),
        ("fit five.csv y~x --coef Normal", "coef"),
        ("fit five.csv y~x --coef '{1: flat}'", "1"),
        ("fit five.csv y~x --coef 'xx=flat'", "xx"),
        ("fit five.csv y~x --coef x=flat --coef x=flat", "twice"),
        ("fit five.csv y~x --noise-sd 1 --set noise_sd=2", "twice"),
        ("fit five.csv y~x --noise-sd 1,5", "noise_sd"),
        ("fit five.csv y~x --set colour=1", "colour"),
        ("fit five.csv y~x --method 'Normal(0, 1)'", "NUTS"),
        ("fit five.csv y~x --method '(1, 2)'", "method"),
        ("fit five.csv y~x --model lineal", "Did you mean 'linear'"),
        ("fit five.csv y~x --encoding klingon", "klingon"),
        ("fit five.csv y~x --out five.csv", "overwrite an input"),
        ("fit five.csv y~x --out no/fit.nc", "folder"),
        ("predict five.csv new.csv", "not a saved fit"),
    ],
)
def test_bad_input_exits_2_with_its_cause(run, line, cause):
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert err.startswith("Error: ")
    assert cause in err


@pytest.mark.parametrize("command", [commands.fit, commands.predict, commands.verify])
def test_the_examples_in_help_run(run, command):
    rows = [f"{50 * i + 30 * np.sin(i * i)},{i},{'ab'[i % 2]}" for i in range(40)]
    for name in ("trial.csv", "new.csv"):
        Path(name).write_text("\n".join(["mass,dose,site", *rows]))
    run("fit trial.csv mass~dose --out mass.nc")
    shown = run(f"{command.__name__} --help")[1]
    lines = [line.strip() for line in command.__doc__.splitlines()]
    examples = [line.removeprefix("posterity ") for line in lines if line.startswith("posterity ")]
    assert examples[0] in shown
    seed = "" if command is commands.predict else " --seed 1"
    for example in examples[:1] if command is commands.verify else examples:
        # Diagonal ADVI rightly fails its check on correlated coefficients.
        assert run(example + seed)[0] in ((0, 1) if "diagonal" in example else (0,))


def test_a_saved_fit_answers_questions_as_in_python(run):
    rows = [f'{np.exp(i / 20 + np.sin(i * i))},{i},"{["a,1", "b"][i % 2]}"' for i in range(40)]
    Path("trial.csv").write_text("\n".join(["mass,dose,site", *rows]))
    run("fit trial.csv 'log(mass) ~ dose * site' --out mass.nc")
    for name in ("means", "contrasts", "slopes", "hypothesis", "r_squared", "summary"):
        for line in map(str.strip, getattr(questions, name).__doc__.splitlines()):
            assert not line.startswith("posterity ") or run(line[10:])[0] == 0, line
    assert Path("means.png").read_bytes().startswith(b"\x89PNG")
    fit, new = po.load("mass.nc"), pd.read_csv("trial.csv")
    at = {"dose": [1, 30], "site": ["b", "a,1"]}
    for line, expected in {
        """contrasts mass.nc site --at dose=1,30 --at 'site=b,"a,1"'""": po.contrasts(
            fit, "site", at=at
        ),
        "contrasts mass.nc site dose --balanced --scale response": po.contrasts(
            fit, ["site", "dose"], scale="response", balanced=True
        ),
        "means mass.nc site --over trial.csv --weights mass": po.means(
            fit, "site", data=new, weights="mass"
        ),
        "summary mass.nc --exp": fit.summary(exp=True),
        "predict mass.nc trial.csv --scale response --mean-interval": fit.predict(
            new, scale="response", mean_interval=True
        ),
    }.items():
        assert_allclose(pd.read_csv(io.StringIO(run(line)[1]))[expected.columns], expected)
    assert run("means mass.nc site --at dose")[0] == 2
    run("fit trial.csv 'dose ~ 1' --family gaussian --set known_sd=mass --out trials.nc")
    assert run("forest trials.nc forest.svg")[0] == 0
    assert "Pooled mean" in Path("forest.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("groups", "mean", "variance"),
    [("fitted", 16 / 3, 5 / 12), ("new", 4, 7 / 4), ("none", 4, 3 / 4)],
)
def test_predict_takes_groups_whether_it_streams_or_not(run, groups, mean, variance):
    run(f"{FIT_PAIRS} --out fit.nc")
    line = f"predict fit.nc pairs.csv --groups {groups}"
    assert run(f"{line} --stream --out p.csv") == (0, "", "")
    for found in (pd.read_csv("p.csv").iloc[-1], json.loads(run(f"{line} --json")[1])[-1]):
        assert_allclose([found["mean"], found["mean_sd"] ** 2], [mean, variance])


def test_effects_are_printed_and_follow_an_update_with_a_new_level(run, monkeypatch):
    monkeypatch.setattr(files, "LARGE_BYTES", 1)  # large files are read whole
    assert run(f"{FIT_PAIRS} --out fit.nc")[0] == 0
    found = pd.read_csv(io.StringIO(run("effects fit.nc")[1]), index_col=["level", "term"])
    assert_allclose(found.loc["b", "Intercept"][["mean", "sd"]], [4 / 3, (2 / 3) ** 0.5])
    assert "'c'" in run("predict fit.nc more.csv")[2]
    assert run("update fit.nc more.csv --out next.nc")[::2] == (0, "Saved to next.nc\n")
    found = {row["level"]: row["mean"] for row in json.loads(run("effects next.nc g --json")[1])}
    assert found == pytest.approx({"a": -8 / 3, "b": 0, "c": 8 / 3})


@pytest.mark.parametrize(
    ("fit", "line", "cause"),
    [
        (FIT_PAIRS, "effects fit.nc h", "'g'"),
        (FIT_PAIRS, "predict fit.nc pairs.csv --groups all", "fitted"),
        ("fit five.csv y~x", "effects fit.nc", "(1 | g)"),
        ("fit five.csv y~x --model least-squares", "effects fit.nc", "(1 | g)"),
    ],
)
def test_a_wrong_group_is_bad_input(run, fit, line, cause):
    run(f"{fit} --out fit.nc")
    status, _, err = run(line)
    assert (status, cause in err) == (2, True)


def test_the_priors_of_groups_and_smooths_are_used_as_typed(run):
    rows = [f"{np.sin(i * i) + i % 4},{i},{i % 4}" for i in range(40)]
    Path("t.csv").write_text("\n".join(["y,x,g", *rows]))
    settings = """--set "group_sd={'x | g': 0.1, g: HalfNormal(2)}" --set 'group_corr=LKJ(3)'"""
    line = f"fit t.csv 'y ~ s(x) + (x | g)' {settings} --set smooth_sd=0.5 --seed 1 --json"
    record = json.loads(run(line)[1])
    shown = [text for name, text in record["priors"].items() if name[:5] in ("group", "smoot")]
    assert sorted(shown) == sorted(map(str, [0.1, 0.5, priors.HalfNormal(2), priors.LKJ(3)]))
    assert record["not_run"] == []


def test_json_lists_the_checks_that_did_not_run():
    fit = po.fit(models.LinearRegression("y ~ 1"), {"y": [1, 2, 4]})
    result = result_of(fit)
    fit = po.Fit(replace(result, posterior=result.posterior.with_not_run(CheckKind.EVIDENCE)))
    assert json.dumps(output.fit_record(fit, 0.95)["not_run"]) == '["evidence"]'


def test_csv_text_is_never_a_spreadsheet_formula():
    assert csv_text(pd.DataFrame({"=a": ["=1+1"], "b": [-1]})) == "'=a,b\n'=1+1,-1\n"


def test_compare_ranks_saved_fits(run):
    run("fit two.csv 'y ~ 0 + a' --coef 'Normal(0, 1)' --noise-sd 1 --out one.nc")
    run("fit two.csv 'y ~ 0 + a + b' --coef 'Normal(0, 1)' --noise-sd 1 --out both.nc")
    status, out, _ = run("compare one.nc both.nc --json")
    # With prior variance 2, one row y predicts the other as N(2y/3, 5/3).
    expected = -np.log(2 * np.pi * 5 / 3) - ((3 - 2 / 3) ** 2 + (1 - 2) ** 2) / (2 * 5 / 3)
    assert (status, list(json.loads(out))) == (0, ["both.nc", "one.nc"])
    assert_allclose(json.loads(out)["both.nc"]["elpd"], expected)
    assert "both.nc" in run("compare one.nc both.nc")[1]
    assert run("compare one.nc")[0] == 2


def test_evaluate_scores_formulas_beside_baselines(run):
    status, out, _ = run("evaluate five.csv 'y ~ 1' --model least-squares --folds 5 --json")
    found = json.loads(out)["models"]
    assert (status, set(found)) == (0, {"y ~ 1", "constant baseline"})
    assert_allclose(found["y ~ 1"]["squared_error"], 2 * (5 / 4) ** 2)
    assert run("evaluate five.csv 'y ~ x' --model ridge --grid 'penalty=[1, 2]' --folds 6")[0] == 2


def test_update_equals_one_fit_of_all_the_rows(run):
    Path("old.csv").write_text("x,y\n88,1\n89,3\n90,2\n")
    Path("more.csv").write_text("x,y\n91,5\n92,4\n")
    run(f"fit old.csv y~x {FLAT} --out old.nc --no-keep-data")
    status, out, _ = run("update old.nc more.csv --out all.nc --stream --json")
    assert status == 0
    assert_allclose(json.loads(out)["summary"]["coef[x]"]["mean"], 0.8)
    assert_allclose(json.loads(run("predict all.nc new.csv --json")[1])[0]["mean"], 4.6)
    assert run("update old.nc more.csv --out old.nc")[0] == 2


def test_weights_are_a_column_and_the_table_may_come_on_standard_input(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"y,n\n1,3\n5,1\n")))
    out = run("fit - y~1 --weights n --intercept flat --noise-sd 1 --json")[1]
    row = json.loads(out)["summary"]["coef[Intercept]"]
    assert_allclose([row["mean"], row["sd"]], [2, 0.5])


def test_weights_that_are_not_whole_need_their_kind(run):
    Path("w.csv").write_text("y,w\n1,1.5\n5,0.5\n")
    command = "fit w.csv y~1 --weights w --intercept flat --noise-sd 1 --json"
    assert run(command)[0] == 2
    row = json.loads(run(f"{command} --weights-are precision")[1])["summary"]["coef[Intercept]"]
    assert_allclose([row["mean"], row["sd"]], [2, 0.5**0.5])


def test_a_level_may_be_a_number_in_one_file_and_text_in_the_other(run):
    Path("sites.csv").write_text("site,y\n01,1\n01,3\nB,7\nB,9\nC,0\nD,0\nE,0\nF,0\nG,0\n")
    Path("one.csv").write_text("site\n1\n")
    run(f"fit sites.csv y~site {FLAT} --out fit.nc")
    assert_allclose(json.loads(run("predict fit.nc one.csv --json")[1])[0]["mean"], 2)
