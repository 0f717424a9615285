"""Turning a manifest's rows into cached cases, with every fault reported by row before any training."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

from gpucad.errors import RefusedError, RowsError
from gpucad.io import tables
from gpucad.io.mark_choice import MarkChoice, UnreviewedError, names_of, spelling
from gpucad.io.marks import Entry, read_mark_sets
from gpucad.io.output import write_whole
from gpucad.text import printable

T = TypeVar("T")
MAX_FAULTS_SHOWN = 30
Progress = Callable[[list[Entry]], Iterable[Entry]]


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
    if entry.reference is None and not entry.is_healthy:
        raise RefusedError("it has no reference. Give one, or write none for a scan with nothing to mark.")
    for kind, path in (("scan", entry.scan), ("reference", entry.reference)):
        if path and not path.exists():
            raise RefusedError(f"the {kind} {path} does not exist.")


def cached(path: Path, make: Callable[[], T], load: Callable[[Path], T], to_bytes: Callable[[T], bytes]) -> T:
    try:
        return load(path)
    except RefusedError:  # Absent, damaged or of another version: a cache is simply made again.
        value = make()
    write_whole(path, to_bytes(value))
    return value


def marks_by_row(manifest: Path, entries: list[Entry]) -> dict[str, MarkChoice]:
    """By id, the marks of each entry whose reference is a table or none. A table that rows share is read once."""
    read, ids = cache(read_mark_sets), {spelling(entry.id) for entry in entries}
    sharers = Counter(entry.reference for entry in entries)

    def choice(entry: Entry) -> MarkChoice | None:
        check_files(entry)
        if entry.reference is None:
            return MarkChoice.of(())
        if entry.reference.suffix.lower() not in tables.SUFFIXES:
            return None
        if sharers[entry.reference] == 1 and not any(
            each.marks or each.name or each.identity for each in read(entry.reference)
        ):
            return MarkChoice.of(())  # The row has paired it with an empty file of its own.
        by_path = ({name for name in names if spelling(name) not in ids} for names in names_of(entry.scan))
        found = MarkChoice.by_name(read(entry.reference), [{entry.id}, *by_path])
        return MarkChoice(found.named) if found.named else found

    choices = zip(entries, by_row(manifest, entries, choice), strict=True)
    return {entry.id: found for entry, found in choices if found}


class UnscoredError(Exception):
    """A row's scan is refused, which is a result of an evaluation and no fault of the manifest."""


@dataclass(frozen=True)
class Dataset(Generic[T]):
    cases: list[T]
    unreviewed: list[Entry]
    """Left out, since the marks file that each shares with other rows does not speak of it."""
    refused: list[tuple[Entry, str]]
    """With the cause."""

    @classmethod
    def of(cls, manifest: Path, entries: list[Entry], load: Callable[[Entry], T], progress: Progress) -> "Dataset[T]":
        sharers, dataset = Counter(entry.reference for entry in entries), cls([], [], [])

        def add(entry: Entry) -> None:
            try:
                dataset.cases.append(load(entry))
            except UnscoredError as error:
                dataset.refused.append((entry, str(error)))
            except UnreviewedError:
                if sharers[entry.reference] == 1:
                    raise RefusedError(
                        f"the marks in {entry.reference} are another scan's. Check the pair, or make the ids agree."
                    ) from None
                dataset.unreviewed.append(entry)

        by_row(manifest, progress(entries), add)
        if not dataset.cases and dataset.refused:
            raise RefusedError(f"{manifest}: none of its scans can be scored. The first: {dataset.refused[0][1]}")
        if not dataset.cases:
            raise RefusedError(f"{manifest}: the marks name none of its scans. Make their scan column agree with id.")
        return dataset
