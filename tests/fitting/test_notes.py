"""What a fit says of its rows and weights, beside its verdict."""

import json
import subprocess
import sys

import pandas as pd
import pytest

import posterity as po
from posterity import models

MODEL = models.LinearRegression("y ~ x", weights="w")
TABLE = pd.DataFrame({"x": [1, 2, 3, 4.0], "y": [1, 3, 2, 5.0], "w": [1, 2, 3, 1.0]})
# They sum to a whole number, as normalised weights do.
FRACTIONS = TABLE.assign(w=[0.5, 1.5, 3, 1])


@pytest.fixture(params=["memory", "stream"])
def given(request, tmp_path):
    def source(table):
        table.to_csv(tmp_path / "t.csv", index=False)
        return table if request.param == "memory" else po.scan_table(tmp_path / "t.csv")

    return source


def test_only_weights_that_are_not_whole_are_noted(given):
    assert po.fit(MODEL, given(TABLE)).notes == []
    fit = po.fit(MODEL, given(FRACTIONS))
    (note,) = fit.notes
    assert "'w' are not whole" in note
    assert fit.ok
    assert f"can be trusted.\nNote: {note}\n" in str(fit)


def test_a_note_is_saved_and_survives_an_update(tmp_path):
    fit = po.fit(MODEL, FRACTIONS)
    fit.save(tmp_path / "fit.nc", keep_data=False)
    loaded = po.load(tmp_path / "fit.nc")
    assert len(fit.notes) == 1
    assert loaded.notes == loaded.update(TABLE).notes == fit.notes
    assert po.fit(MODEL, TABLE).update(FRACTIONS).notes == fit.notes


def test_a_note_is_shown_in_a_notebook_the_report_and_json(tmp_path):
    fit = po.fit(MODEL, FRACTIONS)
    page = po.report(fit, tmp_path / "fit.html", verify=False).read_text(encoding="utf-8")
    assert "are not whole" in page.partition("</header>")[0]
    assert "are not whole" in fit._repr_html_()
    command = [sys.executable, "-m", "posterity", "fit", "-", "y ~ x", "--weights", "w", "--json"]
    record = subprocess.check_output(command, input=FRACTIONS.to_csv(), text=True)
    assert json.loads(record)["notes"] == fit.notes


def test_rows_are_dropped_for_their_true_cause(given, tmp_path):
    table = pd.concat([TABLE, TABLE[:2].assign(w=0), TABLE[:1].assign(w=None)])
    with pytest.warns(
        po.DataWarning, match="3 of 7 rows: 1 for missing values, 2 for a weight of 0"
    ):
        fit = po.fit(MODEL, given(table))
    fit.save(tmp_path / "fit.nc")
    for each in (fit, po.load(tmp_path / "fit.nc")):
        assert "Rows: 4 (1 dropped for missing values, 2 for a weight of 0)" in str(each)
        assert each.rows_dropped == 3
