"""Writing a calcium result's files."""

import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from gpucad.calcium.result import CalciumResult
from gpucad.io.volumes import nifti_bytes
from gpucad.io.output import RESULT, json_text, write_folder


def write_calcium(
    result: CalciumResult, folder: str | Path, outputs: Collection[str] = ("json", "mask", "report"), scan_id: str | None = None
) -> CalciumResult:
    """Write any of `json`, `mask`, `report` and `dicom`. Returns the result with its writing time filled in."""
    started = time.perf_counter()
    files: dict[str, bytes | str] = {}
    if "dicom" in outputs:
        from gpucad.report.calcium_dicom import dicom_objects

        files |= dicom_objects(result)
    if "mask" in outputs:
        files["labels.nii.gz"] = nifti_bytes(result.labels(), result.detail.scan.affine)
    if "report" in outputs:
        from gpucad.report.calcium_page import calcium_page

        files["report.html"] = calcium_page(result, scan_id)
    result = replace(result, seconds=replace(result.seconds, write=time.perf_counter() - started))
    if "json" in outputs:
        files[RESULT] = json_text(result.to_json())
    write_folder(Path(folder), files)
    return result
