import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from posterity.core.errors import InputError
from posterity.core.layout import Inputs
from posterity.tables import ReadOptions, learn_design, read_table

CLEAN = "town,size,rent\nKöln,1.5,1200.5\nLiège,2,980\nKöln,3.25,2100\n"
EXPECTED = [[1, 1.5, 0, 1200.5], [1, 2, 1, 980], [1, 3.25, 0, 2100]]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def numbers(source, formula="rent ~ size + town", **options):
    design, used = learn_design(Inputs(formula), read_table(source, ReadOptions(**options)))
    return np.column_stack([design.rows(used).x, design.response(used)]).tolist()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("980\n", "980\n\n,,\n   \n") + "\n",
        CLEAN.replace("town,size,rent", "Town, SIZE,rent "),
        CLEAN + "Köln,n/a,5\nKöln,1,NA\nNaN,1,1\nKöln,,1\n",
        CLEAN.replace("\n", ",\n"),
    ],
    ids=["plain", "tabs", "bom", "blank rows", "header case", "missing", "closing commas"],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, content):
    assert numbers(saved(content)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "options", "advice"),
    [
        (SEMICOLONS, {"decimal": ","}, '`--decimal ,` / `decimal=","`'),
        (CLEAN.replace("1200.5", '"1,200.5"'), {"thousands": ","}, 'thousands=","'),
        (SEMICOLONS.replace("1200", "1.200"), {"decimal": ",", "thousands": "."}, "--thousands ."),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}, "--encoding utf-16"),
        (CLEAN.encode("cp1252"), {"encoding": "windows-1252"}, "--encoding windows-1252"),
        ("Rents,,\n,,\n" + CLEAN, {"skip": 2}, "--skip"),
        ("Rents\n\n" + CLEAN, {"skip": 2}, "--skip"),
    ],
    ids=["decimal", "thousands", "both", "utf-16", "windows-1252", "padded title", "title"],
)
def test_an_ambiguous_file_is_refused_with_the_option_that_reads_it(
    saved, content, options, advice
):
    with pytest.raises(InputError, match=advice):
        numbers(saved(content))
    assert numbers(saved(content), **options) == EXPECTED


def test_every_kind_of_source_gives_the_same_numbers(saved, tmp_path):
    frame = pd.read_csv(saved(CLEAN))
    frame.to_parquet(tmp_path / "table.parquet")
    columns = frame.to_dict("list")
    zipped = saved(gzip.compress(CLEAN.encode()), "table.csv.gz")
    for source in (frame, columns, pl.DataFrame(columns), tmp_path / "table.parquet", str(zipped)):
        assert numbers(source) == EXPECTED
    assert numbers(zipped, encoding="utf-8") == EXPECTED


@pytest.mark.parametrize(
    ("cell", "options"), [("1,5", {"thousands": ","}), ("1.210", {"decimal": ","})]
)
def test_a_mark_in_the_wrong_place_does_not_change_a_number(saved, cell, options):
    with pytest.raises(InputError, match=f"row 2 .*'{cell}'"):
        numbers(saved(f"y;x\n1;2\n2;{cell}\n"), "y ~ x", **options)


def test_text_is_found_however_late_it_comes(saved):
    with pytest.raises(InputError, match=r"'x', row 50001 .*'2\.5 mg'"):
        numbers(saved("y,x\n" + "1,2.5\n" * 50_000 + "1,2.5 mg\n"), "y ~ x")


def test_cells_are_not_reinterpreted(saved):
    table = read_table(saved('a,b,c,d\n#1,yes,01/02/2020,"two\nlines"\n\'2,no,03/02/2020,x\n'))
    assert table.to_numpy().tolist() == [
        ["#1", "yes", "01/02/2020", "two\nlines"],
        ["'2", "no", "03/02/2020", "x"],
    ]


