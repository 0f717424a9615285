"""report.html for calcium: the totals, the slices, and a review of each object."""

from typing import Any

import numpy as np

from gpucad.backends import HOST
from gpucad.backends.rows import neighbours_or_self
from gpucad.backends.tables import IN_SLICE
from gpucad.calcium.anatomy.surface import Surface
from gpucad.calcium.result import CalciumResult
from gpucad.calcium.scoring import CATEGORY_LIMITS, CORONARY, DRS_LIMITS, NAMED, WEIGHT_STEPS_HU
from gpucad.calcium.volume.slabs import Slabs
from gpucad.graphs import components
from gpucad.io.marks import RULE
from gpucad.io.tables import as_text
from gpucad.report.pages import image_uri, polyline, render, windowed
from gpucad.results import SURE

WINDOW_HU = (-220, 480)
MARGIN_MM = np.array([3, 22, 22])
MAX_SLICES = 120
OUTLINE_ANGLES = np.linspace(0, 2 * np.pi, 60, endpoint=False)


def _view_box(result: CalciumResult, zyx: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and one past the last index of what the page shows."""
    found = result.detail.survey
    shape = np.array(found.slabs.hu.shape)
    points = zyx
    if found.anatomy:
        points = np.vstack(
            [zyx, found.slabs.index(np.vstack([found.anatomy.heart.points, found.anatomy.descending.centres]))]
        )
    if not len(points):
        points = np.array([shape // 2])
    margin = MARGIN_MM / found.slabs.spacing_mm * (1 if found.anatomy else 2)
    low = np.floor(points.min(axis=0) - margin).clip(0, shape - 1).astype(int)
    return low, np.ceil(points.max(axis=0) + margin).clip(low, shape - 1).astype(int) + 1


def _outline(surface: Surface, slabs: Slabs, low: np.ndarray, count: int) -> list[str]:
    """The surface's outline on each slice, as the mean radius of its nearby points in each direction."""
    index = slabs.index(surface.points) - low + [0, 0.5, 0.5]
    upright = np.abs(surface.areas[:, 2]) < 0.97 * np.linalg.norm(surface.areas, axis=1)
    lines = []
    for z in range(count):
        points = index[upright & (np.abs(index[:, 0] - z) <= max(0.55, 2 / slabs.increment_mm))][:, :0:-1]
        if len(points) < 16:
            lines.append("")
            continue
        centre = (points.min(axis=0) + points.max(axis=0)) / 2
        angle, radius = np.arctan2(*(points - centre).T[::-1]), np.hypot(*(points - centre).T)
        nearness = np.exp(40 * (np.cos(OUTLINE_ANGLES[:, None] - angle) - 1))
        is_closed = nearness.max(axis=1).min() > 0.05
        around = (nearness @ radius / nearness.sum(axis=1))[:, None] * np.stack(
            [np.cos(OUTLINE_ANGLES), np.sin(OUTLINE_ANGLES)], axis=1
        )
        lines.append(polyline(centre + around) if is_closed else "")
    return lines


def _fragments(result: CalciumResult, voxels: np.ndarray, zyx: np.ndarray) -> dict[str, Any]:
    """Each lesion's connected share of each slice, and which of them touch: enough to score any choice of lesions."""
    candidates, lesion = result.detail.survey.candidates, result.detail.lesion_of_voxel[voxels]
    own, neighbours = neighbours_or_self(candidates.index[voxels], result.detail.survey.slabs.hu.shape, HOST)
    a, b = np.tile(own, IN_SLICE.stop), neighbours[IN_SLICE].ravel()
    same = lesion[a] == lesion[b]
    count, fragment = components(len(voxels), a[same], b[same])
    peak = np.zeros(count, int)
    np.maximum.at(peak, fragment, candidates.hu[voxels])
    first = np.flatnonzero((np.diff(candidates.index[voxels], prepend=-2) != 1) | (np.diff(fragment, prepend=-1) != 0))
    paths = [""] * count
    for i, length in zip(first.tolist(), np.diff(first, append=len(voxels)).tolist(), strict=True):
        paths[fragment[i]] += f"M{zyx[i, 2]} {zyx[i, 1]}h{length}v1h-{length}z"
    start = np.unique(fragment, return_index=True)[1]
    rows = zip(
        lesion[start].tolist(),
        zyx[start, 0].tolist(),
        np.bincount(fragment).tolist(),
        peak.tolist(),
        paths,
        strict=True,
    )
    return {
        "fragments": [dict(zip(("lesion", "slice", "pixels", "peak", "path"), row, strict=True)) for row in rows],
        "joins": np.unique(np.stack([fragment[a[~same]], fragment[b[~same]]], axis=1), axis=0).tolist(),
    }


def calcium_page(result: CalciumResult, scan_id: str | None = None) -> str:
    """`scan_id` goes into saved marks, so that a cohort's marks say which scan each is for."""
    detail = result.detail
    slabs, anatomy = detail.survey.slabs, detail.survey.anatomy
    voxels = np.flatnonzero(detail.lesion_of_voxel >= 0)
    zyx = np.stack(np.unravel_index(detail.survey.candidates.index[voxels], slabs.hu.shape), axis=-1)
    low, high = _view_box(result, zyx)
    hu = detail.backend.to_host(slabs.hu[tuple(map(slice, low.tolist(), high.tolist()))])
    surfaces = []
    if anatomy:
        aorta = (
            [anatomy.given_aorta] if anatomy.given_aorta else [anatomy.ascending.surface, anatomy.descending.surface]
        )
        fronts = [
            s.points[:, 1] < np.mean([t.centres[:, 1].mean() for t in (anatomy.ascending, anatomy.descending)])
            for s in aorta
        ]
        halves = [Surface(s.rows[:, side]) for s, front in zip(aorta, fronts, strict=True) for side in (front, ~front)]
        surfaces = [("heart", anatomy.heart), *(("aorta", s) for s in (halves if anatomy.given_aorta else aorta))]
    centres = np.column_stack([np.arange(low[0], high[0]), np.tile((low + high)[1:] / 2, (len(hu), 1))])
    peaks = (
        np.rint(slabs.index(np.array([lesion.point_mm for lesion in result.lesions]).reshape(-1, 3) - slabs.origin_lps))
        - low
    )
    rule = result.provenance["scoring_rule"]
    data = {
        "images": HOST.map(
            lambda plane: image_uri(windowed(plane, *WINDOW_HU), 512 if len(hu) <= MAX_SLICES else 320), hu
        ),
        "size": hu.shape[:0:-1],
        "pixel_mm": slabs.spacing_mm[:0:-1].tolist(),
        "z_mm": (slabs.position(centres) + slabs.origin_lps)[:, 2].round(1).tolist(),
        "outlines": [{"kind": kind, "lines": _outline(surface, slabs, low, len(hu))} for kind, surface in surfaces],
        "lesions": [
            lesion.to_json() | {"peak": peak} for lesion, peak in zip(result.lesions, peaks.tolist(), strict=True)
        ],
        **_fragments(result, voxels, zyx - low),
        "min_pixels": rule["min_area_mm2"] * (1 - 1e-6) / slabs.pixel_mm2,
        "per_pixel": slabs.voxel_mm3 / 3,
        "weight_steps": WEIGHT_STEPS_HU,
        "category_limits": CATEGORY_LIMITS,
        "drs_limits": DRS_LIMITS,
        "coronary": CORONARY,
        "named": NAMED,
        "sure": SURE,
        "has_mass": result.mass_factor is not None,
        "scan_id": as_text(scan_id),
        "saved_with": {"scan_identity": detail.survey.identity, **{name: rule[name] for name in RULE}},
    }
    return render("calcium.html", result=result, info=detail.scan.info, scan_id=scan_id, window=WINDOW_HU, data=data)
