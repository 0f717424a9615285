"""Telling one patient's study from another's, without keeping who the patient is."""

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache

IDENTITY_TAGS = ("PatientID", "PatientName", "PatientBirthDate")


def _plain_name(name: str) -> str:
    """Programs differ in letter case and separators, and in whether they keep a name's other scripts."""
    spellings = (re.sub(r"[\s^,]+", " ", spelling).strip() for spelling in name.casefold().split("="))
    return next(filter(None, spellings), "")


@lru_cache(maxsize=8)
def _key(study_uid: str, date: str, patient_id: str, name: str, born: str) -> str:
    who = (patient_id.casefold(), _plain_name(name), re.sub(r"\D", "", born))
    if not study_uid and not any(who):
        return ""
    return hashlib.sha256("\0".join((study_uid or date, *who)).encode(errors="replace")).hexdigest()[:32]


def study_key(tags: Mapping[str, str], identity: Mapping[str, str]) -> str:
    """A hash of the study and its patient, since anonymisers give many patients one study UID, or remove it.

    The study's date stands in for a missing UID. With neither a UID nor a patient, the key is empty.
    """
    return _key(tags["StudyInstanceUID"], tags["StudyDate"], *(identity[keyword] for keyword in IDENTITY_TAGS))
