"""Marks files and manifests."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from gpucad.errors import RefusedError, naming
from gpucad.io.tables import Row, from_text, numbers, read_table, word
from gpucad.text import printable

POSITION = ("x_mm", "y_mm", "z_mm")
RULE = ("threshold_hu", "min_area_mm2")
NOTHING = ("none", "no_calcium", "no_findings", "healthy")
"""As a label with no position, or as a manifest's reference: the scan was reviewed, and has nothing to mark."""
CERTAIN = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)


@dataclass(frozen=True)
class Mark:
    """One point in a lesion.

    Attributes:
        point_mm: [x, y, z] in LPS millimetres.
        label: An artery such as "LAD", "coronary", or what else it is, such as "aorta" or "rejected".
        certain: False leaves it out of training and evaluation. It is still scored.
        scan: The name of its scan in a marks file.
        origin: Where it was written, for messages.
        extent_mm: A stenosis's length or an aneurysm's size.
    """

    point_mm: tuple[float, ...]
    label: str
    certain: bool = True
    scan: str = ""
    origin: str = "a mark"
    extent_mm: float | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "point_mm": self.point_mm,
            "label": self.label,
            "certain": self.certain,
            "scan": self.scan,
            "origin": self.origin,
            "extent_mm": self.extent_mm,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Mark":
        rest = (stored[name] for name in ("label", "certain", "scan", "origin", "extent_mm"))
        return cls(tuple(stored["point_mm"]), *rest)


@dataclass(frozen=True)
class MarkSet:
    """All that a reader said of one scan."""

    marks: tuple[Mark, ...]
    origin: str
    name: str = ""
    identity: str = ""
    """Of the scan whose report they were saved from. Marks that were typed have none."""
    rule: tuple[float, ...] | None = None
    """The threshold and least area of that report."""

    @property
    def said(self) -> list[tuple[tuple[float, ...], str, bool]]:
        """What the reader said, wherever and in whatever order it was written."""
        return sorted((mark.point_mm, word(mark.label), mark.certain) for mark in self.marks)

    def to_json(self) -> dict[str, Any]:
        marks = [mark.to_json() for mark in self.marks]
        return {"marks": marks, "origin": self.origin, "name": self.name, "identity": self.identity, "rule": self.rule}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "MarkSet":
        marks, rule = tuple(map(Mark.from_json, stored["marks"])), stored["rule"] and tuple(stored["rule"])
        return cls(marks, stored["origin"], stored["name"], stored["identity"], rule)


@dataclass(frozen=True)
class Entry:
    """One row of a manifest."""

    id: str
    scan: Path
    reference: Path | None
    line: int
    patient: str
    series: str | None = None
    reference_format: str = ""
    is_healthy: bool = False
    """Its reference is one of `NOTHING`."""


def _name(cell: str) -> str:
    """An id as our own tables write it."""
    return printable(from_text(cell))


def _is_a_mark(row: Row) -> bool:
    if not row["label"]:
        raise RefusedError(f"line {row.line} has no label. Give one for every mark.")
    if row["certain"] and word(row["certain"]) not in CERTAIN:
        raise RefusedError(f"line {row.line}: certain is {row['certain']!r}. Write yes or no.")
    return word(row["label"]) not in NOTHING or any(row[column] for column in POSITION)


def _marks_by_line(path: Path, rows: list[Row]) -> dict[int, Mark]:
    rows = list(filter(_is_a_mark, rows))
    sized = [row for row in rows if row["extent_mm"]]
    extents = {row.line: each[-1] for row, each in zip(sized, numbers(sized, (*POSITION, "extent_mm")), strict=True)}
    return {
        row.line: Mark(
            tuple(point),
            row["label"],
            CERTAIN.get(word(row["certain"]), True),
            _name(row["scan"]),
            f"{path}, line {row.line}",
            extents.get(row.line),
        )
        for row, point in zip(rows, numbers(rows, POSITION), strict=True)
    }


def _rows_by_scan(rows: list[Row]) -> dict[tuple[str, str], list[Row]]:
    """By name and identity. A row that was added by hand may leave out what the other rows make plain."""
    keys = [(_name(row["scan"]), row["scan_identity"].lower()) for row in rows]
    fuller = defaultdict(list)
    for name, identity in set(keys):
        for blanker in {(name, ""), ("", identity), ("", "")} - {(name, identity)}:
            fuller[blanker].append((name, identity))

    @cache
    def fullest(key: tuple[str, str]) -> list[tuple[str, str]]:
        return list({whole for each in fuller[key] for whole in fullest(each)}) or [key]

    groups = defaultdict(list)
    for row, key in zip(rows, keys, strict=True):
        if len(wholes := fullest(key)) > 1:
            column = "scan_identity" if key[0] else "scan"
            raise RefusedError(f"line {row.line} could belong to several scans. Fill in its {column}.")
        groups[wholes[0]].append(row)
    return groups


def _rule(rows: list[Row]) -> tuple[float, ...] | None:
    stated = [row for row in rows if all(row[column] for column in RULE)]
    if len(rules := set(map(tuple, numbers(stated, RULE)))) > 1:
        raise RefusedError(f"the marks from line {rows[0].line} were saved under several rules. Keep one review.")
    return min(rules, default=None)


def read_mark_sets(path: Path) -> list[MarkSet]:
    """A set for each scan that the file speaks of. One with only a header gives one set, with no marks."""
    with naming(path):
        rows = read_table(path, (*POSITION, "label"))
        marks = _marks_by_line(path, rows)
        return [
            MarkSet(
                tuple(marks[row.line] for row in mine if row.line in marks),
                f"{path}, line {mine[0].line}",
                name,
                identity,
                _rule(mine),
            )
            for (name, identity), mine in _rows_by_scan(rows).items()
        ] or [MarkSet((), str(path))]


def read_marks(path: Path) -> list[Mark]:
    return [mark for each in read_mark_sets(path) for mark in each.marks]


def _entry(row: Row, folder: Path) -> Entry:
    def locate(text: str) -> Path:
        return folder / Path(text.replace("\\", "/")).expanduser()

    if not row["scan"]:
        raise RefusedError(f"line {row.line} names no scan. Give a path, or remove the row.")
    name = _name(row["id"]) or printable(row["scan"])
    is_healthy = word(row["reference"]) in NOTHING
    reference = locate(row["reference"]) if row["reference"] and not is_healthy else None
    patient, series = row["patient"] or name, row["series"] or None
    return Entry(name, locate(row["scan"]), reference, row.line, patient, series, word(row["format"]), is_healthy)


def read_manifest(path: Path) -> list[Entry]:
    with naming(path):
        entries = [_entry(row, path.parent) for row in read_table(path, ("scan",))]
        if not entries:
            raise RefusedError("the manifest lists no scan. Add a row for each.")
        lines: dict[str, int] = {}
        for entry in entries:
            if lines.setdefault(entry.id, entry.line) != entry.line:
                raise RefusedError(
                    f"lines {lines[entry.id]} and {entry.line} share the id {entry.id!r}. Make ids unique."
                )
    return entries
