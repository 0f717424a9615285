"""Which of a file's marks are a scan's. Scoring, batches, training and evaluation all decide it here."""

import os
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpucad.errors import RefusedError
from gpucad.io.marks import Mark, MarkSet, read_mark_sets
from gpucad.io.volumes import stem_of

NAMES_SHOWN = 3
ANOTHER_SCANS = "these marks were saved from another scan, or another series of it. Review this one in its own report."


class UnreviewedError(RefusedError):
    """The marks say nothing of this scan, which is not to say that it is healthy."""


def names_of(scan: Path) -> list[set[str]]:
    """What a scan column may call a path, the most telling first, each with and without the format's suffix.

    >>> [sorted(names) for names in names_of(Path("/site/p1/ct.nii.gz"))[-2:]]
    [['p1/ct', 'p1/ct.nii.gz'], ['ct', 'ct.nii.gz']]
    """
    parts = Path(os.path.abspath(scan)).parts
    ends = (Path(*parts[first:]) for first in range(len(parts)))
    return [{scan.as_posix()}, *({end.as_posix(), (end.parent / stem_of(scan)).as_posix()} for end in ends)]


def spelling(name: str) -> str:
    """One form for names that differ only as file systems and keyboards make them differ.

    >>> spelling("Site\\\\Mu\\u0308ller/") == spelling("site/müller")
    True
    """
    return unicodedata.normalize("NFC", name).replace("\\", "/").removesuffix("/").casefold()


@dataclass(frozen=True)
class MarkChoice:
    """The sets of marks that could be one scan's, to be settled once its content is known."""

    named: tuple[MarkSet, ...]
    """Those under the scan's name, or all where none has a name."""
    others: tuple[MarkSet, ...] = ()

    @classmethod
    def of(cls, marks: Iterable[Mark]) -> "MarkChoice":
        """Marks that a program has made for this scan."""
        return cls((MarkSet(tuple(marks), "marks", name="this scan"),))

    @classmethod
    def by_name(cls, sets: Sequence[MarkSet], names: Sequence[Collection[str]]) -> "MarkChoice":
        """The first group of `names` that any set goes by counts."""
        named: list[MarkSet] = []
        for group in names:
            spellings = set(map(spelling, group))
            exact = [each for each in sets if each.name in group]
            if named := exact or [each for each in sets if each.name and spelling(each.name) in spellings]:
                break
        named = named or [each for each in sets if not each.name and not each.identity]
        return cls(tuple(named), tuple(each for each in sets if all(each is not one for one in named)))

    @classmethod
    def in_file(cls, path: Path, scan: Path, scan_id: str | None) -> "MarkChoice":
        return cls.by_name(read_mark_sets(path), [{scan_id}] if scan_id else names_of(scan))

    @property
    def possible(self) -> list[MarkSet]:
        return [*self.named, *(each for each in self.others if each.identity)]

    def settled(self, identity: str | None) -> MarkSet:
        """Saved marks follow the content that they were made on, under any name. Others go by their name."""
        for sets in (self.named, self.others):
            if saved := [each for each in sets if each.identity and each.identity == identity]:
                if len({tuple(each.said) for each in saved}) > 1:
                    raise RefusedError(f"{saved[1].origin}: it and {saved[0].origin} review one scan. Keep one.")
                return saved[0]
        if foreign := [each for each in self.named if each.identity]:
            raise RefusedError(f"{foreign[0].origin}: {ANOTHER_SCANS}")
        if self.named:
            return replace(self.named[0], marks=tuple(mark for each in self.named for mark in each.marks))
        if all(each.identity for each in self.others):
            raise UnreviewedError(f"{self.others[0].origin}: {ANOTHER_SCANS}")
        names = [each.name for each in self.others if each.name]
        shown = ", ".join([*map(repr, names[:NAMES_SHOWN]), *["..."] * (len(names) > NAMES_SHOWN)])
        raise UnreviewedError(
            f"{self.others[0].origin}: the marks are for {shown}, and not for this scan by its name. "
            "If they are this scan's, give their name with --id."
        )
