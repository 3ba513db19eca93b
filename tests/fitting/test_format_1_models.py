"""Every release must open the files in these folders of format_1/. Never write them again.

A release fitted each to its folder's table.csv with 8 draws. answers.json has what it then said.
"""

import json
from pathlib import Path

import pandas as pd
import pytest

import posterity as po

FOLDERS = [Path(__file__).with_name("format_1") / name for name in ("models", "regressions")]
CASES = [
    pytest.param(folder / f"{name}.nc", expected, id=name)
    for folder in FOLDERS
    for name, expected in json.loads((folder / "answers.json").read_text()).items()
]


@pytest.mark.parametrize(("path", "expected"), CASES)
def test_a_fit_from_an_earlier_release_answers_as_it_did(path, expected):
    fit, table = po.load(path), pd.read_csv(path.with_name("table.csv"))
    assert fit.ok == expected["ok"]
    assert list(map(str, fit.priors.values())) == expected["priors"]
    assert fit.summary()["mean"].to_dict() == pytest.approx(expected["summary"])
    if expected["model"] is None:
        assert fit.idata.observed_data["y"].to_numpy().tolist() == table["y"].tolist()
        return
    assert type(fit.model) is getattr(po.models, expected["model"])
    assert fit.rows_used == fit.idata.observed_data.sizes["row"] == len(table)
    predicted = pd.DataFrame(expected["predict"])
    pd.testing.assert_frame_equal(fit.predict(table.head(2)), predicted, check_dtype=False)


def test_the_weights_of_an_earlier_release_stay_counts_whole_or_not():
    fit, table = po.load(FOLDERS[0] / "linear.nc"), pd.read_csv(FOLDERS[0] / "table.csv")
    updated = fit.update(table.assign(w=0.25))
    assert f"count as {table['w'].sum() + len(table) / 4:g} rows" in str(updated)
