"""The files of a vessel result."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from gpucad.io.meshes import stl_bytes
from gpucad.io.volumes import nifti_bytes
from gpucad.io.vtp import polylines_text
from gpucad.report.results import Files, write_result
from gpucad.vessels.result import VesselResult

ALL = ("json", "sections", "mask", "surface", "centrelines", "report")


def write_vessels(
    result: VesselResult, folder: str | Path, outputs: Collection[str] = ALL, scan_id: str | None = None
) -> VesselResult:
    """Write any of `json`, `sections`, `mask`, `surface`, `centrelines` and `report`."""
    tree = result.detail.tree

    def sections() -> Files:
        columns = result.sections()
        row = ",".join("%d" if values.dtype.kind == "i" else "%.4f" for values in columns.values()) + "\n"
        body = "".join(row % tuple(values) for values in np.column_stack(list(columns.values())).tolist())
        return {"sections.csv": ",".join(columns) + "\n" + body.replace("nan", "")}

    def mask() -> Files:
        return {"mask.nii.gz": nifti_bytes(result.mask(), result.scan.affine)}

    def surface() -> Files:
        from gpucad.vessels.lumen.surface import wall_of

        return {"surface.stl": stl_bytes(wall_of(tree))}

    def centrelines() -> Files:
        along = {
            "Radius": tree.sections.diameter / 2,
            "MaximumInscribedSphereRadius": tree.lines.radius,
            "Reliable": tree.sections.reliable,
            "Branch": tree.lines.branch,
            "StenosisProbability": result.detail.probability,
        }
        return {"centrelines.vtp": polylines_text(tree.lines.points, tree.lines.starts[1:], along)}

    def report() -> Files:
        from gpucad.report.vessel_page import vessel_page

        return {"report.html": vessel_page(result, scan_id)}

    return write_result(
        result, folder, outputs, {make.__name__: make for make in (sections, mask, surface, centrelines, report)}
    )
