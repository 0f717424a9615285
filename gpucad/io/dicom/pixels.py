"""Decoding frames into one array of rescaled values."""

import hashlib
from collections.abc import Sequence
from itertools import groupby
from typing import BinaryIO

import numpy as np
from pydicom import dcmread, uid
from pydicom.encaps import generate_frames
from pydicom.pixels import iter_pixels

from gpucad.backends import HOST
from gpucad.errors import RefusedError
from gpucad.geometry import spans
from gpucad.io.dicom import codecs
from gpucad.io.dicom.headers import EXPORT_AGAIN, Frame, quietly, unreadable_syntax
from gpucad.io.unpacking import damaged_by, refusal_unless_damage
from gpucad.scan import AIR_HU

PLAIN = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
WHOLE_BITS = ("1", "8", "16", "32", "64")


def pixel_digest(frame: Frame) -> bytes:
    return hashlib.sha256(read_pixels([frame]).data).digest()


def check_readable(frames: Sequence[Frame]) -> None:
    """Refuse frames that are whole, but in a form that cannot be decoded."""
    for frame in frames:
        if frame.syntax not in codecs.READABLE:
            raise unreadable_syntax(frame.source, frame.syntax)
        if (bits := frame.tags["BitsAllocated"]) not in WHOLE_BITS:
            form = f"packs its pixels in {bits} bits" if bits else "does not say how many bits a pixel has"
            raise RefusedError(f"the file {frame.source.name} {form}, so gpucad cannot decode it. {EXPORT_AGAIN}")


def _decoded_here(frames: Sequence[Frame], file: BinaryIO) -> np.ndarray:
    """Frames that are plain, which is the fast way, or in an encoding that pydicom lacks."""
    first, tags = frames[0], frames[0].tags
    bits = int(tags["BitsAllocated"])
    kind = "i" if tags["PixelRepresentation"] == "1" else "u"
    planes = np.empty((len(frames), *first.shape), f"<{kind}{bits // 8}")
    if first.syntax in PLAIN:
        for frame, plane in zip(frames, planes, strict=True):
            file.seek(first.pixels_at + frame.index * plane.nbytes)
            if file.readinto(plane) != plane.nbytes:  # type: ignore[attr-defined]
                raise EOFError("its pixel data ends early")
    else:
        file.seek(first.pixels_at)
        encoded = list(generate_frames(file, number_of_frames=int(tags.number("NumberOfFrames", 1))))
        for frame, plane in zip(frames, planes, strict=True):
            codecs.decode_into(plane, encoded[frame.index], first.syntax)
    if spare := bits - int(tags.number("BitsStored", bits)):  # These bits may hold anything.
        planes <<= spare
        planes >>= spare
    return planes


def _stored_values(frames: Sequence[Frame]) -> list[np.ndarray]:
    """The stored values of some frames of one file."""
    first = frames[0]
    with first.source.open() as file:
        if first.syntax in codecs.UNKNOWN_TO_PYDICOM or (first.syntax in PLAIN and first.tags["BitsAllocated"] == "16"):
            return list(_decoded_here(frames, file))
        dataset = dcmread(file, force=True)
    if "PixelData" not in dataset:
        raise EOFError("its pixel data ends early")
    if not first.syntax:
        dataset.file_meta.TransferSyntaxUID = PLAIN[not dataset.original_encoding[0]]
    dataset.setdefault("PhotometricInterpretation", "MONOCHROME2")  # pydicom wants it, and no value depends on it.
    plugin = codecs.NAME if codecs.is_available(first.syntax) else ""
    return list(iter_pixels(dataset, indices=[frame.index for frame in frames], decoding_plugin=plugin))


def _rescale(frame: Frame, stored: np.ndarray, out: np.ndarray) -> None:
    tags = frame.tags
    slope, intercept = tags.number("RescaleSlope", 1.0), tags.number("RescaleIntercept")
    if out.dtype == np.int16:
        low, high = max(-32768 - int(intercept), np.iinfo(stored.dtype).min), 32767 - int(intercept)
        if tags.number("BitsStored", 16) > 14:
            stored = stored.clip(low, min(high, np.iinfo(stored.dtype).max))
        np.add(stored, np.int16(intercept), out=out, dtype=np.int16, casting="unsafe")
    else:
        out[...] = stored * np.float32(slope) + np.float32(intercept)
    if tags["Modality"] == "CT" and tags["PixelPaddingValue"]:
        ends = tags.number("PixelPaddingValue"), tags.number("PixelPaddingRangeLimit", tags.number("PixelPaddingValue"))
        low, high = np.sort(np.array(ends, np.int64).astype(np.uint16).astype(stored.dtype))
        padding_hu = float(high) * slope + intercept
        # Padding that reads as air or less needs no change, and a tag that claims a tissue value is mistaken.
        if padding_hu > 3071:
            out[(stored >= low) & (stored <= high) if padding_hu <= 32767 else out == 32767] = AIR_HU


def _fits_int16(frame: Frame) -> bool:
    intercept = frame.tags.number("RescaleIntercept")
    narrow = frame.tags["Modality"] == "CT" or frame.tags.number("BitsStored", 16) <= 14
    plain = frame.tags.number("RescaleSlope", 1.0) == 1 and intercept.is_integer() and -32768 <= intercept <= 16384
    return plain and narrow and frame.tags.number("BitsAllocated") <= 16


def read_pixels(frames: Sequence[Frame]) -> np.ndarray:
    """One plane for each frame: int16 where that is exact, and otherwise float32."""
    out = np.empty((len(frames), *frames[0].shape), np.int16 if all(map(_fits_int16, frames)) else np.float32)

    def decode(span: slice) -> None:
        for source, group in groupby(range(span.start, span.stop), lambda i: frames[i].source):
            places = list(group)
            try:
                for i, stored in zip(places, _stored_values([frames[i] for i in places]), strict=True):
                    _rescale(frames[i], stored, out[i])
            except MemoryError:
                raise
            except Exception as error:  # Each decoder has errors of its own.
                what = f"the file {source.name}"
                said = str(error).rpartition(f"{codecs.NAME}: ")[2]  # pydicom puts a preamble before a plugin's words.
                raise refusal_unless_damage(what, error) or damaged_by(what, said) from None

    with quietly():
        HOST.map(decode, spans(len(frames), -(-len(frames) // HOST.threads)))
    return out
