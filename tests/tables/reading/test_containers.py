"""A table means the same in every container that can hold its types."""

import datetime as dt
import io
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import posterity as po
from posterity import models, priors
from posterity.tables.reading import files, parquet, text

pytestmark = pytest.mark.filterwarnings("ignore::posterity.DataWarning")
ROWS = 18
FLAT = {"coef": priors.Flat(), "intercept": priors.Flat(), "noise_sd": 1}
DAYS = np.array([0, 1.25, 200])
MOMENTS = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(DAYS, "D")
MONTHS = pd.PeriodIndex(["2024-01", "2024-03", "2025-01"], freq="M")
TEXT, SHEETS, POLARS = (
    {"csv", "csv stream", "csv workers", "open csv"},
    {"xlsx"},
    {"polars", "polars parquet"},
)

# Three rising values; their term; their numbers, or None for levels; what cannot hold them.
KINDS = {
    "codes": (["1.1", "1.10", "1.2"], "C(x)", None, set()),
    "padded codes": (["0.50", "2.00", "10.00"], "C(x)", None, set()),
    "zeros in front": (["007", "08", "010"], "C(x)", None, set()),
    "digits as text": (["2", "9", "10"], "C(x)", None, set()),
    "long codes": ([f"1234567890123456789{i}" for i in range(3)], "C(x)", None, set()),
    "long integers": (pd.array([2**60, 2**60 + 1, 2**60 + 2]), "C(x)", None, SHEETS),
    "ordered": (
        pd.Categorical(["well", "ill", "dead"], ["well", "unused", "ill", "dead"], ordered=True),
        "x",
        None,
        TEXT | SHEETS | POLARS,
    ),
    "unordered": (pd.Categorical(list("zam"), list("zam")), "x", None, TEXT | SHEETS | POLARS),
    "numbers as levels": (
        pd.Categorical([1, 2, 10]),
        "x",
        None,
        TEXT | SHEETS | POLARS | {"arrow types"},
    ),
    "words": (["ant", "bee", "Łódź"], "x", None, set()),
    "durations": (pd.to_timedelta(DAYS, "D"), "x", DAYS, set()),
    "zoned": (MOMENTS.tz_convert("America/New_York"), "x", 19723 + DAYS, SHEETS),
    "dates": ([dt.date(1970, 1, day) for day in (1, 3, 9)], "x", [0, 2, 8], set()),
    "months": (MONTHS, "x", [19723, 19783, 20089], TEXT | SHEETS | POLARS),
    "decimals": (list(map(Decimal, ["0.10", "0.35", "2.50"])), "x", [0.1, 0.35, 2.5], set()),
    "truths": (pd.array([False, True, True]), "x", [0, 1, 1], set()),
}


@pytest.fixture(scope="module", autouse=True)
def small_blocks_in_this_process():
    with pytest.MonkeyPatch.context() as patch, dask.config.set(scheduler="synchronous"):
        patch.setattr(files, "VECTOR", 7)
        patch.setattr(files, "_CELLS_PER_BLOCK", 1)
        patch.setattr(parquet, "_CELLS_PER_PIECE", 1)
        patch.setattr(text, "_BYTES_PER_PIECE", 250)
        yield


def containers(frame, folder):
    """Each by a function, since some cannot hold the frame."""

    def written(name, write):
        write(folder / name)
        return folder / name

    def csv():
        return written("t[1].csv", frame.to_csv)

    def file():
        return written("t[1].parquet", lambda path: frame.to_parquet(path, row_group_size=8))

    def parts(path):
        path.mkdir(exist_ok=True)
        for part, rows in enumerate([slice(1), slice(1, None)]):
            frame[rows].to_parquet(path / f"{part}.parquet", index=True)

    return {
        "pandas": lambda: frame,
        "polars": lambda: pl.from_pandas(frame),
        "polars parquet": lambda: written("p.parquet", pl.from_pandas(frame).write_parquet),
        "csv": csv,
        "open csv": lambda: po.read_table(io.BytesIO(csv().read_bytes())),
        "csv stream": lambda: po.scan_table(csv()),
        "csv workers": lambda: po.scan_table(csv()).on_dask(),
        "xlsx": lambda: written("t.xlsx", frame.to_excel),
        "parquet": file,
        "arrow types": lambda: pd.read_parquet(file(), dtype_backend="pyarrow"),
        "parquet folder": lambda: written("parts", parts),
        "parquet stream": lambda: po.scan_table(written("parts", parts)),
        "parquet workers": lambda: po.scan_table(file()).on_dask(),
        "dask": lambda: dd.from_pandas(frame, npartitions=2, sort=False),
    }


