"""A calcium result as DICOM files."""

import io

from pydicom import Dataset
from pydicom.charset import python_encoding
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR

from gpucad.calcium.result import CalciumResult
from gpucad.errors import RefusedError, naming
from gpucad.io.dicom.headers import quietly
from gpucad.io.dicom.sources import source_header, source_images
from gpucad.report.calcium_seg import segmentation_of
from gpucad.report.calcium_sr import report_of
from gpucad.text import printable

UTF_8 = "ISO_IR 192"
PLAIN_SETS = {name for name in python_encoding if name.startswith(("ISO_IR 1", "GB"))} - {"ISO_IR 13"}
"""The character sets without escapes. Python's codec for the Japanese one holds more than DICOM's set does."""


def _file(dataset: Dataset, source_set: str) -> bytes:
    """An archive knows its own images' character set, and an old one may not know UTF-8, which holds any name."""
    text = "".join(str(element.value) for element in dataset.iterall() if element.VR in CUSTOMIZABLE_CHARSET_VR)
    if not text.isascii():
        codec = python_encoding[source_set] if source_set in PLAIN_SETS else "ascii"
        fits = text.encode(codec, "replace").decode(codec) == text
        dataset.SpecificCharacterSet = source_set if fits else UTF_8
    dataset.save_as(out := io.BytesIO())
    return out.getvalue()


def dicom_objects(result: CalciumResult) -> dict[str, bytes]:
    """seg.dcm and sr.dcm. They carry the patient's and the study's identity from the source images.

    Whatever keeps them from being made is raised as a `RefusedError`, so that the caller can keep the score.
    """
    info = result.scan.info
    with naming(info.source), quietly():
        if not info.frames:
            raise RefusedError("DICOM output refers to source images, and this is not DICOM. Drop it from --outputs.")
        try:
            header, images = source_header(info.frames[0]), source_images(info.frames)
            source_set = str(header.get("SpecificCharacterSet"))
            header.pop("SpecificCharacterSet", None)  # highdicom rejects some that scanners write.
            segmentation = segmentation_of(result, header, images)
            report = report_of(result, segmentation, images)
            return {"seg.dcm": _file(segmentation, source_set), "sr.dcm": _file(report, source_set)}
        except RefusedError:
            raise
        except Exception as error:  # Two libraries meet values that came from anywhere, and can raise anything.
            cause = printable(f"{type(error).__name__}: {error}".splitlines()[0])
            raise RefusedError(f"no DICOM SEG and SR can be made of it ({cause}). Drop dicom from --outputs.") from None
