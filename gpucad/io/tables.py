"""CSV tables as people and spreadsheets save them."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from gpucad.errors import RefusedError
from gpucad.text import printable

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_BYTES = 256 << 20
HEADER_WITHIN_ROWS = 50
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_FORMULA_STARTS = ("=", "+", "-", "@")
_SWAP = str.maketrans(",.", ".,")


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


def word(text: str) -> str:
    """A name in one spelling.

    >>> word(" X (mm) "), word("Aortic valve")
    ('x_mm', 'aortic_valve')
    """
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


def read_table(path: Path, required: tuple[str, ...]) -> list[Row]:
    """The rows below the first one that names every required column, whatever the separator or letter case."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise RefusedError(f"the table is past the limit of {MAX_BYTES >> 20} MiB. Split it.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise RefusedError(f"the table cannot be opened ({error.strerror}). Check the path.") from None
    except UnicodeError:
        raise RefusedError("the table is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            for _, cells in zip(range(HEADER_WITHIN_ROWS), reader, strict=False):
                names = [word(cell) for cell in cells]
                if set(required) <= set(names):
                    return _rows(names, [(reader.line_num, cells) for cells in reader])
        except csv.Error as error:
            raise RefusedError(f"line {reader.line_num} is not CSV ({error}). Check its quotation marks.") from None
    raise RefusedError(f"no row names the columns {', '.join(required)}. Add that header.")


def _rows(names: list[str], lines: list[tuple[int, list[str]]]) -> list[Row]:
    if repeated := {name for name in names if name and names.count(name) > 1}:
        raise RefusedError(f"the column {min(repeated)} appears twice. Keep one.")
    rows = []
    for line, raw in lines:
        cells = [cell.strip() for cell in raw]
        if not any(cells) or [word(cell) for cell in cells] == names:
            continue
        if any(cells[len(names) :]):
            raise RefusedError(f"line {line} has more cells than the header. Put cells that hold commas in quotes.")
        rows.append(Row(line, dict(zip(names, cells, strict=False))))
    return rows


def _readings(text: str) -> list[float | None]:
    """The value of `text` with a decimal point, and with a decimal comma."""
    text = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})|\s*mm$|^'", "", text.replace("\u2212", "-"))
    forms = (form.replace(",", "") if _GROUPED.fullmatch(form) else form for form in (text, text.translate(_SWAP)))
    return [float(form) if _NUMBER.fullmatch(form) else None for form in forms]


def numbers(rows: list[Row], columns: tuple[str, ...]) -> list[list[float]]:
    """The given columns as numbers. The table's other cells settle whether 1,234 has a decimal comma."""
    readings = [[_readings(row[column]) for column in columns] for row in rows]
    marks = {cell.index(None) ^ 1 for line in readings for cell in line if cell.count(None) == 1}

    def settle(row: Row, column: str, cell: list[float | None]) -> float:
        values = {value for value in cell if value is not None}
        if len(values) == 2 and (len(marks) == 1 or (not marks and "," not in row[column])):
            values = {cell[min(marks, default=0)] or 0.0}
        if len(values) != 1 or abs(min(values)) > 1e9:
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
