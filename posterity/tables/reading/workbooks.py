"""Read one sheet of an .xlsx workbook."""

import io
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from xml.etree import ElementTree

import pandas as pd

from posterity.core.errors import InputError
from posterity.tables.reading.headers import named
from posterity.tables.reading.options import ReadOptions
from posterity.tables.reading.spelling import UNCALCULATED, option

_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"


def read_workbook(path: Path, options: ReadOptions) -> pd.DataFrame:
    try:
        with pd.ExcelFile(path, engine="openpyxl") as book:
            sheets = book.sheet_names
            sheet = sheets[0] if options.sheet is None and len(sheets) == 1 else options.sheet
            if sheet not in sheets:
                raise InputError(
                    f"{str(path)!r} has the sheets {', '.join(map(repr, sheets))}. Name one, as "
                    f"in {option('sheet', sheets[0])}."
                )
            cells = pd.read_excel(book, sheet, header=None, dtype=object, keep_default_na=False)
            cells = _Overlooked.on(book.book[sheet]).restored(cells)[options.skip :]
    except InputError:
        raise
    except TypeError as error:
        raise InputError(
            f"{str(path)!r} has a malformed style or setting, such as an empty fill ({error}). "
            "Open it in a spreadsheet and save it again, or as CSV."
        ) from error
    except (OSError, ValueError, LookupError, SyntaxError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {str(path)!r} as a workbook ({error}). Save it again, or as CSV."
        ) from error
    # The table may start anywhere on the sheet.
    filled = cells.ne("") & cells.notna()
    cells = cells.loc[filled.any(axis="columns").cummax(), filled.any().cummax()]
    if cells.empty:
        raise InputError(f"The sheet {sheet!r} is empty. It needs a header line and rows.")
    names, rows = [str(cell).strip() for cell in cells.iloc[0]], cells[1:].reset_index(drop=True)
    return named(options.blanked(rows).infer_objects(), names, str(path), "")


@dataclass
class _Overlooked:
    """What pandas gives as missing, though the sheet shows something there."""

    texts: dict[str, str] = field(default_factory=dict)
    """By address, errors such as #DIV/0!, and formulas with no stored value."""
    merged: list[str] = field(default_factory=list)

    @classmethod
    def on(cls, sheet: Any) -> Self:
        """openpyxl tells of merged cells only if it loads every sheet whole."""
        found, formulas = cls(), dict[str, str | None]()
        with sheet._get_source() as source:
            content = source.read()
        for _, element in ElementTree.iterparse(io.BytesIO(content)):
            if element.tag == f"{_XML}mergeCell":
                found.merged.append(element.attrib["ref"])
            elif element.tag == f"{_XML}row":
                for cell in element:
                    if cell.get("t") == "e":
                        found.texts[cell.attrib["r"]] = cell.findtext(f"{_XML}v", "")
                    elif cell.find(f"{_XML}f") is not None:
                        blank = "" if cell.get("t") == "str" else None
                        formulas[cell.attrib["r"]] = cell.findtext(f"{_XML}v") or blank
                element.clear()
        # XlsxWriter calculates nothing, and stores 0 for every formula.
        lacking = (None, "0") if set(formulas.values()) == {"0"} else (None,)
        found.texts |= {at: UNCALCULATED for at, value in formulas.items() if value in lacking}
        return found

    def restored(self, cells: pd.DataFrame) -> pd.DataFrame:
        """A merged cell fills each of its rows. It is not spread sideways, as a title would be."""
        from openpyxl.utils import coordinate_to_tuple, range_boundaries

        places = {coordinate_to_tuple(address): text for address, text in self.texts.items()}
        height, width = map(max, zip(cells.shape, *places, (0, 0), strict=True))
        whole = cells.reindex(range(height), columns=range(width), fill_value="")
        values = whole.to_numpy(dtype=object, copy=True)
        for (row, column), text in places.items():
            values[row - 1, column - 1] = text
        for left, top, _, bottom in map(range_boundaries, self.merged):
            values[top:bottom, left - 1 : left] = values[top - 1 : top, left - 1 : left]
        return pd.DataFrame(values, dtype=object)
