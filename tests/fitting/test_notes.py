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
BINARY = TABLE.assign(y=[0, 1, 0, 1])


@pytest.fixture(params=["memory", "stream"])
def given(request, tmp_path):
    def source(table):
        table.to_csv(tmp_path / "t.csv", index=False)
        return table if request.param == "memory" else po.scan_table(tmp_path / "t.csv")

    return source


def test_a_note_is_saved_and_survives_an_update(tmp_path):
    fit = po.fit(MODEL, BINARY)
    fit.save(tmp_path / "fit.nc", keep_data=False)
    loaded = po.load(tmp_path / "fit.nc")
    assert len(fit.notes) == 1
    assert loaded.notes == loaded.update(BINARY).notes == fit.notes
    assert f"can be trusted.\nNote: {fit.notes[0]}\n" in str(loaded)


def test_a_note_is_shown_in_a_notebook_the_report_and_json(tmp_path):
    fit = po.fit(MODEL, BINARY)
    page = po.report(fit, tmp_path / "fit.html", verify=False).read_text(encoding="utf-8")
    assert "only ever 0 or 1" in page.partition("</header>")[0]
    assert "only ever 0 or 1" in fit._repr_html_()
    command = [sys.executable, "-m", "posterity", "fit", "-", "y ~ x", "--weights", "w", "--json"]
    record = subprocess.check_output(command, input=BINARY.to_csv(), text=True)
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
