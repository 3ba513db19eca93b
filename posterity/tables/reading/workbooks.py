"""Read one sheet of an .xlsx workbook."""

import zipfile
from pathlib import Path

import pandas as pd

from posterity.core.errors import InputError
from posterity.tables.reading.headers import named
from posterity.tables.reading.options import ReadOptions
from posterity.tables.reading.spelling import MISSING, option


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
            cells = pd.read_excel(
                book, sheet, header=None, skiprows=options.skip, dtype=object, keep_default_na=False
            )
    except InputError:
        raise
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
    return named(rows.mask(rows.isin(MISSING)).infer_objects(), names, str(path), "")
