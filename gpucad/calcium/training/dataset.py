"""The cases of a user's manifest."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import gpucad
from gpucad.backends import Backend
from gpucad.calcium.anatomy.atlas import shipped_atlas
from gpucad.calcium.lesions.classify import judge
from gpucad.calcium.lesions.from_marks import label_of
from gpucad.calcium.model import shipped_model
from gpucad.calcium.pipeline import survey
from gpucad.calcium.scoring import Rule
from gpucad.calcium.training import references
from gpucad.calcium.training.cases import Case
from gpucad.io import first_accepted, inputs_of
from gpucad.io.dataset import by_row, cached, marks_by_row
from gpucad.io.fingerprint import digest, stamp
from gpucad.io.marks import Entry, Mark, read_manifest
from gpucad.scan import Scan


def _case(entry: Entry, marks: list[Mark] | None, scan: Scan, backend: Backend) -> Case:
    assert entry.reference
    atlas, rule = shipped_atlas(), Rule()
    # The candidates are those of a run without marks, so that a lesion that it would never see counts as missed.
    found = survey(scan, backend, atlas, rule)
    if marks is not None:
        marked = survey(scan, backend, atlas, rule, marks) if marks else found
        assert marked.features
        reference = references.marked_reference(
            marked, judge(marked.candidates, marked.features, shipped_model(), backend)
        )
    elif entry.reference.suffix.lower() == ".xml":
        reference = references.coca_reference(entry.reference, scan, found.slabs, rule, backend)
    else:
        reference = references.mask_reference(entry.reference, entry.reference_format, scan, found.slabs, rule, backend)
    return Case.of(entry.id, entry.patient, found, reference)


def load_cases(
    manifest: Path, cache: Path, backend: Backend, progress: Callable[[list[Entry]], Iterable[Entry]] = iter
) -> list[Case]:
    """Features are cached in `cache`, and found again only for a scan, reference or release that has changed."""
    entries = read_manifest(manifest)
    marks = marks_by_row(manifest, entries)
    by_row(manifest, entries, lambda entry: [label_of(mark.label, mark.origin) for mark in marks.get(entry.id, ())])

    def load(entry: Entry) -> Case:
        assert entry.reference
        mine = marks.get(entry.id)
        truth = stamp(entry.reference) if mine is None else [(mark.point_mm, mark.label, mark.certain) for mark in mine]
        release = gpucad.__version__, shipped_atlas().sha256, shipped_model().sha256
        key = digest(entry.scan.resolve(), stamp(entry.scan), entry.series, truth, entry.reference_format, release)

        def make() -> Case:
            return first_accepted(
                inputs_of(entry.scan, "calcium", entry.series), lambda scan: _case(entry, mine, scan, backend)
            )

        return replace(cached(cache / f"{key}.h5", make, Case.load, Case.to_bytes), id=entry.id, patient=entry.patient)

    return by_row(manifest, progress(entries), load)
