"""Every release must open the files in format_1/models/. Never write them again.

The first release fitted each to table.csv with 8 draws, and answers.json has what it then said.
"""

import json
from pathlib import Path

import pandas as pd
import pytest

import posterity as po

FOLDER = Path(__file__).with_name("format_1") / "models"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
TABLE = pd.read_csv(FOLDER / "table.csv")


@pytest.mark.parametrize("name", ANSWERS)
def test_a_fit_from_the_first_release_answers_as_it_did(name):
    fit, expected = po.load(FOLDER / f"{name}.nc"), ANSWERS[name]
    assert fit.ok == expected["ok"]
    assert list(map(str, fit.priors.values())) == expected["priors"]
    assert fit.summary()["mean"].to_dict() == pytest.approx(expected["summary"])
    if expected["model"] is None:
        assert fit.idata.observed_data["y"].to_numpy().tolist() == TABLE["y"].tolist()
        return
    assert type(fit.model) is getattr(po.models, expected["model"])
    assert fit.rows_used == fit.idata.observed_data.sizes["row"] == len(TABLE)
    predicted = pd.DataFrame(expected["predict"])
    pd.testing.assert_frame_equal(fit.predict(TABLE.head(2)), predicted, check_dtype=False)
