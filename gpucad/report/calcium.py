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
    """Write a result's files, in place of any that an earlier result left in the folder.

    Args:
        result: From `score_calcium`.
        folder: It is made if need be.
        outputs: Any of "json", "mask", "report" and "dicom".
        scan_id: The scan's name in the report, and in marks that are saved from it.

    Returns:
        The result, with its writing time.

    Raises:
        RefusedError: If an input or a file of yours is in the way, and then nothing is written. Also if "dicom" cannot
            be made from this scan, and then the other outputs and result.json are written first.
    """

    def dicom(result: CalciumResult) -> Files:
        from gpucad.report.calcium_dicom import dicom_objects

        return dicom_objects(result)

    def mask(result: CalciumResult) -> Files:
        return {"labels.nii.gz": nifti_bytes(result.labels(), result.scan.affine)}

    def report(result: CalciumResult) -> Files:
        from gpucad.report.calcium_page import calcium_page

        return {"report.html": calcium_page(result, scan_id)}

    return write_result(result, folder, outputs, {"dicom": dicom, "mask": mask, "report": report})
