"""The encodings of pixel data that can be read, and their decoders.

They come from imagecodecs, which releases the interpreter lock and so decodes on every core. Those that pydicom knows
are its plugin, since it mends the sign of a stream that disagrees with its header.
"""

import zlib
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder

from gpucad.io.dicom import zeroed

NAME = "gpucad"
PLUGGED_IN = {
    **dict.fromkeys((uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(
        (uid.JPEG2000, uid.JPEG2000Lossless, uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL), "jpeg2k_decode"
    ),
}
JPEG_XL_LOSSLESS, JPEG_XL_FROM_JPEG, JPEG_XL = (f"1.2.840.10008.1.2.4.{number}" for number in (110, 111, 112))
ENCAPSULATED_PLAIN, DEFLATED_FRAMES = "1.2.840.10008.1.2.1.98", "1.2.840.10008.1.2.8.1"
UNKNOWN_TO_PYDICOM = {JPEG_XL_LOSSLESS, JPEG_XL_FROM_JPEG, JPEG_XL, ENCAPSULATED_PLAIN, DEFLATED_FRAMES}
UNSTATED = ""
READABLE = {
    UNSTATED, *uid.UncompressedTransferSyntaxes, uid.RLELossless, uid.JPEGBaseline8Bit, *PLUGGED_IN, *UNKNOWN_TO_PYDICOM
}  # fmt: skip
ALWAYS_LOSSY = {uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, JPEG_XL_FROM_JPEG}
USUALLY_LOSSY = {uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K, JPEG_XL}


def is_available(syntax: str) -> bool:
    """pydicom asks this of a plugin."""
    return syntax in PLUGGED_IN


def _has_zeroed_block(source: bytes, syntax: str, pixels: np.ndarray, decode: zeroed.Decoder) -> bool:
    """The decoders of the other encodings fail on one."""
    if syntax in (uid.JPEG2000, uid.JPEG2000Lossless):
        return zeroed.in_jpeg_2000(source)
    return syntax in uid.JPEGTransferSyntaxes and zeroed.in_jpeg(source, pixels, decode)


def decode_frame(source: bytes, runner: Any) -> bytes:
    import imagecodecs

    decode = getattr(imagecodecs, PLUGGED_IN[runner.transfer_syntax])
    pixels = decode(source)
    if _has_zeroed_block(bytes(source), runner.transfer_syntax, pixels, decode):
        raise ValueError("a block of it is zeroed")
    return pixels.astype(f"<{pixels.dtype.kind}{runner.bits_allocated // 8}", copy=False).tobytes()


def decode_into(plane: np.ndarray, source: bytes, syntax: str) -> None:
    """Decode a frame whose syntax is in `UNKNOWN_TO_PYDICOM`. No more memory is taken than `plane` has."""
    if syntax in (ENCAPSULATED_PLAIN, DEFLATED_FRAMES):
        if syntax == DEFLATED_FRAMES:
            source = zlib.decompressobj(-zlib.MAX_WBITS).decompress(source, plane.nbytes)
        plane[...] = np.frombuffer(source, plane.dtype, plane.size).reshape(plane.shape)
    else:
        import imagecodecs

        # JPEG XL has no signed samples, so it holds their bits.
        imagecodecs.jpegxl_decode(source, out=plane.view(f"u{plane.itemsize}"))


for _syntax in PLUGGED_IN:
    get_decoder(_syntax).add_plugin(NAME, (__name__, "decode_frame"))
