"""The cases of a user's manifest."""

from dataclasses import replace
from pathlib import Path

import gpucad
from gpucad.backends import Backend
from gpucad.calcium.anatomy.atlas import shipped_atlas
from gpucad.calcium.lesions.classify import judge
from gpucad.calcium.lesions.fit import check_fit
from gpucad.calcium.lesions.from_marks import label_of
from gpucad.calcium.model import shipped_model
from gpucad.calcium.pipeline import survey
from gpucad.calcium.result import Survey
from gpucad.calcium.scoring import Rule
from gpucad.calcium.training import references
from gpucad.calcium.training.cases import Case
from gpucad.errors import RefusedError, naming
from gpucad.io import first_accepted, inputs_of
from gpucad.io.dataset import Dataset, Progress, UnscoredError, by_row, cached, marks_by_row
from gpucad.io.fingerprint import digest, stamp
from gpucad.io.mark_choice import MarkChoice, UnreviewedError
from gpucad.io.marks import Entry, read_manifest
from gpucad.scan import Scan


def _surveyed(entry: Entry, backend: Backend) -> tuple[Scan, Survey]:
    """The candidates are those of a run without marks, so that a lesion that it would never see counts as missed."""
    inputs = inputs_of(entry.scan, "calcium", entry.series)
    return first_accepted(inputs, lambda scan: (scan, survey(scan, backend, shipped_atlas(), Rule())))


def _case(entry: Entry, marks: MarkChoice | None, scan: Scan, found: Survey, backend: Backend) -> Case:
    atlas, rule = shipped_atlas(), Rule()
    if marks:
        marked = survey(scan, backend, atlas, rule, marks)
        assert marked.features
        judged = judge(marked.candidates, marked.features, shipped_model(), backend)
        check_fit(marked, judged, rule, backend)
        reference = references.marked_reference(marked, judged)
    else:
        reference = references.drawn_reference(entry, scan, found.slabs, rule, backend)
    return Case.of(entry.id, entry.patient, found, reference)


def load_cases(
    manifest: Path, cache: Path, backend: Backend, progress: Progress = iter, *, may_refuse: bool = False
) -> Dataset[Case]:
    """Features are cached in `cache`, and found again only for a scan, reference or release that has changed.

    With `may_refuse`, a scan that cannot be scored is listed in the dataset, and is no error.
    """
    entries = read_manifest(manifest)
    marks = marks_by_row(manifest, entries)

    def check(entry: Entry) -> None:
        for given in marks[entry.id].named if entry.id in marks else ():
            for mark in given.marks:
                label_of(mark.label, mark.origin)

    def load(entry: Entry) -> Case:
        if (mine := marks.get(entry.id)) and not mine.possible:
            raise UnreviewedError
        truth: object = (
            [(each.said, each.identity, each.rule, bool(each.name)) for each in mine.possible] if mine else None
        )
        release = gpucad.__version__, shipped_atlas().sha256, shipped_model().sha256
        scan = entry.scan.resolve(), stamp(entry.scan), entry.series
        key = digest(scan, truth or (entry.reference and stamp(entry.reference)), entry.reference_format, release)

        def make() -> Case:
            try:
                scan, found = _surveyed(entry, backend)
            except RefusedError as error:
                raise UnscoredError(str(error)) if may_refuse else error from None
            with naming(scan.info.source):
                return _case(entry, mine, scan, found, backend)

        return replace(cached(cache / f"{key}.h5", make, Case.load, Case.to_bytes), id=entry.id, patient=entry.patient)

    by_row(manifest, entries, check)
    return Dataset.of(manifest, entries, load, progress)
