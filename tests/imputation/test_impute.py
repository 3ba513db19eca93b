import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from tolerances import MONTE_CARLO_ERRORS, assert_average

import posterity as po

Regression = po.models.Regression


def holed(column, rng, share=0.25):
    return column.mask(rng.random(len(column)) < share)


def test_a_raw_table_keeps_its_cells_and_types_and_gets_possible_values():
    rng, n = np.random.default_rng(0), 120
    z = rng.normal(size=n)
    columns = {
        "income": np.exp(10 + z + rng.normal(size=n)).round(2),
        "visits": pd.array(rng.poisson(np.exp(z)), "UInt8"),
        "score": (5 * (16 + 4 * z).round()).clip(0, 100).astype("float32"),
        "twice": 2 * z,
        "z": z,
        "smokes": pd.array(z + rng.normal(size=n) > 0, "boolean"),
        "site": np.where(np.arange(n) < 2, "rare", rng.choice(["a", "b"], n)),
        "grade": pd.cut(z, [-9, -1, 0, 9], labels=["low", "mid", "high"]),
        "constant": 7.0,
        "comment": [f"seen by {i}" for i in range(n)],
        "date": pd.date_range("2024-01-01", periods=n),
        "empty": np.nan,
    }
    table = pd.DataFrame(columns).apply(holed, rng=rng).assign(id=range(n)).set_axis([3] * n)
    before = table.copy()
    with pytest.warns(po.DataWarning, match="gaps in comment, date and empty"):
        copies, again = (po.impute(table, 2, seed=1) for _ in range(2))
    pd.testing.assert_frame_equal(table, before)
    pd.testing.assert_frame_equal(copies[1], again[1])
    assert not copies[0].equals(copies[1])
    for copy in copies:
        assert copy.dtypes.equals(table.dtypes)
        pd.testing.assert_frame_equal(copy.where(table.notna().to_numpy()), table)
        assert list(copy.columns[copy.isna().any()]) == ["comment", "date", "empty"]
        assert copy["income"].min() > 0
        assert set(copy["score"]) <= set(range(0, 101, 5))
        assert set(copy["site"]) == set(table["site"].dropna())
        assert set(copy["constant"]) == {7}
        assert np.corrcoef(copy["twice"], copy["z"])[0, 1] > 0.95


def test_more_columns_than_rows_leave_the_spread_and_the_one_relation():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 150))).add_prefix("x")
    truth = table["x0"] + 0.5 * rng.normal(size=60)
    copies = po.impute(table.assign(y=truth.mask(truth.index < 20)), 10, seed=1)
    drawn = np.array([copy["y"][:20] for copy in copies])
    # Ignoring x0 would give errors with an sd of 1.6, and knowing all gives 0.7.
    assert (drawn - truth[:20].to_numpy()).std() < 1.2
    assert drawn.std(axis=0).mean() > 0.25


@pytest.mark.parametrize("with_model", [False, True])
def test_groups_keep_their_constants_and_their_levels(with_model):
    rng, person = np.random.default_rng(0), np.arange(240) // 6
    age, level = rng.normal(50, 10, 40).round()[person], 5 * rng.normal(size=40)[person]
    x = level + rng.normal(size=240)
    table = pd.DataFrame({"person": person, "age": age, "x": x, "y": age + rng.normal(size=240)})
    table = table.assign(
        age=holed(table["age"], rng).mask(person < 5), x=holed(table["x"], rng, 0.1)
    )
    how = {"model": Regression("y ~ age + (1 | person)")} if with_model else {"group": "person"}
    for copy in po.impute(table, 2, seed=1, **how):
        assert (copy.groupby("person")["age"].nunique(dropna=False) == 1).all()
        assert (copy["x"] - x)[table["x"].isna()].std() < 3.5  # 1.5 at best, and 7 without groups
        assert (copy["age"] - age)[person < 5].abs().mean() < 5


def simulated(kind, rng, n=200):
    """x is mostly missing where y is high. The coefficients are all 1."""
    z = rng.normal(size=n)
    x = 0.5 * z + rng.normal(size=n)
    x = (x > 0.3) * 1.0 if kind == "binary" else x
    y = 1 + x + z + rng.normal(size=n)
    return pd.DataFrame(
        {"x": np.where(rng.random(n) < special.expit(y - 1.5), np.nan, x), "z": z, "y": y}
    )


@pytest.mark.parametrize("kind", ["number", "binary"])
def test_intervals_cover_when_gaps_depend_on_the_response(kind):
    """By least squares and Rubin's rules, so that it needs no fits."""
    errors, covered, runs, m = [], [], 50, 5
    for seed in range(runs):
        estimates, variances = [], []
        for copy in po.impute(simulated(kind, np.random.default_rng([seed, 1])), m, seed=seed):
            x = np.column_stack([np.ones(len(copy)), copy["x"], copy["z"]])
            coef, squares, *_ = np.linalg.lstsq(x, copy["y"])
            estimates.append(coef)
            variances.append(squares / (len(x) - 3) * np.diag(np.linalg.inv(x.T @ x)))
        between = (1 + 1 / m) * np.var(estimates, axis=0, ddof=1)
        total = np.mean(variances, axis=0) + between
        errors.append(np.mean(estimates, axis=0) - 1)
        covered.append(
            abs(errors[-1]) < stats.t.ppf(0.975, (m - 1) * (total / between) ** 2) * total**0.5
        )
    assert_average(errors, 0)  # the complete rows' intercept is over 15 errors off
    assert np.mean(covered) > 0.95 - MONTE_CARLO_ERRORS * (0.95 * 0.05 / runs) ** 0.5


@pytest.mark.parametrize("model", [None, Regression("y ~ x * slope")])
def test_an_input_follows_its_conditional_under_an_interaction(model):
    rng, n = np.random.default_rng(0), 2000
    x, slope = rng.normal(size=n), rng.choice([0.0, 2.0], n)
    y = slope * x + rng.normal(size=n)
    table = pd.DataFrame({"x": x, "slope": slope, "y": y}).assign(
        x=lambda t: holed(t["x"], rng, 0.1)
    )
    table.loc[0, ["x", "y"]] = np.nan
    copy = po.impute(table, 2, model=model, seed=1)[0]
    assert copy.loc[0, ["x", "y"]].isna().tolist() == [model is not None] * 2
    z = ((copy["x"] - slope * y / (1 + slope**2)) * np.sqrt(1 + slope**2))[
        table["x"].isna()
    ].dropna()
    for _, own in z.groupby(table["slope"]):
        assert_average(own, 0)
        assert_average(np.abs(own), np.sqrt(2 / np.pi))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"copies": 1}, "copies must be"),
        ({"group": "ward"}, "no column 'ward'"),
        ({"model": "y ~ x"}, "must be a regression"),
        ({"model": Regression("y ~ x", weights="n")}, "counts several times"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(po.InputError, match=cause):
        po.impute({"x": [1, None, 3, 4], "y": [1.0, 2, 4, 3], "n": [1, 2, 3, 1]}, **settings)
