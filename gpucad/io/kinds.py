"""What a file is: a scan, one in a form that is not read, or something else."""

import os
import re

from gpucad.errors import RefusedError
from gpucad.io import archives, meshes, volumes
from gpucad.io.files import Source
from gpucad.io.unpacking import BZIP2, GZIP, XZ, is_compressed, refusing, unpacked_name

SYSTEM_FILES, SURFACES, OTHER_FILES = "system files", "surfaces", "other files"
EMPTY_FILES = "empty files"
"""Of no known kind, and holding nothing or zeros, as a copy that failed leaves them."""
PART_OF_A_ROW = ""
"""The kind of a file that the refusal of another covers."""
_SUFFIXES_BY_KIND = {
    "text and tables": ".txt .md .rst .log .csv .tsv .xls .xlsx .ods .json .xml .yaml .yml .toml .ini .cfg .inf .sql "
    ".bval .bvec .fcsv .md5 .sha1 .sha256",
    "documents": ".pdf .doc .docx .odt .rtf .ppt .pptx .htm .html .css .chm",
    "pictures and videos": ".png .jpg .jpeg .gif .bmp .tif .tiff .svg .ico .webp .avi .mp4 .mov .mpg .wmv",
    "arrays and databases": ".npy .npz .mat .h5 .hdf5 .pkl .pt .pth .parquet .sqlite",
    "programs": ".exe .dll .jar .so .dylib .py .pyc .ipynb .js .sh .bat .m .r",
    SYSTEM_FILES: ".db .lnk .lock",
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES_BY_KIND.items() for suffix in suffixes.split()}
_UNREAD_VOLUMES = {
    **dict.fromkeys((".mgz", ".mgh"), "FreeSurfer"),
    **dict.fromkeys((".mnc", ".mnc2"), "MINC"),
    **dict.fromkeys((".par", ".rec"), "Philips PAR/REC"),
    **dict.fromkeys((".head", ".brik"), "AFNI"),
    **dict.fromkeys((".aim", ".isq"), "Scanco"),
    **dict.fromkeys((".mif", ".mih"), "MRtrix"),
    ".gipl": "GIPL",
    ".vti": "VTK image",
    ".am": "Amira",
    ".mrc": "MRC",
    ".vff": "VFF",
    ".mrb": "3D Slicer scene",
}
_HEADER_OF_DATA = {".rec": ".par", ".brik": ".head"}
_UNREAD_SURFACES = (".off", ".glb", ".gltf", ".3mf", ".wrl", ".x3d", ".fbx", ".vtu", ".gii", ".step", ".stp")
_UNREAD_ARCHIVES = {
    ".7z": "a 7-Zip archive",
    ".rar": "a RAR archive",
    ".zipx": "a WinZip archive",
    ".cab": "a cabinet archive",
    ".lz4": "compressed with LZ4",
    **dict.fromkeys((".zst", ".tzst"), "compressed with Zstandard"),
    **dict.fromkeys((".iso", ".dmg", ".nrg"), "a disc image"),
}
_SPLIT_PART = re.compile(r"\.(?:(?:zip|7z|rar|tar|tgz|gz)\.(\d{3}|a[a-z])|z(\d\d))$")
_FIRST_PARTS = ("001", "aa", "01")
_PACKED_SCAN = re.compile(r"\.(nii|nrrd|mha|dcm|tar|tgz|7z|rar)\b")
_DETACHED_HEADERS = (".hdr", ".mhd", ".nhdr")


def _suffix(name: str) -> str:
    """In lower case, and under any compression."""
    return os.path.splitext(unpacked_name(name))[1].lower()


def is_volume(name: str) -> bool:
    return _suffix(name) in volumes.SUFFIXES


def is_surface(name: str) -> bool:
    return _suffix(name) in meshes.SUFFIXES


def is_scan(name: str, purpose: str) -> bool:
    """Whether a file is read on its own, compressed or not. DICOM files are not: they are known by their headers."""
    return is_volume(name) or (purpose == "vessels" and is_surface(name))


def is_detached_header(name: str) -> bool:
    return _suffix(name) in _DETACHED_HEADERS


def _starts_as_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM" or head[:2] in (b"\x08\x00", b"\x02\x00")


def could_be_dicom(source: Source) -> bool:
    """DICOM goes by any name, so only what would be costly to open is ruled out."""
    name = source.member or source.path
    suffix = _suffix(name)
    if suffix in volumes.SUFFIXES or suffix in _UNREAD_ARCHIVES:
        return False
    if not is_compressed(name) or suffix == ".dcm":
        return True
    try:
        with refusing(source.name):
            return _starts_as_dicom(source.head())
    except RefusedError:
        return suffix not in _KINDS  # Reading it will say what is wrong.


