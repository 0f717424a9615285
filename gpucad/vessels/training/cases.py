"""A tree reduced to what training and evaluation need: its evidence and its marks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

import gpucad
from gpucad.backends import Backend
from gpucad.errors import RefusedError
from gpucad.geometry import norm
from gpucad.io import first_accepted, inputs_of
from gpucad.io.dataset import Dataset, Progress, by_row, cached, marks_by_row
from gpucad.io.fingerprint import digest, stamp
from gpucad.io.mark_choice import UnreviewedError
from gpucad.io.marks import Entry, Mark, read_manifest
from gpucad.io.tables import word
from gpucad.learn.store import Format, Stored
from gpucad.vessels.findings.features import Evidence
from gpucad.vessels.findings.finding import KINDS
from gpucad.vessels.findings.throats import Throats, find_throats
from gpucad.vessels.pipeline import tree_of

CACHE = Format("vessel feature cache")
"""Only the release that wrote one reads it, so its names are simply the fields'."""
UNSURE = -1
USUAL_EXTENT_MM, MAX_MISS_MM, MATCH_MM = 6.0, 5.0, 3.0
LESION_EXTENTS, LESION_MM = 0.55, 1.5
"""What is nearer to a mark than this share of its extent, and this much more, is not taken as healthy."""
NEARLY_BEST = 0.85


def extent_of(mark: Mark) -> float:
    return mark.extent_mm or USUAL_EXTENT_MM


@dataclass(frozen=True)
class Case:
    id: str
    patient: str
    evidence: Evidence
    marks: Sequence[Mark]

    def section_targets(self) -> np.ndarray:
        """1 in the middle 44% of a marked stenosis, `UNSURE` on its shoulders, near other marks and
        where unreliable, else 0.
        """
        lines, reliable = self.evidence.lines, self.evidence.routes.reliable
        target = np.zeros(len(reliable), int)
        for mark in self.marks:
            target[
                norm(lines.points - mark.point_mm) < (0.5 if mark.label == "stenosis" else 0.8) * extent_of(mark) + 1
            ] = UNSURE
        for mark in self.marks:
            apart = norm(lines.points - mark.point_mm)
            if mark.label == "stenosis" and mark.certain and apart.min() < 3:
                along = np.abs(lines.s - lines.s[apart.argmin()])
                target[(lines.branch == lines.branch[apart.argmin()]) & (along <= 0.22 * extent_of(mark))] = 1
        return np.where(reliable, target, UNSURE)

    def _targets(
        self, label: str, points: np.ndarray, merit: np.ndarray, within: float, least_mm: float = 0
    ) -> np.ndarray:
        """1 for the best candidates `within` a share of a mark's extent, `UNSURE` for others in any lesion, else 0."""
        target = np.zeros(len(points), int)
        for mark in self.marks:
            apart = norm(points - mark.point_mm) / extent_of(mark)
            if mark.label == label or label == "stenosis":
                target[(apart < LESION_EXTENTS + LESION_MM / extent_of(mark)) & (target == 0)] = UNSURE
            fit = merit * (1 - apart).clip(0.1) * (apart < max(within, least_mm / extent_of(mark)))
            if mark.label == label and mark.certain and fit.any():
                target[fit >= NEARLY_BEST * fit.max()] = 1
        return target

    def sac_targets(self) -> np.ndarray:
        return self._targets("aneurysm", self.evidence.sacs.points, self.evidence.sacs.radius, 0.45)

    @cached_property
    def throats(self) -> Throats:
        """With the marked aneurysms in place of those that a model would find."""
        points, in_aneurysm = self.evidence.lines.points, np.zeros(len(self.evidence.blur_mm), bool)
        for mark in (mark for mark in self.marks if mark.label == "aneurysm"):
            in_aneurysm |= norm(points - mark.point_mm) < extent_of(mark) / 2 + 1
        return find_throats(self.evidence.routes, self.evidence.blur_mm, in_aneurysm)

    def throat_targets(self) -> np.ndarray:
        points = self.evidence.lines.points[self.throats.rows]
        return self._targets("stenosis", points, self.throats.figures["percent_stenosis"], 0.35, MATCH_MM)

    def to_bytes(self) -> bytes:
        marks = [mark.to_json() for mark in self.marks]
        return CACHE.to_bytes(
            {"id": self.id, "patient": self.patient, "evidence": self.evidence.to_stored(), "marks": marks}
        )

    @classmethod
    def load(cls, path: Path) -> "Case":
        def build(stored: Stored, _: str) -> Case:
            marks = [Mark.from_json(mark) for mark in stored["marks"]]
            return cls(stored["id"], stored["patient"], Evidence.from_stored(stored["evidence"]), marks)

        return CACHE.read(path, build)


def _checked(mark: Mark) -> Mark:
    if word(mark.label) not in KINDS:
        raise RefusedError(f"{mark.origin}: the label {mark.label!r} is not known. Use one of {', '.join(KINDS)}.")
    return replace(mark, label=word(mark.label))


def load_cases(manifest: Path, cache: Path, backend: Backend, progress: Progress = iter) -> Dataset[Case]:
    """Evidence is cached in `cache`, and made again only for an input or release that has changed."""
    entries = read_manifest(manifest)
    tables = marks_by_row(manifest, entries)

    def marks(entry: Entry) -> list[Mark]:
        if entry.id not in tables:
            raise RefusedError(f"the reference {entry.reference} is not a marks file. Give a CSV.")
        return [_checked(mark) for given in tables[entry.id].named for mark in given.marks]

    by_row(manifest, entries, marks)

    def load(entry: Entry) -> Case:
        if not tables[entry.id].named:
            raise UnreviewedError

        def make() -> Case:
            _, tree = first_accepted(inputs_of(entry.scan, "vessels", entry.series), lambda one: tree_of(one, backend))
            return Case(entry.id, entry.patient, Evidence.of(tree), [])

        key = digest(entry.scan.resolve(), stamp(entry.scan), entry.series, gpucad.__version__)
        case = Case(
            entry.id, entry.patient, cached(cache / f"{key}.h5", make, Case.load, Case.to_bytes).evidence, marks(entry)
        )
        lines = case.evidence.lines
        for mark in case.marks:
            if (miss := (norm(lines.points - mark.point_mm) - lines.radius).min()) > MAX_MISS_MM + extent_of(mark):
                raise RefusedError(
                    f"{mark.origin}: the mark lies {miss:.0f} mm from any vessel. Check that it is in this "
                    "input's frame."
                )
        return case

    return Dataset.of(manifest, entries, load, progress)
