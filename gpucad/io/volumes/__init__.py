"""Volume files: NIfTI, Analyze, NRRD and MetaImage."""

import os
from pathlib import Path
from types import ModuleType

import numpy as np

from gpucad.errors import RefusedError
from gpucad.flag import Flag
from gpucad.io import archives
from gpucad.io.volumes import metaimage, nifti, nrrd
from gpucad.io.volumes.nifti import header_of, nifti_bytes
from gpucad.scan import Scan, ScanInfo

__all__ = ["SUFFIXES", "data_files", "header_of", "is_volume_file", "nifti_bytes", "read_volume", "stem_of"]
SUFFIXES = (*nifti.SUFFIXES, *nrrd.SUFFIXES, *metaimage.SUFFIXES)
"""Of the one file of a volume that holds its header. An .img is not among them, so that a pair counts once."""


def _format_of(header: Path) -> ModuleType | None:
    return next((module for module in (nifti, nrrd, metaimage) if header.name.lower().endswith(module.SUFFIXES)), None)


def is_volume_file(path: Path) -> bool:
    """Whether `read_volume` takes this path. It takes either file of a .hdr/.img pair."""
    return _format_of(header_of(path)) is not None and not os.path.isdir(path)


def stem_of(path: Path) -> str:
    """The name of a scan without its format's suffix.

    >>> stem_of(Path("a/case.1.nii.gz"))
    'case.1'
    """
    name = Path(os.path.abspath(path)).name
    return next(
        (name[: -len(end)] for end in (*SUFFIXES, *nifti.IMAGES, *archives.SUFFIXES) if name.lower().endswith(end)),
        name,
    )


def data_files(header: Path) -> list[Path]:
    """The other files that a header names as holding its voxels, whether they exist or not.

    There are none for a file that holds its own voxels, is no volume, or cannot be read.
    """
    reader = _format_of(header)
    try:
        return [path for path in reader.data_files(header) if path != header] if reader else []
    except RefusedError:
        return []


def read_volume(path: Path, purpose: str) -> Scan:
    """Read a file that `is_volume_file`. Only the `purpose` "vessels" takes one that does not say which way it lies."""
    header = header_of(path)
    with np.errstate(all="ignore"):  # A damaged header holds wild numbers, and its refusal must be one message.
        voxels, placement = (_format_of(header) or nifti).read(header)
    flags = []
    if cause := placement.no_orientation:
        if purpose != "vessels":
            raise RefusedError(
                f"its header gives no orientation ({cause}). Convert it again from its source, to NIfTI or NRRD."
            )
        message = f"The file gives no orientation ({cause}), so positions are along its own axes, not the patient's."
        flags.append(Flag("no_orientation", message))
    if np.array_equal(np.abs(placement.affine_xyz), np.eye(4)):
        message = (
            "The voxels are exactly 1 mm from position 0, as in an array saved with no geometry. Check their size."
        )
        flags.append(Flag("default_geometry", message, review=True))
    info = ScanInfo(source=str(path), flags=tuple(flags), unit_mm=float(placement.unit_mm))
    return Scan(voxels, placement.affine_xyz[:, [2, 1, 0, 3]], info)
