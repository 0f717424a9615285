"""The files of a vessel result."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from gpucad.io.meshes import Mesh, stl_bytes
from gpucad.io.volumes import nifti_bytes
from gpucad.io.vtp import polylines_text
from gpucad.report.results import Files, write_result
from gpucad.vessels.result import VesselResult

ALL = ("json", "sections", "mask", "surface", "centrelines", "report")


def write_vessels(
    result: VesselResult, folder: str | Path, outputs: Collection[str] = ALL, scan_id: str | None = None
) -> VesselResult:
    """Write a result's files, in place of any that an earlier result left in the folder.

    Args:
        result: From `analyze_vessels`.
        folder: It is made if need be.
        outputs: Any of "json", "sections", "mask", "surface", "centrelines" and "report".
        scan_id: The scan's name in the report.

    Returns:
        The result, with its writing time.

    Raises:
        RefusedError: If an input or a file of yours is in the way. Nothing is then written.
    """
    tree = result.detail.tree

    def sections(result: VesselResult) -> Files:
        columns = result.sections()
        row = ",".join("%d" if values.dtype.kind == "i" else "%.4f" for values in columns.values()) + "\n"
        body = "".join(row % tuple(values) for values in np.column_stack(list(columns.values())).tolist())
        return {"sections.csv": ",".join(columns) + "\n" + body.replace("nan", "")}

    def mask(result: VesselResult) -> Files:
        return {"mask.nii.gz": nifti_bytes(result.mask(), result.scan.affine)}

    def surface(result: VesselResult) -> Files:
        from gpucad.vessels.lumen.surface import wall_of

        files, sacs = {"surface.stl": stl_bytes(wall_of(tree))}, [f.outline for f in result.findings if f.outline]
        if sacs:
            first = np.cumsum([0, *(len(sac.vertices) for sac in sacs)])
            faces = np.vstack([sac.faces + offset for sac, offset in zip(sacs, first, strict=False)])
            files["sacs.stl"] = stl_bytes(Mesh(np.vstack([sac.vertices for sac in sacs]), faces))
        return files

    def centrelines(result: VesselResult) -> Files:
        along = {
            "Radius": tree.sections.diameter / 2,
            "MaximumInscribedSphereRadius": tree.lines.radius,
            "Reliable": tree.sections.reliable,
            "Branch": tree.lines.branch,
            "StenosisProbability": result.detail.probability,
        }
        return {"centrelines.vtp": polylines_text(tree.lines.points, tree.lines.starts[1:], along)}

    def report(result: VesselResult) -> Files:
        from gpucad.report.vessel_page import vessel_page

        return {"report.html": vessel_page(result, scan_id)}

    return write_result(
        result, folder, outputs, {make.__name__: make for make in (sections, mask, surface, centrelines, report)}
    )
