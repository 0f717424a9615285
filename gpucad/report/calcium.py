"""The files of a calcium result."""

from collections.abc import Collection
from pathlib import Path

from gpucad.calcium.result import CalciumResult
from gpucad.io.volumes import nifti_bytes
from gpucad.report.results import Files, write_result


def write_calcium(
    result: CalciumResult,
    folder: str | Path,
    outputs: Collection[str] = ("json", "mask", "report"),
    scan_id: str | None = None,
) -> CalciumResult:
    """Write any of `json`, `mask`, `report` and `dicom`."""

    def dicom() -> Files:
        from gpucad.report.calcium_dicom import dicom_objects

        return dicom_objects(result)

    def mask() -> Files:
        return {"labels.nii.gz": nifti_bytes(result.labels(), result.scan.affine)}

    def report() -> Files:
        from gpucad.report.calcium_page import calcium_page

        return {"report.html": calcium_page(result, scan_id)}

    return write_result(result, folder, outputs, {"dicom": dicom, "mask": mask, "report": report})
