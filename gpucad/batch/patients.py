"""Where a study's key misleads: it joins patients whom an anonymiser gave one id, and parts a workstation's notes."""

import os
from collections.abc import Sequence

from gpucad.io.dicom.content import is_derived
from gpucad.io.dicom.headers import Frame
from gpucad.io.dicom.identity import PERSON_HASHES
from gpucad.io.dicom.stacks import why_no_slice
from gpucad.io.fingerprint import digest

Traits = tuple[str, ...]
"""Hashes of the study's date, and of the patient's sex, names and birth date. Each is empty where it is not known."""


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


def patients_of(traits: Sequence[Traits], folders: Sequence[str]) -> list[str]:
    """A label for each part of a study. They are all empty unless the parts' traits clash.

    A part that lacks a trait goes with the nearest that has it.

    >>> patients_of([("may", "F"), ("june", "F"), ("", "")], ["/a/ct", "/b/ct", "/b/scout"])
    ['may', 'june', 'june']
    >>> patients_of([("may", "F"), ("may", "")], ["/a", "/b"])
    ['', '']
    """
    labels = [""] * len(traits)
    for values in zip(*traits, strict=True):
        known = [(value, folder) for value, folder in zip(values, folders, strict=True) if value]
        if len({value for value, _ in known}) > 1:
            for index, (value, folder) in enumerate(zip(values, folders, strict=True)):
                labels[index] += value or _of_nearest(known, folder)
    return labels


def _of_nearest(known: list[tuple[str, str]], folder: str) -> str:
    return max(known, key=lambda other: (len(os.path.commonpath([other[1], folder])), other))[0]
