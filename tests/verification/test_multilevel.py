"""`verify` with group terms: its reference, its memory, and the engines that it leaves out."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import posterity as po
from posterity import inference, models, priors
from posterity.core import posterior
from posterity.core.checks import CheckKind
from posterity.inference import advi
from posterity.verification import affordable

KNOWN = models.LinearRegression(
    "y ~ 1 + (1 | g)", intercept=priors.Normal(0, 3), group_sd=2, noise_sd=1
)
UNKNOWN = replace(KNOWN, group_sd=None, noise_sd=None)


def table(levels):
    rng, g = np.random.default_rng(0), np.arange(levels).repeat(3)
    return pd.DataFrame({"g": g, "y": 2 * rng.normal(size=levels)[g] + rng.normal(size=len(g))})


def test_known_sds_have_the_closed_form_and_slow_engines_are_listed(monkeypatch):
    monkeypatch.setitem(affordable._MOST_EFFECTS, "laplace", 7)
    monkeypatch.setattr(advi, "_MOST_PARAMETERS", 8)
    rows = table(8)
    found = po.verify(KNOWN, rows, seed=1)
    assert (found.reference, found.ok) == ("closed form", True)
    assert list(found.table.index) == ["nuts", "importance"]
    assert "8 effects" in found.not_run["laplace"]
    assert "9 × 9" in found.not_run["advi"]
    for text in (str(found), found._repr_html_()):
        assert "Not run: advi, advi-diagonal." in text
    g = rows.g.to_numpy()
    evidence = stats.multivariate_normal(cov=9 + 4 * (g[:, None] == g) + np.eye(24)).logpdf(rows.y)
    assert f"log evidence {evidence:.3f}" in str(found)

    assert list(po.verify(KNOWN, rows, 1, engines={"laplace": "laplace"}).table.index) == [
        "laplace"
    ]
    with pytest.raises(po.InputError, match="9 × 9"):
        po.verify(KNOWN, rows, 1, engines={"advi": "advi"})


def test_unknown_sds_have_quadrature_and_thinned_effects_lose_no_other_draws(monkeypatch):
    monkeypatch.setattr(posterior, "_MOST_EFFECT_VALUES", 30 * 500)
    found = po.verify(UNKNOWN, table(30), seed=1, engines={"importance": inference.Importance()})
    assert (found.reference, found.ok) == ("quadrature", True)
    assert found._posteriors["importance"].size == 4000


def test_the_checks_that_an_engine_skips_are_listed():
    class Skipping(inference.Exact):
        def run(self, problem, draws, rng):
            return super().run(problem, draws, rng).with_not_run(CheckKind.EVIDENCE)

    found = po.verify(KNOWN, table(8), seed=1, engines={"own": Skipping()})
    assert "Not run: evidence (own)." in str(found)


@pytest.mark.slow
def test_many_levels_need_no_square_matrix(monkeypatch):
    levels = 10_000
    monkeypatch.setattr(posterior, "_MOST_EFFECT_VALUES", 200 * levels)
    tracemalloc.start()
    try:
        found = po.verify(UNKNOWN, table(levels), seed=1, draws=1000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (found.reference, found.ok, len(found.table)) == ("quadrature", True, 6)
    assert peak < 8 * levels**2
