"""NIfTI, NRRD and MetaImage files."""

import io
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from isal import igzip, igzip_lib

from gpucad.errors import RefusedError
from gpucad.scan import RAS_TO_LPS, Scan, ScanInfo, check_size

NIFTI = (".nii", ".nii.gz")
SUFFIXES = (*NIFTI, ".nrrd", ".nhdr", ".mha", ".mhd")
DAMAGED = "the file is cut off or damaged ({}). Copy or export it again."
MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
READ_BYTES = 1 << 20


def is_volume_file(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and not path.is_dir()


def stem_of(path: Path) -> str:
    """The name of a scan without its format's suffix.

    >>> stem_of(Path("a/case.1.nii.gz"))
    'case.1'
    """
    name = Path(os.path.abspath(path)).name
    return next((name[: -len(end)] for end in (*SUFFIXES, ".zip") if name.lower().endswith(end)), name)


def read_volume(path: Path, purpose: str) -> Scan:
    voxels, affine_xyz = (_read_nifti if path.name.lower().endswith(NIFTI) else _read_itk)(path)
    return Scan(voxels, affine_xyz[:, [2, 1, 0, 3]], ScanInfo(source=str(path)))


def _spatial(shape_xyz: tuple[int, ...]) -> tuple[int, ...]:
    shape = shape_xyz[:3] if all(side == 1 for side in shape_xyz[3:]) else shape_xyz
    check_size(shape)
    return shape[::-1]


def _read_nifti(path: Path) -> tuple[np.ndarray, np.ndarray]:
    from nibabel import Nifti1Header, Nifti2Header
    from nibabel.spatialimages import HeaderDataError
    from nibabel.wrapstruct import WrapStructError

    try:
        with (igzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            head = file.read(Nifti2Header.sizeof_hdr)
            kind = next((kind for kind in (Nifti1Header, Nifti2Header) if kind.may_contain_header(head)), None)
            if kind is None:
                raise RefusedError(DAMAGED.format("it has no NIfTI header"))
            header = kind(head[: kind.sizeof_hdr])
            voxels = np.empty(_spatial(header.get_data_shape()), header.get_data_dtype())
            file.seek(max(header.get_data_offset(), kind.single_vox_offset))
            _fill(file, voxels)
            file.read(1)  # Reaching the end makes gzip check its CRC.
        slope, intercept = header.get_slope_inter()
        if not (header["sform_code"] or header["qform_code"]):
            raise RefusedError("its header gives no orientation (sform and qform are both unset). Convert it again.")
        affine = RAS_TO_LPS @ header.get_best_affine()
        affine[:3] *= MM_PER_UNIT.get(header.get_xyzt_units()[0], 1.0)
    except (OSError, EOFError, KeyError, igzip_lib.IsalError, HeaderDataError, WrapStructError) as error:  # type: ignore[misc]
        raise RefusedError(DAMAGED.format(error)) from None
    voxels = voxels.astype(voxels.dtype.newbyteorder("="), copy=False)
    if slope is not None and (slope, intercept) != (1, 0):
        voxels = voxels * np.float32(slope)
        voxels += np.float32(intercept)
    return voxels, affine


def _fill(file: IO[bytes] | io.BufferedIOBase, array: np.ndarray) -> None:
    buffer = array.reshape(-1).view(np.uint8).data
    while buffer:
        count = file.readinto(buffer[:READ_BYTES])  # type: ignore[union-attr]
        if not count:
            raise EOFError(f"{len(buffer):,} bytes are missing")
        buffer = buffer[count:]


@contextmanager
def _native_messages_hidden() -> Iterator[None]:
    """MetaIO prints its own complaints, and a refusal must be one message."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as sink:
        saved = os.dup(2)
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def _read_itk(path: Path) -> tuple[np.ndarray, np.ndarray]:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO("NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO")
    try:
        with _native_messages_hidden():
            reader.ReadImageInformation()
            shape = _spatial((*reader.GetSize(), reader.GetNumberOfComponents()))
            image = reader.Execute()
    except RuntimeError:
        raise RefusedError(DAMAGED.format("its header or its data cannot be read")) from None
    affine = np.eye(4)
    dimensions = image.GetDimension()
    affine[:3, :3] = np.reshape(image.GetDirection(), (dimensions, dimensions))[:3, :3] * image.GetSpacing()[:3]
    affine[:3, 3] = image.GetOrigin()[:3]
    return sitk.GetArrayFromImage(image).reshape(shape), affine


def nifti_bytes(voxels: np.ndarray, affine: np.ndarray) -> bytes:
    """A .nii.gz file of a volume indexed [k, j, i], as the readers here index theirs."""
    from nibabel import Nifti1Header

    header = Nifti1Header()
    header.set_data_shape(voxels.shape[::-1])
    header.set_data_dtype(voxels.dtype)
    header.set_xyzt_units("mm")
    ras = RAS_TO_LPS @ affine[:, [2, 1, 0, 3]]
    header.set_sform(ras, code="scanner")
    header.set_qform(ras, code="scanner")
    out = io.BytesIO()
    with igzip.IGzipFile(fileobj=out, mode="wb", compresslevel=1, mtime=0) as file:
        header.write_to(file)
        for plane in voxels:
            file.write(plane.tobytes())
    return out.getvalue()
