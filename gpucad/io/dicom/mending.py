"""Making a source's attributes fit to be copied into a new object.

A value in an old or loose notation is rewritten, and one that makes no sense is left out. Nothing is guessed.
"""

import re
from contextlib import suppress
from datetime import date

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VM, dictionary_VR
from pydicom.multival import MultiValue
from pydicom.valuerep import MAX_VALUE_LEN, STR_VR, validate_value

NAME_LENGTH, NAME_SCRIPTS, NAME_PARTS = 64, 3, 5
"""The standard's limits on a person's name."""
FREE_TEXT = ("LT", "ST", "UT")
"""These may hold line breaks and backslashes."""
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
CONTROL_BUT_LINE_BREAKS = re.compile(r"(?![\r\n])" + CONTROL.pattern)
DATE = re.compile(r"([12]\d{3})[-./]?(\d\d)[-./]?(\d\d)")
ONE_MOMENT = re.compile(r"[\d.]+([+-]\d{4})?")
"""pydicom's own check of a time also accepts the ranges of a query."""
YES_OR_NO = {"YES": "YES", "NO": "NO"}
SPELLINGS = {
    "PatientSex": {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O", "OTHER": "O"},
    "PatientIdentityRemoved": YES_OR_NO,
    "QualityControlSubject": YES_OR_NO,
    "SmokingStatus": YES_OR_NO | {"UNKNOWN": "UNKNOWN"},
    "LossyImageCompression": {"00": "00", "0": "00", "01": "01", "1": "01"},
}
"""For attributes with a closed list of values."""
CODE_VALUES = ("CodeValue", "LongCodeValue")
TOGETHER = (
    (("ReferencedSOPClassUID",), ("ReferencedSOPInstanceUID",)),
    (CODE_VALUES, ("CodingSchemeDesignator",), ("CodeMeaning",)),
    (("PatientID",), ("TypeOfPatientID",)),
)
"""What an item of a sequence must have all of, or none. Each part is one of several attributes."""


def _date(text: str) -> str:
    """
    >>> [_date(text) for text in ("2020.01.31", "20200231", "01/02/2020", "00000000")]
    ['20200131', '', '', '']
    """
    with suppress(ValueError):
        if found := DATE.match(text):
            return date(*map(int, found.groups())).strftime("%Y%m%d")
    return ""


def _time(text: str) -> str:
    """
    >>> [_time(text) for text in ("9:05:30", "090530,1234567", "090530.")]
    ['090530', '090530.123456', '090530']
    """
    clock, _, fraction = text.replace(",", ".").partition(".")
    return f"{''.join(part.zfill(2) for part in clock.split(':'))}.{fraction[:6]}".rstrip(".")


def _name(text: str) -> str:
    """
    >>> _name("A^B^C^D^E^F^^")
    'A^B^C^D^E F'
    """
    scripts = []
    for script in text.split("=")[:NAME_SCRIPTS]:
        *parts, last = script.split("^", NAME_PARTS - 1)
        scripts.append("^".join([*parts, last.replace("^", " ").strip()])[:NAME_LENGTH])
    return "=".join(scripts)


def _is_identifier(keyword: str) -> bool:
    """Cut short, such a value could be another's."""
    return keyword.endswith(("ID", "Number", "CodeValue"))


def _value(keyword: str, vr: str, text: str) -> str:
    if vr in FREE_TEXT:
        return CONTROL_BUT_LINE_BREAKS.sub(" ", text)[: MAX_VALUE_LEN.get(vr)].rstrip()
    text = CONTROL.sub(" ", text).replace("\\", " ").strip()
    if keyword == "PatientID" or (vr == "UI" and text.isascii() and " " not in text):
        return text  # An archive files by these, so they must stay the source's even where they break the rules.
    if keyword in SPELLINGS:
        return SPELLINGS[keyword].get(text.upper(), "")
    if rewrite := {"DA": _date, "TM": _time, "PN": _name}.get(vr):
        text = rewrite(text)
    elif vr in ("LO", "SH") and not _is_identifier(keyword):
        text = text[: MAX_VALUE_LEN[vr]]
    if vr in ("TM", "DT") and not ONE_MOMENT.fullmatch(text):
        return ""
    with suppress(ValueError):
        validate_value(vr, text, config.RAISE)
        return text
    return ""


def _is_whole(item: Dataset) -> bool:
    present = ([any(item.get(keyword) for keyword in part) for part in parts] for parts in TOGETHER)
    return len(item) > 0 and all(all(has) or not any(has) for has in present)


def _element(element: DataElement) -> DataElement | None:
    vr = dictionary_VR(element.tag)
    if vr == "SQ":
        items = [item for item in map(mended, element.value) if _is_whole(item)]
        for item in items:
            item.pop("SpecificCharacterSet", None)  # The new object's own will apply.
        return DataElement(element.tag, vr, items) if items else None
    if vr not in STR_VR:
        return element if vr == element.VR and not element.is_empty else None
    values = element.value if isinstance(element.value, MultiValue) else [element.value]
    texts = [str(value) for value in values if value is not None and not isinstance(value, bytes)]
    if dictionary_VM(element.tag) == "1":  # A backslash in it was taken for a separator.
        texts = ["\\".join(texts)]
    text = "\\".join(filter(None, (_value(element.keyword, vr, text) for text in texts)))
    return DataElement(element.tag, vr, text) if text else None


def mended(dataset: Dataset) -> Dataset:
    """A copy with valid values and its text decoded, without empty or private attributes and incomplete items."""
    copy = Dataset()
    for tag in list(dataset.keys()):
        with suppress(Exception):  # It is not in the dictionary, or pydicom cannot parse it.
            if (element := _element(dataset[tag])) is not None:
                copy.add(element)
    return copy
