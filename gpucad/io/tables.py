"""Tables as people and spreadsheets save them."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from gpucad.errors import AccessError, RefusedError
from gpucad.io import sheets
from gpucad.io.sheets import Cell, Line
from gpucad.text import printable

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_BYTES = 256 << 20
HEADER_WITHIN_ROWS = 50
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_UNITS_ROW = {"", "mm", "(mm)", "[mm]"}
_FORMULA_STARTS = ("=", "+", "-", "@")
_AS_ASCII = {0x2212: ord("-")} | {0xFF01 + k: 0x21 + k for k in range(94)}
"""The typographic minus, and the full-width forms that East Asian keyboards type."""
_SWAP = str.maketrans(",.", ".,")


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]
    exact: dict[str, float] = field(default_factory=dict)
    """The cells that a workbook stores as numbers, whose separators are in no doubt."""

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


def word(text: str) -> str:
    """A name in one spelling.

    >>> word(" X (mm) "), word("Aortic valve")
    ('x_mm', 'aortic_valve')
    """
    return re.sub(r"[\W_]+", "_", text.translate(_AS_ASCII).casefold()).strip("_")


def read_table(path: Path, required: tuple[str, ...]) -> list[Row]:
    """The rows below the first one that names every required column, whatever the format or letter case."""
    content = _content(path)
    if sheets.is_workbook(content):
        return _workbook_rows(content, required)
    text, encoding = sheets.decoded(content)
    rows = _text_rows(text, required)
    if encoding not in sheets.UNICODE:
        _show_guess(path, encoding, rows)
    return rows


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise RefusedError(f"the table is past the limit of {MAX_BYTES >> 20} MiB. Split it.")
        return path.read_bytes()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
        raise RefusedError(f"the table cannot be opened ({error.strerror}). Check the path.") from None
    except OSError as error:
        raise AccessError.of(error, "the table") from None


def _workbook_rows(content: bytes, required: tuple[str, ...]) -> list[Row]:
    by_sheet = {name: iter(lines) for name, lines in sheets.workbook_sheets(content).items()}
    tables = {name: _rows(names, lines) for name, lines in by_sheet.items() if (names := _header(lines, required))}
    if not tables:
        raise _no_header(required)
    filled = [name for name, rows in tables.items() if rows]
    if len(filled) > 1:
        raise RefusedError(
            f"the sheets {filled[0]!r} and {filled[1]!r} both have the columns {', '.join(required)}. "
            "Put the rows on one sheet, or hide the others."
        )
    return tables[filled[0]] if filled else []


def _text_rows(text: str, required: tuple[str, ...]) -> list[Row]:
    tables, fault = [], _no_header(required)
    for separator in sheets.separators_of(text):
        lines = sheets.text_lines(text, separator)
        try:
            if names := _header(lines, required):
                tables.append((names, lines))
        except RefusedError as error:  # Quotation marks may pair up only under the true separator.
            fault = error
    if not tables:
        raise fault
    # Under a wrong separator, a header such as `scan;` still reads as one name.
    return _rows(*max(tables, key=lambda table: len(table[0])))


def _no_header(required: tuple[str, ...]) -> RefusedError:
    return RefusedError(f"no row names the columns {', '.join(required)}. Add that header.")


def _header(lines: Iterator[Line], required: tuple[str, ...]) -> list[str]:
    """The names in the header, if there is one. `lines` is left at the row below it."""
    for _, cells in islice(lines, HEADER_WITHIN_ROWS):
        names = [word(_text(cell)) for cell in cells]
        if set(required) <= set(names):
            return names
    return []


def _text(cell: Cell) -> str:
    """A whole number has no fraction, so that the id 7 is the same in a workbook and in a CSV."""
    return cell.strip() if isinstance(cell, str) else repr(cell).removesuffix(".0")


def _rows(names: list[str], lines: Iterable[Line]) -> list[Row]:
    if repeated := {name for name in names if name and names.count(name) > 1}:
        raise RefusedError(f"the column {min(repeated)} appears twice. Keep one.")
    rows: list[Row] = []
    for line, raw in lines:
        cells = list(map(_text, raw))
        is_header_again = len(cells) == len(names) and all(map(str.__eq__, map(word, cells), names))
        is_empty_or_units = not any(cells) or (not rows and len(cells) > 1 and set(cells) <= _UNITS_ROW)
        if is_empty_or_units or is_header_again:
            continue
        if any(cells[len(names) :]):
            raise RefusedError(f"line {line} has more cells than the header. Put cells that hold commas in quotes.")
        exact = {name: cell for name, cell in zip(names, raw, strict=False) if isinstance(cell, float)}
        rows.append(Row(line, dict(zip(names, cells, strict=False)), exact))
    return rows


def _show_guess(path: Path, code_page: str, rows: list[Row]) -> None:
    """A wrong guess changes only letters outside ASCII. A path or id so changed is refused later: this says why."""
    guessed = ((row.line, cell) for row in rows for cell in row.cells.values() if not cell.isascii())
    for line, cell in islice(guessed, 1):
        message = (
            f"{path}: it does not name its encoding. Read as {code_page}, line {line} has {cell!r}. "
            "If that is misspelt, save the table as 'CSV UTF-8' or .xlsx."
        )
        logging.getLogger("gpucad").warning(printable(message))


def _readings(text: str) -> list[float | None]:
    """The value of `text` with a decimal point, and with a decimal comma."""
    text = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})|\s*mm$|^'", "", text.translate(_AS_ASCII))
    forms = (form.replace(",", "") if _GROUPED.fullmatch(form) else form for form in (text, text.translate(_SWAP)))
    return [float(form) if _NUMBER.fullmatch(form) else None for form in forms]


def numbers(rows: list[Row], columns: tuple[str, ...]) -> list[list[float]]:
    """The given columns as numbers. The table's other cells settle whether 1,234 has a decimal comma."""

    def both(row: Row, column: str) -> list[float | None]:
        return [row.exact[column]] * 2 if column in row.exact else _readings(row[column])

    readings = [[both(row, column) for column in columns] for row in rows]
    marks = {cell.index(None) ^ 1 for line in readings for cell in line if cell.count(None) == 1}

    def settle(row: Row, column: str, cell: list[float | None]) -> float:
        values = {value for value in cell if value is not None}
        if len(values) == 2 and (len(marks) == 1 or (not marks and "," not in row[column])):
            values = {cell[min(marks, default=0)] or 0.0}
        if len(values) != 1 or not abs(min(values)) <= 1e9:
            cause = "could have a decimal or a thousands separator" if len(values) == 2 else "is not a usable number"
            raise RefusedError(f"line {row.line}: {column} {row[column]!r} {cause}. Write it like -12.5.")
        return values.pop()

    return [
        [settle(row, column, cell) for column, cell in zip(columns, line, strict=True)]
        for row, line in zip(rows, readings, strict=True)
    ]


def as_text(cell: object) -> object:
    """Keep a spreadsheet from running users' text as a formula, and its control characters from breaking a row.

    >>> as_text("=1+1"), as_text(-3.5)
    ("'=1+1", -3.5)
    """
    if not isinstance(cell, str):
        return cell
    return "'" * cell.startswith(_FORMULA_STARTS) + printable(cell)


def from_text(cell: str) -> str:
    """Undo the apostrophe of `as_text`, so that an id copied from our tables matches.

    Escapes stay, since they cannot be told from a Windows path: compare the result with the `printable` form of an id.
    """
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell
