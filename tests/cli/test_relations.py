"""Maps and covariances as files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

AREAS, Y = ["01", "02", "10", "11"], [0.5, 1.0, -1.0, 2.0]
KNOWN = "--noise-sd 1 --json"


def evidence(run, arguments):
    pd.DataFrame({"area": AREAS, "y": Y}).to_csv("areas.csv", index=False)
    status, out, error = run(f"fit areas.csv {arguments} {KNOWN}")
    return json.loads(out)["evidence"]["log_value"] if status == 0 else error


@pytest.mark.parametrize(
    "text", ["a, b\n01, 02\n02,10\n11,\n", ";a;b\n1;02;01\n2;02;10\n3;11;NA\n"]
)
def test_a_map_is_a_file_of_pairs(run, text):
    Path("map.csv").write_text(text)
    settings = "--neighbours area=map.csv --set process_sd=1 --set spatial_share=0.5"
    chain, icar = np.linalg.pinv([[1, -1, 0], [-1, 2, -1], [0, -1, 1]]), np.eye(4)
    icar[:3, :3] = chain / stats.gmean(np.diag(chain))
    expected = stats.multivariate_normal(cov=icar / 2 + 1.5 * np.eye(4)).logpdf(Y)
    assert_allclose(evidence(run, f"'y ~ 0 + bym2(area)' {settings}"), expected, atol=1e-6)


def test_covariances_are_a_labelled_square_file(run):
    cov = pd.DataFrame(0.5 ** np.abs(np.subtract.outer(range(4), range(4))), AREAS, AREAS)
    cov.iloc[[2, 0, 3, 1]].to_csv("cov.csv")
    found = evidence(run, "'y ~ 0 + (1 | area)' --group-cov area=cov.csv --set group_sd=2")
    assert_allclose(found, stats.multivariate_normal(cov=4 * cov + np.eye(4)).logpdf(Y), atol=1e-6)


@pytest.mark.parametrize(
    ("option", "words"),
    [("map.csv", "COLUMN=FILE"), ("area=none.csv", "does not exist"), ("area=map.csv", "header")],
)
def test_a_wrong_map_is_refused_with_the_cure(run, option, words):
    Path("map.csv").write_text("01,02\n02,10\n10,11\n11,01\n")
    assert words in evidence(run, f"'y ~ bym2(area)' --neighbours {option}")
