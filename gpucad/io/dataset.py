"""Turning a manifest's rows into cached cases, with every fault reported by row before any training."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import TypeVar

from gpucad.errors import RefusedError, RowsError
from gpucad.io.marks import Entry, Mark, marks_of, read_marks
from gpucad.io.output import write_whole
from gpucad.io.volumes import stem_of
from gpucad.text import printable

T = TypeVar("T")
MAX_FAULTS_SHOWN = 30


def by_row(manifest: Path, entries: Iterable[Entry], work: Callable[[Entry], T]) -> list[T]:
    """`work` on every entry. If any are refused, one refusal lists them all."""
    done, faults = [], []
    for entry in entries:
        try:
            done.append(work(entry))
        except RefusedError as error:
            faults.append(f"  line {entry.line} ({entry.id}): {error}")
    if faults:
        more = [f"  and {len(faults) - MAX_FAULTS_SHOWN} more"] * (len(faults) > MAX_FAULTS_SHOWN)
        heading = f"{manifest}: {len(faults)} row(s) cannot be used. Correct or remove them."
        raise RowsError("\n".join(map(printable, [heading, *faults[:MAX_FAULTS_SHOWN], *more])))
    return done


def check_files(entry: Entry) -> None:
    if entry.reference is None:
        raise RefusedError("it has no reference. Give one; for a healthy scan, a marks file with only its header.")
    for kind, path in (("scan", entry.scan), ("reference", entry.reference)):
        if not path.exists():
            raise RefusedError(f"the {kind} {path} does not exist.")


def cached(path: Path, make: Callable[[], T], load: Callable[[Path], T], to_bytes: Callable[[T], bytes]) -> T:
    try:
        return load(path)
    except RefusedError:  # Absent, damaged or of another version: a cache is simply made again.
        value = make()
    write_whole(path, to_bytes(value))
    return value


def marks_by_row(manifest: Path, entries: list[Entry]) -> dict[str, list[Mark]]:
    """The marks of each entry whose reference is a table, by id. A table that several rows share is read once."""
    read = cache(read_marks)
    sharers = Counter(entry.reference for entry in entries)

    def marks(entry: Entry) -> list[Mark] | None:
        check_files(entry)
        assert entry.reference
        if entry.reference.suffix.lower() not in (".csv", ".tsv", ".txt"):
            return None
        table = read(entry.reference)
        mine = marks_of(table, entry.id, entry.scan.name, stem_of(entry.scan))
        if table and not mine and sharers[entry.reference] == 1 and len({mark.scan for mark in table}) == 1:
            raise RefusedError(f"every mark in {entry.reference} is for {table[0].scan!r}. Make the two ids agree.")
        return mine

    return {
        entry.id: found
        for entry, found in zip(entries, by_row(manifest, entries, marks), strict=True)
        if found is not None
    }
