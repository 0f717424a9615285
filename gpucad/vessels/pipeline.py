"""Analysing one angiogram, mask or surface, from file to result."""

import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

import gpucad
from gpucad.backends import Backend, get_backend, one_blas_thread
from gpucad.errors import RefusedError
from gpucad.io import PathLike, first_accepted, inputs_of
from gpucad.io.meshes import Mesh
from gpucad.results import Seconds, fallback_flags
from gpucad.scan import Scan, transform
from gpucad.vessels.findings.detect import judge
from gpucad.vessels.findings.features import Evidence
from gpucad.vessels.findings.finding import KINDS
from gpucad.vessels.findings.occlusions import occlusions
from gpucad.vessels.findings.outline import outlined
from gpucad.vessels.flags import NEAR_MISS, flags_of
from gpucad.vessels.lumen.voxelise import MM_PER_UNIT, rasterise
from gpucad.vessels.model import VesselModel, load_model
from gpucad.vessels.result import Detail, VesselResult
from gpucad.vessels.tree import Tree, measure_tree
from gpucad.vessels.units import refuse_centimetres, unit_name


def tree_of(
    source: Scan | Mesh,
    backend: Backend,
    kind: str | None = None,
    units: str | None = None,
    threshold: float | None = None,
    roots: Sequence[Sequence[float]] = (),
) -> tuple[Scan, Tree]:
    """The input as a scan in millimetres on the host, and its measured tree."""
    if kind not in (None, "volume", "mask") or units not in (None, *MM_PER_UNIT):
        raise ValueError(f"kind must be volume or mask, and units mm, cm or m, not {kind!r} and {units!r}")
    if isinstance(source, Mesh):
        scan: Scan = rasterise(source, units)
    else:
        # A unit that the user states replaces the header's, which the reader has applied.
        scale = np.diag([*[MM_PER_UNIT[units] / source.info.unit_mm if units else 1] * 3, 1])
        scan = Scan(backend.to_host(source.voxels), scale @ source.affine, source.info)
    for index in scan.info.missing_slices:
        z = transform(scan.affine, np.array([index, 0, 0]))[2]
        raise RefusedError(
            f"the slice at z = {z:.1f} mm is missing, and could hide or mimic a stenosis. Export the whole series."
        )
    tree = measure_tree(scan, backend, kind, threshold, roots)
    if isinstance(source, Mesh) and units is None and source.mm_per_unit is None:
        refuse_centimetres(tree)
    return scan, tree


def _analyze(
    source: Scan | Mesh, model: VesselModel, options: dict[str, Any], started: float, backend: Backend
) -> VesselResult:
    read = time.perf_counter()
    # 1 to 3. Lumen, centrelines and sections
    scan, tree = tree_of(source, backend, **options)

    # 4. Findings
    evidence = Evidence.of(tree, model)
    judged = judge(evidence, model, backend, NEAR_MISS)
    findings = [*outlined(judged.findings, evidence.sacs, tree), *occlusions(tree)]
    findings.sort(key=lambda f: (KINDS.index(f.kind), -f.figures.get("percent_stenosis", 0), -f.probability))
    doubts = flags_of(tree, evidence, findings, judged.near_misses)
    flags = [*scan.info.flags, *doubts, *fallback_flags(backend.fallback)]
    provenance = {
        "version": gpucad.__version__,
        "model_sha256": model.sha256,
        "study_uid": scan.info.study_uid,
        "series_uid": scan.info.series_uid,
        "series_choice": scan.info.series_choice,
        "kind": tree.image.kind,
        "units": options["units"] or unit_name(source),
        "threshold": tree.threshold,
        "voxel_mm": scan.spacing_mm[::-1].round(4).tolist(),
    }
    seconds = Seconds(read - started, time.perf_counter() - read)
    return VesselResult(
        findings, flags, backend.name, seconds, provenance, Detail(scan, tree, evidence, judged.sections)
    )


def analyze_vessels(
    source: Scan | Mesh | PathLike | Iterable[Scan],
    *,
    backend: str | Backend = "auto",
    model: PathLike | VesselModel | None = None,
    roots: Sequence[Sequence[float]] = (),
    threshold: float | None = None,
    kind: str | None = None,
    units: str | None = None,
    series: str | None = None,
) -> VesselResult:
    """Measure the vessel tree in an angiogram, a mask or a surface, and find its stenoses, occlusions and aneurysms.

    Args:
        source: A `Scan`, a `Mesh`, or the path of either. Of several `Scan`s, the first that is not refused is used.
        backend: "cpu", "cuda", or "auto", which takes a GPU that works and otherwise the CPU.
        model: The path of a model made by `gpucad vessels train`. By default the shipped one.
        roots: Points near the inlets, each [x, y, z] in LPS millimetres. Each replaces the roots found in its piece.
        threshold: The least value of the lumen, in the scan's own values. By default it is found from the tubes.
        kind: "volume" or "mask", where the guess from the values is wrong.
        units: "mm", "cm" or "m": the unit of the input's coordinates. By default the one that its file states, or
            millimetres; a surface that could be in another is refused.
        series: The UID, number or description of a DICOM series. By default the best that holds vessels.

    Raises:
        RefusedError: With the cause, for input that holds no vessels.
        BackendError: If "cuda" was asked for, and there is no GPU or it fails.
    """
    device, classifier, started = get_backend(backend), load_model(model), time.perf_counter()
    options = {"kind": kind, "units": units, "threshold": threshold, "roots": roots}

    @one_blas_thread()
    def analyze(one: Scan | Mesh) -> VesselResult:
        return device.run(partial(_analyze, one, classifier, options, started))

    return first_accepted(inputs_of(source, "vessels", series), analyze)
