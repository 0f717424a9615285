"""Small scans as bytes, and the archives that hold them."""

import io
import re
import tarfile
import zipfile

import numpy as np
from dicom_writer import slices

from gpucad.scan import Scan, axial_affine

SCAN = Scan(np.random.default_rng(0).integers(-1000, 1000, (5, 8, 8), np.int16), axial_affine((3, 0.5, 0.5)))


def dicom_files(folder, **tags):
    """One series, by file name."""
    files = {}
    for number, dataset in enumerate(slices(SCAN, **tags)):
        dataset.save_as(content := io.BytesIO(), enforce_file_format=True)
        files[f"{folder}/IM{number}"] = content.getvalue()
    return files


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def zip_bytes(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(out := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


def tar_bytes(files):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def set_zip_field(archive, field, value):
    """Change each entry of a zip's index, to stand for zips that Python cannot write."""
    changed, offset = bytearray(archive), {"flags": 8, "method": 10, "disk": 34}[field]
    for entry in re.finditer(b"PK\x01\x02", archive):
        changed[entry.start() + offset] = value
    return bytes(changed)