def _has_partner(source: Source, suffix: str) -> bool:
    stem = os.path.splitext(unpacked_name(os.path.basename(source.name)))[0]
    return any(source.beside(stem + case).is_file() for case in (suffix, suffix.upper()))


def _by_name(source: Source, purpose: str) -> str | RefusedError | None:
    name, suffix = os.path.basename(source.name).lower(), _suffix(source.name)
    if suffix in _KINDS:
        return _KINDS[suffix]
    if part := _SPLIT_PART.search(name):
        is_first = (part[1] or part[2]) in _FIRST_PARTS and not (part[2] and _has_partner(source, ".zip"))
        return archives.split_refusal("it") if is_first else "later parts of split archives"
    if suffix in _UNREAD_ARCHIVES:
        return _KINDS.get(_suffix(name.removesuffix(suffix))) or RefusedError(
            f"it is {_UNREAD_ARCHIVES[suffix]}, which gpucad does not open. Unpack it, or pack it as a zip."
        )
    if suffix in _UNREAD_SURFACES:
        return (
            SURFACES
            if purpose != "vessels"
            else RefusedError(
                f"it is a surface in {suffix} format, which gpucad does not read. Export it as STL, PLY or VTP."
            )
        )
    return None


def _unread_volume(kind: str) -> RefusedError:
    return RefusedError(f"it is in {kind} format, which gpucad does not read. Convert it to NIfTI or NRRD.")


def _misnamed(source: Source, head: bytes) -> RefusedError | None:
    """A second download, `scan.nii (1).gz`, or an unfinished one, `scans.zip.part`, hides its kind."""
    name = os.path.basename(source.name).lower()
    packed = os.path.splitext(name)[1] if is_compressed(name) else ""
    # Many programs' files are zips within, so a zip with a suffix of its own is taken for one of those.
    may_be_archive = ".zip" in name or not re.search("[a-z]", _suffix(name))
    if head[344:348] == b"n+1\0" or head[4:8] == b"n+2\0":
        kind, advice = "a NIfTI volume", f"Rename it to end in .nii{packed}"
    elif head.startswith(b"NRRD000"):
        kind, advice = "a NRRD volume", f"Rename it to end in .nrrd{packed}"
    elif archives.is_tar(head):
        kind, advice = "a tar archive", f"Rename it to end in .tar{packed}"
    elif head.startswith(archives.ZIP) and may_be_archive:
        kind, advice = "a zip archive", "Unpack it" if packed else "Rename it to end in .zip"
    elif head.startswith((GZIP, BZIP2, XZ, *archives.OTHER_ARCHIVES)) and (may_be_archive or _PACKED_SCAN.search(name)):
        kind, advice = "a compressed file", "Unpack it"
    else:
        return None
    return RefusedError(f"it is {kind}, but its name does not say so. {advice}, once it is copied whole.")


def _by_content(source: Source, head: bytes) -> str | RefusedError:
    suffix = _suffix(source.name)
    if os.path.basename(source.name).startswith("."):
        return SYSTEM_FILES
    if not head:
        return EMPTY_FILES
    if head[128:132] == b"DICM":
        return "DICOM files with no image"
    if suffix in _UNREAD_VOLUMES:
        has_header = suffix in _HEADER_OF_DATA and _has_partner(source, _HEADER_OF_DATA[suffix])
        return PART_OF_A_ROW if has_header else _unread_volume(_UNREAD_VOLUMES[suffix])
    if head.startswith(b"# vtk") and b"STRUCTURED_POINTS" in head:
        return _unread_volume("VTK image")
    if is_surface(source.name):
        return SURFACES
    if suffix == ".img":
        return RefusedError("it is neither DICOM nor the .img of a .hdr beside it. Put its .hdr there, or convert it.")
    if suffix in (".raw", ".zraw"):
        return RefusedError("it holds bare voxels, and no header beside it names it. Give its .mhd or .nhdr.")
    return _misnamed(source, head) or (OTHER_FILES if any(head) else EMPTY_FILES)


def kind_of_other(source: Source, purpose: str) -> str | RefusedError:
    """The kind of a file that is neither `is_scan` nor a DICOM image, or a refusal if it may be a scan."""
    if (kind := _by_name(source, purpose)) is not None:
        return kind
    try:
        with refusing("it"):
            return _by_content(source, source.head())
    except RefusedError as refusal:
        return refusal
