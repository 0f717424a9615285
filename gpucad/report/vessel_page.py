"""report.html for vessels: projections of the tree, a card for each finding, and the bifurcations."""

from typing import Any

import numpy as np
from scipy import ndimage

from gpucad.backends.tables import ray_directions
from gpucad.geometry import arc_lengths, interpolate, norm, unit
from gpucad.report.pages import image_uri, polyline, render, windowed
from gpucad.vessels.findings.finding import Finding
from gpucad.vessels.result import VesselResult
from gpucad.vessels.tree import Tree

# For each view: the directions that run rightwards and downwards, and the letters at its top, bottom, left and right.
VIEWS = {
    "From the front": ((1, 0, 0), (0, 0, -1), "SIRL"),
    "From the left": ((0, 1, 0), (0, 0, -1), "SIAP"),
    "From below": ((1, 0, 0), (0, 1, 0), "APRL"),
}
MAX_CARDS, PIXELS = 60, 560
CHART = {"width": 360, "height": 150, "left": 30, "right": 330, "top": 14, "bottom": 126}


def _projection(tree: Tree, points: np.ndarray, findings: list[Finding], right: Any, down: Any) -> dict[str, Any]:
    """The lumen shaded by its thickness along the line of sight, on a square that holds the whole tree."""
    axes, middle = np.array([right, down]).T, (points.min(axis=0) + points.max(axis=0)) / 2
    side = 1.08 * np.ptp(points, axis=0).max() + 4
    pixels = int(np.clip(side / tree.image.spacing_mm.min(), 160, PIXELS))
    x, y = (((points - middle) @ axes / side + 0.5) * pixels).astype(int).T
    hits = np.bincount(y * pixels + x, minlength=pixels**2).reshape(pixels, pixels).astype(np.float32)
    depth = np.sqrt(
        ndimage.gaussian_filter(
            hits, 0.55 * np.abs(tree.image.affine[:3, :3].T @ axes).max(axis=0)[::-1] * pixels / side
        )
    )
    marks = (np.reshape([finding.point_mm for finding in findings], (-1, 3)) - middle) @ axes / side + 0.5
    return {
        "image": image_uri(windowed(depth, 0, np.percentile(depth[depth > 0], 99.5)), PIXELS),
        "marks": (100 * marks).round(2).tolist(),
        "side_mm": side,
    }


def _grey(tree: Tree, points: np.ndarray) -> str:
    levels = tree.image.levels
    return image_uri(windowed(tree.image.at(points), levels.at(-0.2), levels.at(1.25)))


def _cut_through(wall: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """A wall that lies round the origin, where a plane through that cuts it."""
    flat = ray_directions(48)
    return np.asarray(flat * norm(wall)[np.argmax(flat @ axes @ unit(wall).T, axis=1), None])


def _card(result: VesselResult, finding: Finding) -> dict[str, Any]:
    tree, routes, centre = result.detail.tree, result.detail.evidence.routes, finding.section
    size = max(
        finding.figures.get("size_mm", 0),
        finding.figures.get("reference_diameter_mm", 0),
        result.detail.evidence.branch_width[finding.branch],
    )
    reach = max(12, 3 * size, 0.7 * finding.figures.get("length_mm", 0))
    up, down = routes.walk(np.array([centre]), 0, round(reach / routes.step_mm)).rows[:, 0]
    rows = np.concatenate([up[::-1], [centre], down])
    s = arc_lengths(tree.lines.points[rows])
    s -= s[len(up)]
    at = np.linspace(-reach, reach, 360)
    line = interpolate(at, s, tree.lines.points[rows])
    tangents = unit(
        ndimage.gaussian_filter1d(np.gradient(line, axis=0), 12, axis=0)[
            np.arange(360).clip(*np.searchsorted(at, s[[0, -1]]).clip(0, 358) + np.array([1, -2]))
        ]
    )
    line += (at - at.clip(s[0], s[-1]))[:, None] * tangents  # Past a free end, the view runs straight on.
    # The view's plane holds the finding where that lies off the centreline, as a sac does, and does not twist.
    offset, sides = np.array(finding.point_mm) - tree.lines.points[centre], np.zeros((360, 3))
    offset -= tangents[180] * (offset @ tangents[180])
    for half in (range(180, 360), range(179, -1, -1)):
        side = unit(offset) if np.linalg.norm(offset) > 0.5 else tree.sections.axes[centre, 0]
        for i in half:
            side = sides[i] = unit(side - tangents[i] * (side @ tangents[i]))
    straight = _grey(tree, line + np.linspace(-1, 1, 150)[:, None, None] * (reach * 150 / 360) * sides)

    half_mm, axes = 1.1 * size + 1, tree.sections.axes[centre]
    if finding.outline:  # The plane holds the sac and crosses its vessel.
        axes = np.array([np.cross(sides[180], tangents[180]), -sides[180]])
    grid = np.stack(np.meshgrid(*[np.linspace(-half_mm, half_mm, 150)] * 2), axis=-1)
    section = _grey(tree, np.array(finding.point_mm) + grid @ axes)
    contour, diameter = tree.sections.outline[centre], np.where(routes.is_round, routes.diameter, routes.calibre)[rows]
    if finding.outline:
        contour = _cut_through(finding.outline.vertices - finding.point_mm, axes)
    top_mm = float(np.ceil(1.15 * diameter.max()))
    x = np.interp(s, [-reach, reach], [CHART["left"], CHART["right"]])

    def curve(values: np.ndarray, shown: np.ndarray) -> list[str]:
        points = np.stack([x, np.interp(values, [0, 1], [CHART["bottom"], CHART["top"]])], axis=1)
        return [
            polyline(points[part])
            for part in np.split(np.arange(len(x)), np.flatnonzero(np.diff(shown)) + 1)
            if shown[part[0]]
        ]

    return {
        "finding": finding,
        "straight": straight,
        "section": section,
        "section_mm": 2 * half_mm,
        "contour": polyline(50 + 50 * contour / half_mm) if finding.kind != "occlusion" else "",
        "reach_mm": reach,
        "top_mm": top_mm,
        "bridged": curve(diameter / top_mm, np.ones(len(rows), bool)),
        "diameter": curve(diameter / top_mm, routes.reliable[rows]),
        "probability": curve(result.detail.probability[rows], routes.reliable[rows])
        if finding.kind == "stenosis"
        else [],
    }


def vessel_page(result: VesselResult, scan_id: str | None = None) -> str:
    tree, findings = result.detail.tree, result.findings
    points = tree.image.position(tree.lumen)
    views = [
        {"name": name, "letters": letters, **_projection(tree, points, findings, *axes)}
        for name, (*axes, letters) in VIEWS.items()
    ]
    cards = [_card(result, finding) for finding in findings[:MAX_CARDS]]
    return render(
        "vessels.html",
        result=result,
        info=result.scan.info,
        scan_id=scan_id,
        views=views,
        cards=cards,
        chart=CHART,
    )
