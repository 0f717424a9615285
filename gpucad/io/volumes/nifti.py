"""NIfTI-1 and NIfTI-2, in one file or as a .hdr/.img pair, and Analyze 7.5. Any of the files may be gzipped."""

import io
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip

from gpucad.errors import RefusedError
from gpucad.io.unpacking import GZIP
from gpucad.io.volumes.placement import MM_PER_UNIT, Placement, affine_of, is_solid, no_voxel_size, unit_name
from gpucad.io.volumes.storage import Encoding, Storage, damaged, decoded, opened, rescaled, volume_shape
from gpucad.scan import RAS_TO_LPS, spacing_of

HEADERS, IMAGES = (".hdr", ".hdr.gz"), (".img", ".img.gz")
SUFFIXES = (".nii", ".nii.gz", *HEADERS)
MM_BY_UNIT_CODE = {1: 1000.0, 2: 1.0, 3: 0.001}
SPACE_UNIT_BITS = 0b111
TEMPLATE = 3
"""The code of a qform or sform says what it maps to: 1 the scanner, 2 another scan, and from this up some atlas."""
SAME_SIZE = 0.01
"""The share by which two statements of a voxel's size may differ through rounding."""
SAME_MM = 1e-3
"""A qform is stored in single precision."""
MAX_PAIR_HEADER_BYTES = 1 << 20
"""A .hdr is read to its end, where gzip keeps its checksum, unless its extensions are larger than this."""


def _partner(path: Path, own: tuple[str, str], other: tuple[str, str]) -> Path:
    """The other file of a pair: the likeliest name that exists, or else the likeliest."""
    end = next(end for end in own if path.name.lower().endswith(end))
    stem, is_upper = path.name[: -len(end)], path.name[-len(end) + 1].isupper()
    ends = other[::-1] if end == own[1] else other
    cases = (str.upper, str.lower) if is_upper else (str.lower, str.upper)
    names = [stem + case(end[:4]) + packed(end[4:]) for end in ends for case in cases for packed in cases]
    return path.with_name(next((name for name in names if os.path.lexists(path.with_name(name))), names[0]))


def header_of(path: Path) -> Path:
    """The .hdr that belongs to an .img, if there is one. Otherwise the path itself: DICOM files are named .img too."""
    if path.name.lower().endswith(IMAGES) and os.path.lexists(header := _partner(path, IMAGES, HEADERS)):
        return header
    return path


def data_files(path: Path) -> list[Path]:
    return [_partner(path, HEADERS, IMAGES) if path.name.lower().endswith(HEADERS) else path]


def _header(path: Path) -> tuple[Any, np.ndarray, Encoding]:
    """nibabel's header, the voxel size as the file states it, and how the file is encoded."""
    from nibabel import Nifti1Header, Nifti2Header, Spm2AnalyzeHeader
    from nibabel.spatialimages import HeaderDataError

    with opened(path) as file:
        # Browsers unpack a download and keep its name, so the name does not say whether it is gzipped.
        encoding: Encoding = "deflate" if file.read(len(GZIP)) == GZIP else "raw"
        file.seek(0)
        content = decoded(file, encoding)
        is_pair = path.name.lower().endswith(HEADERS)
        head = content.read(MAX_PAIR_HEADER_BYTES if is_pair else Nifti2Header.sizeof_hdr)
    kinds: list[Any] = [Nifti1Header, Nifti2Header, *[Spm2AnalyzeHeader] * is_pair]
    kind = next((kind for kind in kinds if kind.may_contain_header(head)), None)
    if kind is None and is_pair and len(head) > 0 and b"\0" not in head:
        raise RefusedError("it is a text header, such as Interfile or ENVI, not NIfTI or Analyze. Convert it to NIfTI.")
    if kind is None:
        raise damaged("it has no NIfTI header")
    header = kind(head[: kind.sizeof_hdr], check=False)
    pixdim = np.abs(header["pixdim"][1:4], dtype=np.float64)  # nibabel's repairs turn a size of 0 into 1.
    try:
        header.check_fix(logger=logging.Logger("unheard", logging.CRITICAL + 1))
    except (HeaderDataError, ValueError, OverflowError) as error:
        raise damaged(error) from None
    return header, pixdim, encoding


def _qform(header: Any, pixdim: np.ndarray) -> np.ndarray | None:
    if not header["qform_code"] or not is_solid(np.diag(pixdim)):
        return None
    try:
        qform = header.get_qform()
    except ValueError:  # The quaternion is no rotation.
        return None
    return qform if np.isfinite(qform).all() else None


