"""Marks files and manifests."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpucad.errors import RefusedError, naming
from gpucad.io.tables import Row, from_text, numbers, read_table, word
from gpucad.io.volumes import stem_of

POSITION = ("x_mm", "y_mm", "z_mm")
CERTAIN = dict.fromkeys(("", "yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)


@dataclass(frozen=True)
class Mark:
    """One point in a lesion, in LPS millimetres."""

    point_mm: tuple[float, ...]
    label: str
    certain: bool = True
    scan: str = ""
    origin: str = "a mark"
    """Where it was written, for messages."""
    extent_mm: float | None = None
    """A stenosis's length or an aneurysm's size."""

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
class Entry:
    """One row of a manifest."""

    id: str
    scan: Path
    reference: Path | None
    line: int
    patient: str
    series: str | None = None
    reference_format: str = ""


def read_marks(path: Path) -> list[Mark]:
    with naming(path):
        rows = read_table(path, (*POSITION, "label"))
        for row in rows:
            if not row["label"]:
                raise RefusedError(f"line {row.line} has no label. Give one for every mark.")
            if word(row["certain"]) not in CERTAIN:
                raise RefusedError(f"line {row.line}: certain is {row['certain']!r}. Write yes or no.")
        points = numbers(rows, POSITION)
        sized = [row for row in rows if row["extent_mm"]]
        extents = {
            row.line: values[-1] for row, values in zip(sized, numbers(sized, (*POSITION, "extent_mm")), strict=True)
        }
    return [
        Mark(
            tuple(point),
            row["label"],
            CERTAIN[word(row["certain"])],
            from_text(row["scan"]),
            f"{path}, line {row.line}",
            extents.get(row.line),
        )
        for row, point in zip(rows, points, strict=True)
    ]


def marks_of(marks: list[Mark], *names: str) -> list[Mark]:
    """The marks that name one of `names`, or no scan at all."""
    wanted = {"", *(name.casefold() for name in names)}
    return [mark for mark in marks if mark.scan.casefold() in wanted]


def marks_for_scan(path: Path, scan: Path, scan_id: str | None = None) -> list[Mark]:
    """The marks in a file that belong to one scan: by `scan_id`, by the scan's name, or as the file's only scan."""
    marks = read_marks(path)
    named = {mark.scan for mark in marks} - {""}
    mine = marks_of(marks, scan_id) if scan_id else marks_of(marks, stem_of(scan), scan.name, str(scan))
    if not named or any(mark.scan for mark in mine):
        return mine
    if len(named) == 1 and not scan_id:
        return marks
    raise RefusedError(
        f"{path}: none of its scans ({', '.join(sorted(named)[:3])}, ...) is {scan_id or stem_of(scan)!r}. "
        "Say which is this one with --id."
    )


def _entry(row: Row, folder: Path) -> Entry:
    def locate(text: str) -> Path:
        return folder / Path(text.replace("\\", "/")).expanduser()

    if not row["scan"]:
        raise RefusedError(f"line {row.line} names no scan. Give a path, or remove the row.")
    name = from_text(row["id"]) or row["scan"]
    reference = locate(row["reference"]) if row["reference"] else None
    patient = row["patient"] or name
    return Entry(name, locate(row["scan"]), reference, row.line, patient, row["series"] or None, word(row["format"]))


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
