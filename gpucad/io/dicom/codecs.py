"""A pydicom decoding plugin on imagecodecs, which releases the interpreter lock and so decodes on every core."""

from typing import Any

from pydicom import uid
from pydicom.pixels import get_decoder

NAME = "gpucad"
CODECS = {
    **dict.fromkeys((uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(
        (uid.JPEG2000, uid.JPEG2000Lossless, uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL), "jpeg2k_decode"
    ),
}


def is_available(syntax: str) -> bool:
    return syntax in CODECS


def decode_frame(source: bytes, runner: Any) -> bytes:
    import imagecodecs

    pixels = getattr(imagecodecs, CODECS[runner.transfer_syntax])(source)
    return pixels.astype(f"<{pixels.dtype.kind}{runner.bits_allocated // 8}", copy=False).tobytes()


for _syntax in CODECS:
    get_decoder(_syntax).add_plugin(NAME, (__name__, "decode_frame"))