def _sform(header: Any) -> np.ndarray | None:
    sform = header.get_sform()
    return sform if header["sform_code"] and np.isfinite(sform).all() and is_solid(sform[:3, :3]) else None


def _is_rounded_from(qform: np.ndarray, sform: np.ndarray, header: Any) -> bool:
    """Whether the qform is only the sform without its shear, which a qform cannot hold and a tilted gantry gives."""
    trial = header.copy()
    trial.set_qform(sform)
    return bool(np.allclose(trial.get_qform(), qform, atol=SAME_MM))


def _has_size(sform: np.ndarray, pixdim: np.ndarray) -> bool:
    """Under a tilt, writers measure the step between slices either along the table or square to the slices."""
    edges = spacing_of(sform)
    height = abs(np.linalg.det(sform[:3, :3])) / edges[:2].prod()
    return any(np.all(np.abs([*edges[:2], step] - pixdim) <= SAME_SIZE * pixdim) for step in (edges[2], height))


def _is_left_blank(header: Any, pixdim: np.ndarray) -> bool:
    """Whether the qform and pixdim are still those of a new header, whatever code a writer gave them."""
    qform = _qform(header, pixdim)
    return qform is not None and np.array_equal(qform, np.eye(4))


def _to_ras(header: Any, pixdim: np.ndarray) -> np.ndarray | None:
    """The transform that is nearest to the scanner's. One to a template stretches the patient to fit it."""
    sform = _sform(header)
    if sform is None:
        return _qform(header, pixdim)
    q_code, s_code = (min(int(header[name]), TEMPLATE) for name in ("qform_code", "sform_code"))
    if s_code < TEMPLATE and _is_left_blank(header, pixdim):
        return sform
    if q_code < s_code and (qform := _qform(header, pixdim)) is not None:
        return sform if _is_rounded_from(qform, sform, header) else qform
    is_disputable = s_code in (q_code, TEMPLATE)
    if is_disputable and not _has_size(sform, pixdim) and is_solid(np.diag(pixdim)):
        by_sform, by_pixdim = (" x ".join(f"{side:.4g}" for side in size) for size in (spacing_of(sform), pixdim))
        raise RefusedError(
            f"its header gives two voxel sizes, {by_sform} by the sform and {by_pixdim} by pixdim, and does not say "
            "which is the scanner's. Correct the header, or convert the scan again from its source."
        )
    return sform


def _placement(header: Any, pixdim: np.ndarray) -> Placement:
    if "sform_code" in header:
        mm = MM_BY_UNIT_CODE.get(int(header["xyzt_units"]) & SPACE_UNIT_BITS)
        if (to_ras := _to_ras(header, pixdim)) is not None:
            affine = RAS_TO_LPS @ to_ras
            affine[:3] *= mm or 1.0
            return Placement(affine, mm or 1.0)
        is_set = header["sform_code"] or header["qform_code"]
        cause = "neither sform nor qform is usable" if is_set else "sform and qform are both unset"
    else:
        mm = MM_PER_UNIT.get(unit_name(header["vox_units"].item().decode("latin-1")))
        cause = "Analyze 7.5 does not tell left from right"
    if mm is None and np.all(pixdim == 1):
        raise no_voxel_size("it has no orientation and no unit, and pixdim is left at 1")
    return Placement(affine_of(np.diag(pixdim * (mm or 1.0)), np.zeros(3), "its pixdim"), mm or 1.0, cause)


def read(path: Path) -> tuple[np.ndarray, Placement]:
    from nibabel.spatialimages import HeaderDataError

    header, pixdim, encoding = _header(path)
    try:
        sizes, offset, scaling = header.get_data_shape(), header.get_data_offset(), header.get_slope_inter()
    except (HeaderDataError, ValueError, OverflowError) as error:
        raise damaged(error) from None
    (image,) = data_files(path)
    if image == path:
        offset = max(offset, header.single_vox_offset)
    else:
        encoding = "deflate" if image.suffix.lower() == ".gz" else "raw"
    # Old Analyze writers leave the count of time points at 0.
    shape = volume_shape((*sizes[:3], *(side or 1 for side in sizes[3:])))
    voxels = Storage(path, [image], encoding, offset=offset).read(shape, header.get_data_dtype())
    return rescaled(voxels, *scaling), _placement(header, pixdim)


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