def test_names_that_differ_by_case_stay_apart_and_repeated_names_are_refused(saved, tmp_path):
    path = saved("y,x,X,z,z\n1,2,3,4,5\n")
    pd.DataFrame({"y": [1], "x": [2], "X": [3]}).to_parquet(tmp_path / "t.parquet")
    assert numbers(path, "y ~ X") == numbers(tmp_path / "t.parquet", "y ~ X") == [[1, 3, 1]]
    with pytest.raises(InputError, match="2 columns called 'z'"):
        numbers(path, "y ~ z")


def test_a_path_is_no_pattern(saved):
    saved("x\n1\n", "a1.csv")
    assert read_table(saved("x\n2\n", "a[1].csv"))["x"].tolist() == [2]
    assert read_table(saved("x\n3\n", "a*.csv"))["x"].tolist() == [3]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "t.csv", "is empty"),
        ("y,x\n", "t.csv", "no rows"),
        ("y,x\n1,2\n3,4,5\n6,7\n", "t.csv", "Row 2 .* more cells"),
        ('y,x\n1,"2\n3,4\n5,6\n', "t.csv", "unclosed quote"),
        ("y,x,g\n1,2,a\n3,4,b\n4,6,Total\n", "t.csv", "totals: row 3"),
        ("y,x\n1,2\n", "t.parquet", "whole Parquet file"),
        ("y,x\n1,2\n", "t.xlsx", "as a workbook"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(saved, content, name, cause):
    with pytest.raises(InputError, match=cause):
        numbers(saved(content, name), "y ~ x")


def test_what_is_not_a_local_table_is_refused(tmp_path):
    for source, cause in [
        (tmp_path / "absent.csv", "does not exist"),
        (tmp_path, "not a file"),
        (f"file://{tmp_path}/t.csv", "Only local files"),
        ([1, 2], "not list"),
        ({"a": [1], "b": [1, 2]}, "one length"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_table(source)


@pytest.mark.parametrize(
    "options", [{"decimal": ";"}, {"thousands": "."}, {"skip": -1}, {"encoding": "klingon"}]
)
def test_a_bad_option_is_named(saved, options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        numbers(saved(CLEAN), **options)


@pytest.mark.parametrize("ends", [["\r"] * 4, ["\n", "\r\n", "\r", "\n"]])
def test_any_line_ends_are_read(saved, ends):
    lines = zip(CLEAN.splitlines(), ends, strict=True)
    assert numbers(saved("".join(line + end for line, end in lines))) == EXPECTED


def test_an_open_file_is_read_and_left_open():
    file = io.BytesIO(SEMICOLONS.encode("cp1252"))
    assert numbers(file, encoding="cp1252", decimal=",") == EXPECTED
    assert not file.closed


def test_a_workbook_with_several_sheets_needs_one_named(saved, tmp_path):
    frame, path = pd.read_csv(saved(CLEAN + "Köln,n/a,5\n"), na_filter=False), tmp_path / "t.xlsx"
    frame.to_excel(path, index=False)
    assert numbers(path) == EXPECTED
    with pd.ExcelWriter(path) as book:
        frame[:1].to_excel(book, sheet_name="draft", index=False)
        frame.to_excel(book, sheet_name="final", index=False, startrow=2)
    with pytest.raises(InputError, match=r"'draft', 'final'.*--sheet"):
        numbers(path)
    assert numbers(path, sheet="final", skip=2) == EXPECTED


@pytest.mark.parametrize(
    ("cell", "form"),
    [
        ("2024-02-01", None),
        ("2024/2/1", None),
        ("1 Feb 2024", None),
        ('"February 1, 2024"', None),
        ("01-Feb-2024", None),
        ("01/02/2024", "%d/%m/%Y"),
        ("2/1/24", "%m/%d/%y"),
        ("1.2.2024", "%d.%m.%Y"),
    ],
)
def test_day_and_month_are_never_guessed(saved, cell, form):
    path = saved(f"y,day\n1,{cell}\n")
    assert numbers(path, "y ~ 0 + day", date_format=form) == [[19754, 1]]
    if form:
        with pytest.raises(InputError, match="--date-format"):
            numbers(path, "y ~ day")
