"""Where a study's key misleads: it joins patients whom an anonymiser gave one id, and parts a workstation's notes."""

import os
from collections.abc import Sequence
from typing import TypedDict

Traits = tuple[str, ...]
"""Hashes of the study's date, and of the patient's sex, names and birth date. Each is empty where it is not known."""


class Images(TypedDict):
    """The DICOM images of one patient's study in one folder."""

    key: str
    study_uid: str
    traits: Traits
    are_notes: bool
    sitting: tuple[str, str]
    files: list[tuple[str, str]]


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