@pytest.mark.parametrize("kind", KINDS)
@settings(derandomize=True, deadline=None, database=None, max_examples=2, phases=[Phase.generate])
@given(st.permutations(list(range(ROWS))), st.integers(0, 2**32), st.integers(0, 2))
def test_every_container_gives_least_squares(kind, tmp_path_factory, order, seed, asked):
    values, term, numbers, unable = KINDS[kind]
    which, rng = np.array(order) % 3, np.random.default_rng(seed)
    frame = pd.DataFrame({"x": pd.Series(values).array.take(which), "y": rng.normal(size=ROWS)})
    frame.index = rng.permutation(ROWS) + 100
    rows = np.column_stack([np.ones(3), np.eye(3)[:, 1:] if numbers is None else numbers])
    coef = np.linalg.lstsq(rows[which], frame["y"])[0]
    new = frame[which == asked][:2]
    frame = pd.concat(
        [frame, pd.DataFrame({"x": frame["x"].array.take([-1], allow_fill=True), "y": 1.0})]
    )

    model = models.LinearRegression(f"y ~ . - x + {term}", **FLAT)
    reference = po.fit(model, frame)
    olds, news = (containers(each, tmp_path_factory.mktemp("t")) for each in (frame, new))
    for name in sorted(olds.keys() - unable):
        fit = po.fit(model, olds[name]())
        assert list(fit.summary().index) == list(reference.summary().index), name
        assert_allclose(fit.summary()["mean"], coef, rtol=1e-7, err_msg=name)
        for predicted in (fit.predict(new), reference.predict(news[name]())):
            assert_allclose(predicted["mean"], rows[asked] @ coef, atol=1e-8, err_msg=name)


def test_an_ordered_response_keeps_its_direction(tmp_path):
    health = pd.Categorical.from_codes([0, 0, 1, 0, 1, 1] * 3, ["well", "ill"], ordered=True)
    frame = pd.DataFrame({"x": [1.0, 2, 3, 4, 5, 6] * 3, "y": health})
    sources = containers(frame, tmp_path)
    enum = pl.from_pandas(frame).cast({"y": pl.String}).cast({"y": pl.Enum(["well", "ill"])})
    enum.write_parquet(tmp_path / "enum.parquet")
    others = [enum, tmp_path / "enum.parquet", dd.read_parquet(tmp_path / "enum.parquet")]
    model = models.LogisticRegression("y ~ x")
    slope = po.fit(model, frame, "map").summary().loc["coef[x]", "mean"]
    assert slope > 0
    for source in [sources[name]() for name in sources.keys() - TEXT - SHEETS - POLARS] + others:
        assert po.fit(model, source, "map").summary().loc["coef[x]", "mean"] == pytest.approx(slope)


def test_polars_categories_are_sorted_whatever_their_order_of_appearance():
    table = pl.DataFrame({"g": pl.Series(list("zaza"), dtype=pl.Categorical), "y": [1, 2, 3, 5]})
    assert "coef[g[T.z]]" in po.fit(models.LinearRegression("y ~ g"), table).summary().index


def test_parts_with_their_own_categories_are_sorted_together(tmp_path):
    for part, levels in enumerate(["mz", "az"]):
        table = pd.DataFrame({"g": pd.Categorical(list(levels)), "y": [1.0 + part, 5.0]})
        table.to_parquet(tmp_path / f"{part}.parquet")
    for source in (tmp_path, po.scan_table(tmp_path)):
        fit = po.fit(models.LinearRegression("y ~ g", **FLAT), source)
        assert_allclose(fit.summary()["mean"], [2, -1, 3])


