"""What is skipped for a model's size is listed wherever a fit's verdict is."""

import pymc as pm
import pytest

import posterity as po
from posterity import inference, models
from posterity.densities import density

pytestmark = pytest.mark.filterwarnings("ignore::posterity.FitWarning")

SEARCH = "Not run, as the model has too many parameters: search for other modes."
TOO_FEW = "Not run, as the draws are too few for a model of this size: "


def normals(size):
    with pm.Model() as model:
        pm.Normal("x", shape=size)
    return model


@pytest.fixture(scope="module")
def large():
    return normals(201)


@pytest.mark.parametrize("method", ["auto", "importance", "laplace", "advi", "map"])
def test_every_engine_says_that_a_large_model_was_not_screened(large, method):
    assert SEARCH in str(po.fit(large, method=method, seed=1))


def test_nothing_is_skipped_at_the_largest_size_that_allows_it_all():
    fit = po.fit(normals(200), method="nuts", seed=1)
    assert fit.evidence is not None
    assert "sd beyond the draws" in {check.name for check in fit.checks}
    assert "Not run" not in str(fit)


def test_chains_list_all_three_omissions_in_print_and_in_a_saved_fit(large, tmp_path):
    fit = po.fit(large, method="nuts", seed=1)
    fit.save(tmp_path / "fit.nc")
    for each in fit, po.load(tmp_path / "fit.nc"):
        for text in str(each), each._repr_html_():
            assert SEARCH in text
            assert f"{TOO_FEW}evidence, sd beyond the draws." in text


def test_too_few_resampled_points_for_the_probes_are_listed(large):
    fit = po.fit(large, method="importance", seed=1, draws=1500)
    assert f"{TOO_FEW}sd beyond the draws." in str(fit)


def test_verify_lists_each_omission_with_its_engine(large):
    found = po.verify(large, seed=1, engines={"nuts": inference.NUTS()})
    for name in "evidence", "sd beyond the draws", "search for other modes":
        assert f"{name} (nuts)" in found.not_run
        assert f"{name} (nuts)" in str(found)
    assert "too many parameters" in found.not_run["search for other modes (long NUTS run)"]


def test_an_unsearched_mixture_does_not_claim_that_it_has_no_other_mode(monkeypatch):
    monkeypatch.setattr(density, "MOST_SEARCHED", 1)
    table = {"x": [-5.2, -5.0, -4.7, -5.4, 4.9, 5.1, 5.5, 4.6]}
    fit = po.fit(models.GaussianMixture(["x"], 2), table, "nuts", seed=1, draws=400)
    assert "share of other modes" not in {check.name for check in fit.checks}
    assert SEARCH in str(fit)
