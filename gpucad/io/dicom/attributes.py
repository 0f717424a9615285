"""The attributes that reading needs, as text, wherever a classic, enhanced or legacy-converted file keeps them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.charset import ESC, convert_encodings, decode_bytes
from pydicom.datadict import tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.valuerep import TEXT_VR_DELIMS

from gpucad.io.dicom.identity import IDENTITY_TAGS

OF_THE_FILE = (
    *IDENTITY_TAGS, "PatientSex", "StudyDate", "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID",
    "SOPClassUID", "SOPInstanceUID", "Modality", "SeriesNumber", "InstanceNumber", "Rows", "Columns", "NumberOfFrames",
    "SamplesPerPixel", "BitsAllocated", "BitsStored", "PixelRepresentation", "PixelDataProviderURL",
)  # fmt: skip
OF_A_FRAME = (
    "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness",
    "RescaleSlope", "RescaleIntercept", "RescaleType", "PixelPaddingValue", "PixelPaddingRangeLimit",
    "ImageType", "FrameType", "VolumeBasedCalculationTechnique", "SeriesDescription", "ImageComments",
    "DerivationDescription", "LossyImageCompression",
    "KVP", "MonoenergeticEnergyEquivalent", "ConvolutionKernel", "ConvolutionKernelGroup", "ScanOptions",
    "ContrastBolusAgent", "ContrastBolusAgentAdministered",
    "CalciumScoringMassFactorPatient", "CalciumScoringMassFactorDevice",
    "NominalPercentageOfCardiacPhase", "TemporalPositionIdentifier", "TemporalPositionIndex", "StackID", "TriggerTime",
    "EchoNumbers", "AcquisitionNumber", "FrameAcquisitionNumber", "AcquisitionTime",
)  # fmt: skip
# The sequences whose first item holds attributes of a frame. Later ones override earlier ones.
GROUPS = (
    "UnassignedSharedConvertedAttributesSequence", "UnassignedPerFrameConvertedAttributesSequence",
    "PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence", "PixelValueTransformationSequence",
    "FrameContentSequence", "CardiacSynchronizationSequence", "CTXRayDetailsSequence", "CTReconstructionSequence",
    "CTImageFrameTypeSequence", "MRImageFrameTypeSequence", "XRay3DFrameTypeSequence", "ContrastBolusUsageSequence",
    "MultienergyCTCharacteristicsSequence",
)  # fmt: skip
# Sequences of codes: the keyword that each is kept under, and the part of its codes that is kept.
CODED = {
    "DerivationCodeSequence": ("DerivationCodeSequence", "CodeValue"),
    "ContrastBolusAgentSequence": ("ContrastBolusAgent", "CodeMeaning"),
}
BINARY = {
    **dict.fromkeys(("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "PixelRepresentation"), "u2"),
    **dict.fromkeys(("PixelPaddingValue", "PixelPaddingRangeLimit", "FrameAcquisitionNumber"), "u2"),
    **dict.fromkeys(("NominalPercentageOfCardiacPhase", "CalciumScoringMassFactorPatient"), "f4"),
    "CalciumScoringMassFactorDevice": "f4",
    "MonoenergeticEnergyEquivalent": "f8",
    "TemporalPositionIndex": "u4",
}


def _by_tag(*keywords: str) -> dict[int, str]:
    return {tag_for_keyword(keyword) or 0: keyword for keyword in keywords}


AT_THE_TOP = _by_tag(*OF_THE_FILE, *OF_A_FRAME, *CODED, "MultienergyCTCharacteristicsSequence")
IN_A_GROUP = _by_tag(*OF_A_FRAME, *CODED, "MultienergyCTCharacteristicsSequence")
GROUP_TAGS = _by_tag(*GROUPS)
SHARED_GROUPS, GROUPS_BY_FRAME = _by_tag("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
WANTED = [*AT_THE_TOP, SHARED_GROUPS, GROUPS_BY_FRAME]


def _text(element: Any, keyword: str, dataset: Dataset) -> str:
    """Convert a raw value directly: pydicom's typed values cost more than parsing the file does."""
    value = element.value
    if not isinstance(value, bytes):
        return "\\".join(map(str, np.atleast_1d(value).tolist()))
    if keyword in BINARY:
        order = ">" if isinstance(element, RawDataElement) and not element.is_little_endian else "<"
        kind = np.dtype(order + BINARY[keyword])
        return "\\".join(map(str, np.frombuffer(value, kind, len(value) // kind.itemsize).tolist()))
    if value.isascii() and ESC not in value:  # ISO 2022 writes Japanese in ASCII's bytes, after an escape.
        return value.decode()
    return decode_bytes(value, convert_encodings(dataset.original_character_set), TEXT_VR_DELIMS)


def _items(dataset: Dataset, tag: int) -> list[Dataset]:
    return list(dataset[tag].value or ()) if tag in dataset._dict else []


def attributes(dataset: Dataset, wanted: dict[int, str] = AT_THE_TOP) -> dict[str, str]:
    """The `wanted` attributes that have a value, by keyword."""
    found: dict[str, str] = {}
    for tag, element in list(dataset._dict.items()):
        keyword = wanted.get(int(tag))
        if keyword is None or element.value is None:
            continue
        if keyword in CODED:
            name, part = CODED[keyword]
            if codes := "\\".join(str(item.get(part) or "") for item in _items(dataset, tag)):
                found.setdefault(name, codes)
        elif keyword in GROUPS:
            found |= _first_item(dataset, tag)
        elif text := _text(element, keyword, dataset).strip(" \0"):
            found[keyword] = text
    return found


def _first_item(dataset: Dataset, tag: int) -> dict[str, str]:
    items = _items(dataset, tag)
    return attributes(items[0], IN_A_GROUP) if items else {}


def _of_groups(item: Dataset, seen: dict[tuple[int, bytes], dict[str, str]]) -> dict[str, str]:
    """`seen` holds the groups parsed so far, by their bytes: most are the same for every frame."""
    found: dict[str, str] = {}
    present = {int(tag): element.value for tag, element in item._dict.items()}
    for tag in filter(present.__contains__, GROUP_TAGS):
        if not isinstance(raw := present[tag], bytes):
            found |= _first_item(item, tag)
            continue
        if (tag, raw) not in seen:
            seen[tag, raw] = _first_item(item, tag)
        found |= seen[tag, raw]
    return found


def attributes_by_frame(dataset: Dataset) -> Iterator[dict[str, str]]:
    """For each frame of an enhanced file, what its functional groups say. A classic file has none."""
    seen: dict[tuple[int, bytes], dict[str, str]] = {}
    shared_items = _items(dataset, SHARED_GROUPS)
    shared = _of_groups(shared_items[0], seen) if shared_items else {}
    for item in _items(dataset, GROUPS_BY_FRAME):
        yield shared | _of_groups(item, seen)