def test_a_named_index_is_no_column_unless_the_formula_names_it(tmp_path):
    frame = pd.DataFrame(
        {"x": [0.0, 1, 0, 1], "y": [1.0, 2, 3, 4]}, pd.Index([5, 6, 7, 8], name="t")
    )
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (frame, tmp_path / "t.parquet", po.scan_table(tmp_path / "t.parquet")):
        fit = po.fit(models.LinearRegression("y ~ .", **FLAT), source)
        assert_allclose(fit.summary()["mean"], [2, 1])
        assert fit.predict(source).index.equals(frame.index)
        fit = po.fit(models.LinearRegression("y ~ t", **FLAT), source)
        assert_allclose(fit.summary()["mean"], [-4, 1])


@pytest.mark.parametrize("opened", [str, po.scan_table, lambda p: po.scan_table(p).on_dask()])
def test_only_folders_below_the_path_are_partitions(tmp_path, opened):
    folder = tmp_path / "v=7" / "ds"
    for code, shift in (("1.1", 0), ("1.10", 50)):
        (folder / f"g={code}").mkdir(parents=True)
        table = pd.DataFrame({"v": [1, 2], "y": [3.0 + shift, 6.0 + shift]})
        table.to_parquet(folder / f"g={code}" / "0.parquet")
    fit = po.fit(models.LinearRegression("y ~ v + C(g)", **FLAT), opened(folder))
    assert_allclose(fit.summary()["mean"], [0, 3, 50], atol=1e-10)


@pytest.mark.parametrize("name", ["d[1].csv", "d?.csv", "a::d1.csv", "d[1].parquet", "d*.parquet"])
def test_workers_read_the_named_file_and_not_its_neighbour(tmp_path, name):
    write = pd.DataFrame.to_csv if name.endswith("csv") else pd.DataFrame.to_parquet
    write(pd.DataFrame({"x": [1]}), (tmp_path / "d1").with_suffix((tmp_path / name).suffix))
    write(pd.DataFrame({"x": [2]}), tmp_path / "new")
    path = (tmp_path / "new").rename(tmp_path / name)
    assert po.scan_table(path).on_dask().whole()["x"].tolist() == [2]


def test_workers_refuse_to_cut_a_cell_in_two(tmp_path):
    (tmp_path / "t.csv").write_text('x,note\n1,"' + "2,long\n" * 100 + '"\n')
    with pytest.raises(po.InputError, match="line break"):
        po.scan_table(tmp_path / "t.csv").on_dask().whole()


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        (pd.to_timedelta([24, 60, 96], "h"), [1, 2.5, 4]),
        (pd.array([False, True, True]), [0, 1, 1]),
        (pd.to_datetime(["1970-01-02", "1970-01-03", "1970-01-09"]), [1, 2, 8]),
        ([0.5, 2.0, 3.25], [0.5, 2, 3.25]),
    ],
    ids=["durations", "truths", "dates", "floats"],
)
def test_a_partition_column_keeps_its_meaning(tmp_path, values, numbers):
    table = pd.DataFrame({"x": values, "y": 1 + 3 * np.array(numbers)})
    table.to_parquet(tmp_path, partition_cols=["x"])
    for source in (tmp_path, po.scan_table(tmp_path)):
        fit = po.fit(models.LinearRegression("y ~ x", **FLAT), source)
        assert_allclose(fit.summary()["mean"], [1, 3])


def test_single_precision_compares_as_it_is_written(tmp_path):
    table = pd.DataFrame({"x": np.float32([0.1, 0.2, 0.3]), "y": [0, 10, 20]})
    table.to_csv(tmp_path / "t.csv")
    model = models.LinearRegression("y ~ I(x > 0.2) + I(x == 0.2)", **FLAT)
    for source in (table, pl.from_pandas(table), tmp_path / "t.csv"):
        fit = po.fit(model, source)
        assert_allclose(fit.summary()["mean"], [0, 20, 10], atol=1e-10)
        assert_allclose(fit.predict(table)["mean"], table["y"], atol=1e-10)
