"""The pictures of penalties and of optimisers' paths, read back from their figures."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

import posterity as po
from posterity import models, plots, priors
from posterity.inference import MAP, GradientDescent

UNIT = priors.Normal(0, 1)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b, c, noise = rng.standard_normal((4, 50))
    return pd.DataFrame({"a": a, "b": 2 * (a + b), "c": c + 5, "y": 3 * a + b + 0.5 * c + noise})


def centred(table, standardize=False):
    x, y = table[["a", "b", "c"]], table["y"]
    return ((x - x.mean()) / (x.std() if standardize else 1)).to_numpy(), (y - y.mean()).to_numpy()


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("kind", "peer", "power"),
    [
        (models.Ridge, linear_model.Ridge(20), 2),
        (models.Lasso, linear_model.Lasso(0.2, tol=1e-12), 1),
    ],
)
def test_the_contour_touches_the_constraint_at_the_fit(table, kind, peer, power, standardize):
    x, y = centred(table, standardize)
    weights = peer.fit(x, y).coef_
    fit = po.fit(kind("y ~ a + b + c", penalty=20, standardize=standardize), table)
    (axes,) = plots.constraint(fit, "a", "b").axes
    ring, best, fitted = (line.get_xydata() for line in axes.lines[4:7])
    region, rest = axes.patches[0].get_xy(), y - x[:, 2] * weights[2]

    def error(points):
        return ((rest - points @ x[:, :2].T) ** 2).sum(axis=-1)

    assert_allclose(fitted[0], weights[:2], rtol=1e-6)
    assert_allclose(best[0], np.linalg.lstsq(x[:, :2], rest)[0], rtol=1e-6)
    assert_allclose(np.linalg.norm(region, power, axis=1), np.linalg.norm(weights[:2], power), 1e-6)
    assert_allclose(error(ring), error(weights[:2]), rtol=1e-6)
    assert error(region).min() >= error(weights[:2]) - 1e-6


def test_ridge_adds_its_penalty_to_each_eigenvalue_even_when_saved_without_rows(table, tmp_path):
    po.fit(models.Ridge("y ~ a + b + c", penalty=20), table).save(
        tmp_path / "r.nc", keep_data=False
    )
    figure = plots.curvature(po.load(tmp_path / "r.nc"), "a", "b")
    (left, right), x = figure.axes, centred(table)[0]
    values = np.linalg.eigvalsh(x.T @ x)[::-1]
    assert_allclose([line.get_ydata() for line in right.lines], [values, values + 20])
    heights = []
    for ring, penalty in ((2, 0), (6, 20)):
        steps = left.lines[ring].get_xydata() - left.lines[ring + 1].get_xydata()
        heights.append(((steps @ x[:, :2].T) ** 2).sum(axis=1) + penalty * (steps**2).sum(axis=1))
    assert_allclose(heights, heights[0][0])
    assert f"to {(values[0] + 20) / (values[-1] + 20):.3g}." in figure.get_supxlabel()


@pytest.mark.parametrize(
    ("plot", "model", "options", "message"),
    [
        (plots.constraint, models.LeastSquares("y ~ a + b"), {}, "ridge or lasso"),
        (plots.constraint, models.Ridge("y ~ a"), {}, "two slopes"),
        (plots.constraint, models.Ridge("y ~ a + I(2 * a)"), {}, "cannot tell apart"),
        (plots.constraint, models.Lasso("y ~ a + b"), {"x": "a", "y": "a"}, "both 'a'"),
        (plots.constraint, models.Lasso("y ~ a + b"), {"x": "d"}, "'d'"),
        (plots.curvature, models.Lasso("y ~ a + b"), {}, "Only ridge"),
        (plots.curvature, models.Ridge("y ~ a + b", bound=0), {}, "infinite"),
        (plots.optimisers, models.Ridge("y ~ a + b"), {}, "Name an optimiser"),
    ],
)
def test_a_picture_that_does_not_apply_is_refused(table, plot, model, options, message):
    with pytest.raises(po.InputError, match=message):
        plot(po.fit(model, table), **options)


def test_paths_start_alike_on_the_level_curves_of_the_best_other_parameters(table, tmp_path):
    model = models.LinearRegression("y ~ a + b", coef=UNIT, intercept=UNIT, noise_sd=1)
    fits = {
        name: po.fit(model, table, MAP(name), seed=1) for name in ("gradient-descent", "newton")
    }
    fits["newton"].save(tmp_path / "n.nc")
    (axes,) = plots.optimisers(fits | {"newton": po.load(tmp_path / "n.nc")}).axes
    x = np.column_stack([np.ones(50), table[["a", "b"]]])
    cov = np.linalg.inv(x.T @ x + np.eye(3))
    mode, precision = (cov @ x.T @ table["y"])[1:], np.linalg.inv(cov[1:, 1:])
    descent, newton = (line.get_xydata() for line in axes.lines)
    assert_allclose(descent[0], newton[0])
    assert_allclose(newton[1], mode)
    assert_allclose(descent[-1], mode, rtol=1e-4)
    curves = axes.collections[0]
    for level, curve in list(zip(curves.levels, curves.get_paths(), strict=True))[2:]:
        steps = curve.vertices - mode  # interpolated on a grid
        assert_allclose(np.vecdot(steps @ precision, steps) / 2, level, rtol=0.02)


def test_a_diverging_path_is_cut_off_and_named_and_other_models_are_refused(table):
    model = models.LinearRegression("y ~ a + b", noise_sd=1)
    with pytest.warns(po.FitWarning, match="diverged"):
        wild = po.fit(model, table, MAP(GradientDescent(1, scaled=False)), seed=1)
    figure = plots.optimisers({"wild": wild})
    figure.savefig(io.BytesIO())
    assert np.abs(figure.axes[0].get_xlim()).max() < 100
    assert "Failed a check: wild" in figure.get_supxlabel()
    with pytest.raises(po.InputError, match="another model or table"):
        plots.optimisers({"wild": wild, "other": po.fit(model, table[:30], MAP("newton"), seed=1)})
