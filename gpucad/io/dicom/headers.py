"""What a DICOM file's header says about each of its frames. No name or birth date is kept."""

import errno
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from pydicom import Dataset
from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_partial
from pydicom.tag import BaseTag
from pydicom.uid import UID

from gpucad.errors import AccessError, RefusedError
from gpucad.io.dicom.files import Source
from gpucad.io.dicom.identity import IDENTITY_TAGS, study_key

PIXEL_DATA = 0x7FE00010
MAX_FRAMES = 100_000
# The sequences of a multi-frame file's functional groups that hold what a single-frame file has at the top.
GROUPS = (
    "PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence", "PixelValueTransformationSequence",
    "FrameContentSequence", "CardiacSynchronizationSequence", "CTXRayDetailsSequence", "CTReconstructionSequence",
)  # fmt: skip
PHASE_TAGS = (
    "NominalPercentageOfCardiacPhase", "TemporalPositionIdentifier", "TemporalPositionIndex", "StackID", "TriggerTime",
    "ScanOptions", "ImageComments", "ImageType", "ConvolutionKernel", "EchoNumbers", "AcquisitionNumber",
)  # fmt: skip
KEYWORDS = (
    *PHASE_TAGS, *IDENTITY_TAGS, "StudyDate",
    "SpecificCharacterSet", "SOPClassUID", "SOPInstanceUID", "Modality", "StudyInstanceUID",
    "SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "InstanceNumber", "ImagePositionPatient",
    "ImageOrientationPatient", "PixelSpacing", "SliceThickness", "Rows", "Columns", "NumberOfFrames", "SamplesPerPixel",
    "BitsAllocated", "BitsStored", "PixelRepresentation", "PixelPaddingValue", "PixelPaddingRangeLimit", "RescaleSlope",
    "RescaleIntercept", "RescaleType", "KVP", "ContrastBolusAgent", "CalciumScoringMassFactorPatient",
    "CalciumScoringMassFactorDevice", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence",
)  # fmt: skip
TAGS = {keyword: BaseTag(tag_for_keyword(keyword) or 0) for keyword in (*KEYWORDS, *GROUPS)}
WANTED: list[BaseTag | int] = [TAGS[keyword] for keyword in KEYWORDS]
BINARY = {
    **dict.fromkeys(("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "PixelRepresentation"), "u2"),
    **dict.fromkeys(("PixelPaddingValue", "PixelPaddingRangeLimit"), "u2"),
    **dict.fromkeys(("NominalPercentageOfCardiacPhase", "CalciumScoringMassFactorPatient"), "f4"),
    "CalciumScoringMassFactorDevice": "f4",
    "TemporalPositionIndex": "u4",
}


@contextmanager
def quietly() -> Iterator[None]:
    """pydicom warns of every irregular value, and its warnings can quote a patient's details."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


class Tags(dict[str, str]):
    """Values by keyword, as DICOM writes them in text: several are joined by backslashes. Absent ones are empty."""

    def __missing__(self, keyword: str) -> str:
        return ""

    def numbers(self, keyword: str) -> tuple[float, ...]:
        try:
            values = tuple(map(float, self[keyword].replace(",", ".").split("\\")))
        except ValueError:
            return ()
        return values if abs(sum(values)) < 1e30 else ()

    def number(self, keyword: str, default: float = 0.0) -> float:
        return (self.numbers(keyword) or (default,))[0]


@dataclass(frozen=True, eq=False)
class Frame:
    source: Source
    index: int
    tags: Tags
    syntax: str
    pixels_at: int
    """Where the pixel data's value starts in the file."""
    study_key: str
    """Equal for the frames of one patient's study. It is a hash, and empty if nothing names a study or a patient."""

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.tags.number("Rows")), int(self.tags.number("Columns"))


@dataclass(frozen=True)
class Damaged:
    """An image file that cannot be read whole, with as much of its identity as survives."""

    source: Source
    study_uid: str
    series_uid: str
    refusal: RefusedError | None = None
    """The cause, where it is not damage."""


def refusal_for(source: Source, error: Exception) -> RefusedError | None:
    """The refusal for an error in reading `source` that does not come from damage."""
    if isinstance(error, RefusedError):
        return error
    # Parsers raise OSError with no number, and a damaged offset makes a seek invalid.
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
        return AccessError.of(error, f"the file {source.name}")
    return None


def _tags(dataset: Dataset) -> Tags:
    """Convert raw values directly: pydicom's typed values cost more than parsing the file does."""
    tags = Tags()
    for keyword in KEYWORDS[:-2]:
        element = dataset._dict.get(TAGS[keyword])
        if element is None or element.value is None:
            continue
        value: Any = element.value
        if isinstance(value, bytes) and keyword in BINARY:
            order = ">" if isinstance(element, RawDataElement) and not element.is_little_endian else "<"
            kind = np.dtype(order + BINARY[keyword])
            value = np.frombuffer(value, kind, len(value) // kind.itemsize).tolist()
        elif isinstance(value, bytes):
            sets = dataset.get("SpecificCharacterSet") if not value.isascii() else None
            value = decode_bytes(value, convert_encodings(sets), set()) if sets else value.decode("latin-1")
        text = value if isinstance(value, str) else "\\".join(map(str, np.atleast_1d(value)))
        if text := text.strip(" \0"):
            tags[keyword] = text
    return tags


def _group_tags(item: Dataset) -> Tags:
    tags = Tags()
    for keyword in GROUPS:
        for inner in (item.get(keyword) or [])[:1]:
            tags.update(_tags(inner))
    return tags


def _frames(source: Source, file: BinaryIO) -> list[Frame] | Damaged:
    head = file.read(132)
    marked = head[128:] == b"DICM"
    if not marked and head[:2] not in (b"\x08\x00", b"\x02\x00"):  # Old files begin with a data element.
        return Damaged(source, "", "") if source.name.lower().endswith(".dcm") else []
    file.seek(0)
    pixels_at = 0

    def at_pixels(tag: int, vr: str | None, length: int) -> bool:
        nonlocal pixels_at
        if int(tag) < PIXEL_DATA:
            return False
        pixels_at = file.tell() if int(tag) == PIXEL_DATA else 0
        return True

    dataset = read_partial(file, at_pixels, force=True, specific_tags=WANTED)
    tags = _tags(dataset)
    key = study_key(tags, {keyword: tags.pop(keyword, "") for keyword in IDENTITY_TAGS})
    if not pixels_at:
        kind = tags["SOPClassUID"] or dataset.file_meta.get("MediaStorageSOPClassUID", "")
        is_image = "Image Storage" in UID(kind).name or (marked and not UID(kind).keyword and not tags["Modality"])
        return Damaged(source, tags["StudyInstanceUID"], tags["SeriesInstanceUID"]) if is_image else []
    syntax = str(dataset.file_meta.get("TransferSyntaxUID", ""))
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence") or []
    if not per_frame:
        return [Frame(source, 0, tags, syntax, pixels_at, key)]
    for shared in (dataset.get("SharedFunctionalGroupsSequence") or [])[:1]:
        tags.update(_group_tags(shared))
    return [
        Frame(source, index, Tags(tags | _group_tags(item)), syntax, pixels_at, key)
        for index, item in enumerate(per_frame[:MAX_FRAMES])
    ]


def read_headers(sources: list[Source]) -> tuple[list[Frame], list[Damaged]]:
    """The image frames among `sources`, and the image files that are damaged. Other files are passed over."""
    frames: list[Frame] = []
    damaged = []
    with quietly():
        for source in sources:
            try:
                with source.open() as file:
                    found = _frames(source, file)
            except Exception as error:  # A parser fed a damaged file can raise anything.
                found = Damaged(source, "", "", refusal_for(source, error))
            if isinstance(found, Damaged):
                damaged.append(found)
            else:
                frames += found
    return frames, damaged
