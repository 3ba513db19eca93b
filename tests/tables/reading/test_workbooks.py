"""What a sheet shows is what is read."""

import zipfile

import openpyxl
import pytest
from numpy.testing import assert_allclose

import posterity as po
from posterity import models

MEANS = models.LeastSquares("y ~ 0 + g")
ROWS = [["g", "y"], ["a", 1], ["a", 3], ["b", 5], ["b", 7]]


@pytest.fixture
def workbook(tmp_path):
    def write(rows, merged=(), edit=(b"", b"")):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(tmp_path / "draft.xlsx")
        with (
            zipfile.ZipFile(tmp_path / "draft.xlsx") as draft,
            zipfile.ZipFile(tmp_path / "t.xlsx", "w") as edited,
        ):
            parts = {x: draft.read(x).replace(b"<v />", b"<v></v>") for x in draft.namelist()}
            assert edit[0] in b"".join(parts.values())
            for name, content in parts.items():
                edited.writestr(name, content.replace(*edit))
        return tmp_path / "t.xlsx"

    return write


def test_a_merged_label_belongs_to_each_of_its_rows(workbook):
    rows = [[], [None, "A title"], *([None, *row] for row in ROWS)]
    path = workbook(rows, ["B2:C2", "B4:B5", "B6:B9"])
    assert po.read_table(path, skip=2).to_numpy().tolist() == ROWS[1:]
    with pytest.raises(po.InputError, match="--skip"):
        po.read_table(path)


@pytest.mark.parametrize(
    ("row", "edit", "cause"),
    [
        (["b", "#DIV/0!"], b"<v></v>", "'y', row 5 .* a spreadsheet's error"),
        (["#REF!", 1], b"<v></v>", "'g', row 5 .* a spreadsheet's error"),
        (["=A5", "=B5"], b"<v></v>", "row 5 .* no stored value"),
        (["b", "=B5"], b"<v>0</v>", "'y', row 5 .* no stored value"),
    ],
)
def test_a_used_cell_without_a_value_is_named(workbook, row, edit, cause):
    rows = [[*ROWS[0], "unused"], [*ROWS[1], "=1/0"], *ROWS[2:]]
    assert_allclose(po.fit(MEANS, workbook(rows)).summary()["mean"], [2, 6])
    with pytest.raises(po.InputError, match=cause):
        po.fit(MEANS, workbook([*rows, row], edit=(b"<v></v>", edit)))


def test_a_formula_is_read_as_its_stored_value(workbook):
    path = workbook([*ROWS, ["b", "=B5+2"]], edit=(b"<v></v>", b"<v>9</v>"))
    assert_allclose(po.fit(MEANS, path).summary()["mean"], [2, 7])
    path = workbook([*ROWS, ["b", '=""'], ["b", "#N/A"]], edit=(b"><f>", b' t="str"><f>'))
    assert po.read_table(path)["y"].isna().sum() == 2


def test_a_style_that_cannot_be_read_is_named(workbook):
    with pytest.raises(po.InputError, match=r"malformed style.*save it again"):
        po.read_table(workbook(ROWS, edit=(b"</fills>", b"<fill/></fills>")))
