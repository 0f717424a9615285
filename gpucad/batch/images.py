"""DICOM files, gathered by what their headers say of their study and patient."""

from collections import defaultdict
from collections.abc import Iterable

from gpucad.batch.patients import Images, Traits
from gpucad.io.dicom.content import is_derived
from gpucad.io.dicom.headers import Frame
from gpucad.io.dicom.identity import PERSON_HASHES
from gpucad.io.dicom.stacks import sitting_of, why_no_slice
from gpucad.io.files import Source
from gpucad.io.fingerprint import digest


def person_of(frame: Frame) -> Traits:
    return tuple(frame.tags[keyword] for keyword in PERSON_HASHES)


def traits_of(frame: Frame) -> Traits:
    """A workstation may write its own date and sex into what it derives, so only original slices tell those."""
    if is_note(frame):
        return ("", "", *[""] * len(PERSON_HASHES))
    if is_derived(frame.tags) or why_no_slice(frame):
        return ("", "", *person_of(frame))
    sex = frame.tags["PatientSex"] if frame.tags["PatientSex"] in ("M", "F") else ""
    return *(value and digest(frame.study_key, value) for value in (frame.tags["StudyDate"], sex)), *person_of(frame)


def is_note(frame: Frame) -> bool:
    """A screenshot or the like, whose maker may have spelled the patient's name its own way."""
    return is_derived(frame.tags) and why_no_slice(frame) is not None


def images_of(frames: Iterable[Frame]) -> list[Images]:
    """`frames` are one of each file."""
    by_series: dict[tuple[str, Source, str, Traits], list[Frame]] = defaultdict(list)
    for frame in frames:
        by_series[frame.study_key, frame.source.folder, frame.tags["SeriesInstanceUID"], person_of(frame)].append(frame)
    alike: dict[tuple[object, ...], Images] = {}
    for (key, folder, *_), series in by_series.items():
        uid, traits, are_notes = series[0].tags["StudyInstanceUID"], traits_of(series[0]), all(map(is_note, series))
        sitting = sitting_of(series)
        new = Images(key=key, study_uid=uid, traits=traits, are_notes=are_notes, sitting=sitting, files=[])
        files = alike.setdefault((key, folder, traits, are_notes, sitting), new)["files"]
        files += [(frame.source.path, frame.source.member) for frame in series]
    return list(alike.values())
