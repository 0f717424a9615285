"""What a DICOM file's header says about each of its frames. No name or birth date is kept."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import BinaryIO

from pydicom import FileDataset
from pydicom.filereader import read_partial
from pydicom.uid import UID

from gpucad.errors import RefusedError
from gpucad.io.dicom import codecs
from gpucad.io.dicom.attributes import WANTED, attributes, attributes_by_frame
from gpucad.io.dicom.files import Source
from gpucad.io.dicom.identity import IDENTITY_TAGS, hashed_identity
from gpucad.io.unpacking import refusal_unless_damage

FLOAT_PIXEL_DATA, PIXEL_DATA = 0x7FE00008, 0x7FE00010
MAX_FRAMES = 100_000
PREAMBLE_BYTES, USUAL_HEADER_BYTES = 128, 16 << 10
OTHER_FORMATS = (b"\xff\xd8\xff", b"\x89PNG", b"%PDF", b"PK\x03\x04", b"\x1f\x8b")
ACQUISITION_TAGS = ("AcquisitionNumber", "FrameAcquisitionNumber")
EXPORT_AGAIN = "Export the series uncompressed, or as JPEG-LS or JPEG 2000."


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
        if keyword not in self:
            return ()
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

    @cached_property
    def position(self) -> tuple[float, ...]:
        return self.tags.numbers("ImagePositionPatient")

    @property
    def number(self) -> float:
        """Its place in the scanner's own count."""
        return self.tags.number("InstanceNumber") + self.index

    @property
    def acquisition(self) -> float:
        return sum(map(self.tags.number, ACQUISITION_TAGS))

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


def cut_off(source: Source) -> RefusedError:
    return RefusedError(f"the file {source.name} is cut off or damaged. Copy it again, or remove it.")


def unreadable_syntax(source: Source, syntax: str) -> RefusedError:
    with quietly():
        known_as = UID(syntax)
    if not known_as.is_valid:
        return cut_off(source)
    return RefusedError(
        f"the file {source.name} is in the transfer syntax {known_as.name}, which gpucad cannot decode. {EXPORT_AGAIN}"
    )


def _not_dicom(source: Source, head: bytes) -> Damaged:
    """A file that is only named as DICOM. A failed download leaves a page of text."""
    is_text = head.isascii() and b"".join(head.split()).decode().isprintable() and bool(head)
    if is_text or head.startswith(OTHER_FORMATS):
        cause = f"the file {source.name} is not DICOM, despite its name. Export it again, or remove it."
        return Damaged(source, "", "", RefusedError(cause))
    return Damaged(source, "", "")


def _ends_after_header(file: BinaryIO) -> bool:
    """Whether the file ends just where an element does, which one that was cut off seldom would."""
    last_end = 0

    def note(tag: int, vr: str | None, length: int) -> bool:
        nonlocal last_end
        last_end = file.tell() + length
        return False

    file.seek(0)
    read_partial(file, note, force=True, specific_tags=[PIXEL_DATA])
    return last_end == file.seek(0, 2)


def _why_no_pixels(source: Source, file: BinaryIO, tags: Tags, syntax: str, stopped_at: int) -> RefusedError | None:
    """None where the cause is damage."""
    if FLOAT_PIXEL_DATA <= stopped_at < PIXEL_DATA:
        cause = "holds floating-point pixel data, which gpucad does not read. Give the series as acquired"
    elif tags["PixelDataProviderURL"]:
        cause = "holds only a link to its pixel data. Export the series with its images"
    elif tags["Modality"] and syntax not in codecs.READABLE:
        return unreadable_syntax(source, syntax)
    elif tags["PixelRepresentation"] and _ends_after_header(file):
        cause = "holds a header and no pixel data. Export the series with its images"
    else:
        return None
    return RefusedError(f"the file {source.name} {cause}.")


def _up_to_pixels(file: BinaryIO) -> tuple[FileDataset, int, int]:
    """The header; the tag that ends it, or 0 if the file does; and where that tag's value starts."""
    stopped_at = value_at = 0

    def at_pixels(tag: int, vr: str | None, length: int) -> bool:
        nonlocal stopped_at, value_at
        if int(tag) < FLOAT_PIXEL_DATA:
            return False
        stopped_at, value_at = int(tag), file.tell()
        return True

    file.seek(0)
    dataset = read_partial(file, at_pixels, force=True, specific_tags=WANTED)
    return dataset, stopped_at, value_at


def _header(head: bytes, file: BinaryIO) -> tuple[FileDataset, int, int]:
    """From `head` if it is all there: on a file, the parser makes a system call for every element."""
    with suppress(Exception):  # The parser meets the end of `head` as it would damage.
        dataset, stopped_at, value_at = _up_to_pixels(io.BytesIO(head))
        if stopped_at == PIXEL_DATA:
            return dataset, stopped_at, value_at
    return _up_to_pixels(file)


def _frames(source: Source, file: BinaryIO) -> list[Frame] | Damaged:
    head = file.read(USUAL_HEADER_BYTES)
    marked = head[PREAMBLE_BYTES : PREAMBLE_BYTES + 4] == b"DICM"
    if not marked and head[:2] not in (b"\x08\x00", b"\x02\x00"):  # Old files begin with a data element.
        return _not_dicom(source, head[:PREAMBLE_BYTES]) if source.name.lower().endswith(".dcm") else []
    dataset, stopped_at, pixels_at = _header(head, file)
    tags = Tags(attributes(dataset))
    key, person = hashed_identity(tags, {keyword: tags.pop(keyword, "") for keyword in IDENTITY_TAGS})
    tags.update(person)
    syntax = str(dataset.file_meta.get("TransferSyntaxUID") or codecs.UNSTATED)
    if stopped_at != PIXEL_DATA:
        kind = UID(tags["SOPClassUID"] or dataset.file_meta.get("MediaStorageSOPClassUID", ""))
        if "Image Storage" not in kind.name and not (marked and not kind.keyword and not tags["Modality"]):
            return []
        refusal = _why_no_pixels(source, file, tags, syntax, stopped_at)
        return Damaged(source, tags["StudyInstanceUID"], tags["SeriesInstanceUID"], refusal)
    by_frame = [Tags(tags | own) for own in islice(attributes_by_frame(dataset), MAX_FRAMES)]
    return [Frame(source, index, own, syntax, pixels_at, key) for index, own in enumerate(by_frame or [tags])]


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
                found = Damaged(source, "", "", refusal_unless_damage(f"the file {source.name}", error))
            if isinstance(found, Damaged):
                damaged.append(found)
            else:
                frames += found
    return frames, damaged
