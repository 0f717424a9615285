"""Telling one patient's study from another's, without keeping who the patient is."""

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache

IDENTITY_TAGS = ("PatientID", "PatientName", "PatientBirthDate")
PERSON_HASHES = {"NameHash": "name", "MiddleNameHash": "name", "BirthDateHash": "birth date"}
"""What a frame keeps in place of those tags. Two values are two patients, but a series may leave one blank."""


def _hash(*values: str) -> str:
    return hashlib.sha256("\0".join(values).encode(errors="replace")).hexdigest()[:32]


def _plain_name(name: str) -> tuple[str, str]:
    """The part of a name that every program keeps, and the middle names and titles that some drop.

    Programs also differ in letter case and separators, and in whether they keep a name's other scripts.

    >>> _plain_name("DOE^JOHN^A^^"), _plain_name("Anonymous patient 2")
    (('doe john', 'a'), ('anonymous patient 2', ''))
    """
    spellings = (re.findall(r"[^\s^,]+", spelling) for spelling in name.casefold().split("="))
    words = next(filter(None, spellings), [])
    kept = len(words) if re.search(r"\d", name) else 2  # An anonymiser's count is no middle name.
    return " ".join(words[:kept]), " ".join(words[kept:])


@lru_cache(maxsize=8)
def _hashes(study_uid: str, date: str, patient_id: str, name: str, born: str) -> tuple[str, dict[str, str]]:
    person = (*_plain_name(name), re.sub(r"\D", "", born).lstrip("0"))  # Some write an unknown date as zeros.
    who = next(filter(None, (patient_id.casefold(), *person)), "")
    key = _hash(study_uid or date, who) if study_uid or who else ""
    return key, {keyword: _hash(key, value) for keyword, value in zip(PERSON_HASHES, person, strict=True) if value}


def hashed_identity(tags: Mapping[str, str], identity: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """A key for the study and its patient, and the `PERSON_HASHES` that are known.

    The key needs both, since anonymisers give many patients one study UID, or remove it. The study's date stands in
    for a missing UID, and the name for a missing id. With neither a UID nor a patient, the key is empty.
    """
    return _hashes(tags["StudyInstanceUID"], tags["StudyDate"], *(identity[keyword] for keyword in IDENTITY_TAGS))
