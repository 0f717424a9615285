"""A table's file as rows of cells: delimited text in any encoding, or a workbook."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

from gpucad.errors import RefusedError

Cell = str | float
"""Only a workbook knows a number from text."""
Line = tuple[int, list[Cell]]
"""The number that an editor shows beside a row, and its cells."""

MAX_CELLS = 20_000_000
SEPARATORS = ",;\t|"
UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
CODE_PAGES = ("cp1250", "cp1251", "cp1252", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "cp936", "cp949", "cp950")
"""Windows's, less the Turkish, Baltic and Vietnamese, which a few Western names are too often mistaken for."""
_TOO_MANY_CELLS = (
    f"a sheet spans more than the limit of {MAX_CELLS:,} cells. Delete stray cells far from the table, or split it."
)
_ZIP, _COMPOUND_FILE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_DECLARED_SEPARATOR = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*[\r\n]', re.IGNORECASE)


def decoded(content: bytes) -> tuple[str, str]:
    """The text, and the name of its encoding, which is a guess unless it is one of `UNICODE`."""
    import chardet

    found = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=UNICODE + CODE_PAGES, compat_names=False
    )
    encoding = found["encoding"] or "utf-8"  # It names none for ASCII with a few control characters in it.
    try:
        return content.decode(encoding), encoding
    except UnicodeError:
        raise RefusedError(
            "it is neither text nor a workbook, or is damaged. Save it as 'CSV UTF-8' or .xlsx."
        ) from None


def separators_of(text: str) -> str:
    """The one that a first line such as `sep=;` declares, as Excel has it, or else all that are usual."""
    declared = _DECLARED_SEPARATOR.match(text)
    return declared[1] if declared else SEPARATORS


def text_lines(text: str, separator: str) -> Iterator[Line]:
    # The empty line at the end comes back as an empty row, unless an open quotation has swallowed the rest.
    reader = csv.reader(io.StringIO(text + "\n\n\n", newline=None), delimiter=separator, skipinitialspace=True)
    start, cells = 1, []
    try:
        for cells in reader:
            yield start, list(cells)
            last_start, start = start, reader.line_num + 1
    except csv.Error as error:
        raise RefusedError(f"line {start} is not CSV ({error}). Check its quotation marks.") from None
    if cells:
        raise RefusedError(f"line {last_start} opens a quotation that never ends. Check its quotation marks.")


def is_workbook(content: bytes) -> bool:
    """By content, since programs export text as .xls, and people rename workbooks to .csv."""
    return content.startswith((_ZIP, _COMPOUND_FILE))


def workbook_sheets(content: bytes) -> dict[str, list[Line]]:
    """The visible sheets, by name."""
    import python_calamine as calamine

    def cell(value: Any) -> Cell:
        if isinstance(value, calamine.CellError):
            return value.value  # Such as #N/A, which must not pass for an empty cell.
        return float(value) if type(value) in (int, float) else str(value)

    def lines(name: str) -> list[Line]:
        sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
        last_row, last_column = sheet.end or (0, 0)
        if (last_row + 1) * (last_column + 1) > MAX_CELLS:
            raise RefusedError(_TOO_MANY_CELLS)
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        # A name in a cell that is merged down several rows belongs to each of them.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        return [(line, list(map(cell, row))) for line, row in enumerate(rows, start=1) if row.count("") < len(row)]

    has_merges = b"opendocument" not in content[:100]  # The library reads none from .ods.
    try:
        with calamine.load_workbook(io.BytesIO(content)) as book:
            return {
                sheet.name: lines(sheet.name)
                for sheet in book.sheets_metadata
                if (sheet.typ, sheet.visible) == (calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible)
            }
    except calamine.PasswordError:
        raise RefusedError("the workbook has a password. Save a copy without one.") from None
    except (calamine.CalamineError, OSError) as error:
        if "Cell limit exceeded" in str(error):
            raise RefusedError(_TOO_MANY_CELLS) from None
        raise RefusedError(f"it is not a workbook, or is cut off or damaged ({error}). Save it again.") from None
