"""Seeing a zeroed block in JPEG and JPEG 2000 frames, which have no checksum and whose decoders read on through one."""

from collections.abc import Callable

import numpy as np

ZEROED_BLOCK = bytes(2048)
"""A CD's sector, and half a disk's block. JPEG 2000's coder writes no such run."""
END_OF_IMAGE = b"\xff\xd9"
PROBE = b"\x55" * 64
"""Longer than what an encoder leaves unused at a stream's end, and far shorter than what a zeroed block displaces."""

Decoder = Callable[[bytes], np.ndarray]


def _coded_part(stream: bytes) -> bytes:
    """Without the end marker and any padding after it."""
    return stream.rpartition(END_OF_IMAGE)[0] or stream


def in_jpeg_2000(stream: bytes) -> bool:
    return ZEROED_BLOCK in _coded_part(stream)


def _decodes_to(pixels: np.ndarray, coded: bytes, decode: Decoder) -> bool | None:
    """None if the decoder rejects it, which says nothing of where the image ends."""
    try:
        return np.array_equal(decode(coded + END_OF_IMAGE), pixels)
    except Exception:  # Each decoder has errors of its own.
        return None


def in_jpeg(stream: bytes, pixels: np.ndarray, decode: Decoder) -> bool:
    """A blank region can be coded as zeros too. But then the image ends just where its stream does."""
    coded = _coded_part(stream)
    if ZEROED_BLOCK not in coded:
        return False
    has_bytes_over = _decodes_to(pixels, coded[: -len(PROBE)] + PROBE, decode) is True
    return has_bytes_over or _decodes_to(pixels, coded + PROBE, decode) is False
