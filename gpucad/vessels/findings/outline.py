"""A sac's neck and wall, and its measures.

The neck is the plane that cuts off the most lumen for the least area. It lies above the healthy tubes, but takes
no direction from a centreline, since a sac draws those towards itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import pdist

from gpucad.backends.tables import ray_directions
from gpucad.geometry import across, centroid, norm, sphere_directions, unit
from gpucad.io.meshes import Mesh
from gpucad.results import millimetres
from gpucad.vessels.findings.finding import SACCULAR, Finding, rounded
from gpucad.vessels.findings.sac_features import NEAR_TUBES, rays_from, wall_level
from gpucad.vessels.findings.sacs import Sacs
from gpucad.vessels.lumen.image import Image
from gpucad.vessels.measure.routes import SIDE_BRANCH
from gpucad.vessels.tree import Tree

TILTS = sphere_directions(200)[:30]
"""Normals for the neck, within 45 degrees of the way up, which is z here."""
DEPTHS, RING_RAYS = np.arange(-1.6, 2.6, 0.12), 16
HIGHEST_NECK = -0.7
"""Planes, in radii below the middle of the sac's ball."""
CLEAR_RADII, PASSING = 0.75, 0.85
"""A neck is so many of a vessel's radii above its axis, if its cosine with the way up is under the second."""
BEYOND_RADII = 1.6
"""Wall that is so far from the ball's middle, and lies on a tube, is the parent's."""
MIN_NECK_SHARE = 0.08
"""Of the widest section. One that is less has met the far wall."""
OPEN_RADII = 3.0
"""A section that reaches so far has run into the parent vessel."""
PARENT_WIDENS, PARENT_LEVELS = 1.25, 0.97
"""Against the least area so far below the sac's widest: a section is the parent's if its area is this much more, or
has stopped falling.
"""
MIN_BALL_SHARE = 0.5
"""An outline that holds less of the sac's ball has been cut off high, as where branches leave from the sac."""
SKIRT = 0.08
"""Wall under this share of the height may flare along the parent, and is no part of the longest chord."""
WALL_WAYS, NEIGHBOURS, TWIG = 300, 7, 1.2
"""A ray that is this much longer than those round it has run up a branch."""


@dataclass(frozen=True)
class Neck:
    middle: np.ndarray
    upward: np.ndarray
    area_mm2: float
    is_closed: bool


def _without_twigs(rings: np.ndarray) -> np.ndarray:
    """One long ray among shorter ones is a small branch or a neighbour."""
    return np.minimum(rings, TWIG * np.maximum(np.roll(rings, 1, -1), np.roll(rings, -1, -1)))


def _from_top(holds: np.ndarray) -> np.ndarray:
    """[tilts, depths]: whether something has held at this depth or at any above it."""
    return np.asarray(np.maximum.accumulate(holds, axis=1))


def _in_parent(area: np.ndarray) -> np.ndarray:
    """Past a waist, or down a vessel that ends in the sac."""
    is_narrowing = _from_top((DEPTHS > 0) & (area < 0.9 * np.maximum.accumulate(area, axis=1)))
    least = np.minimum.accumulate(np.where(is_narrowing, area, np.inf), axis=1)
    earlier = np.pad(least, ((0, 0), (3, 0)), constant_values=np.inf)[:, :-3]
    return _from_top((area > PARENT_WIDENS * least) | (least > PARENT_LEVELS * earlier))


def _parents(tree: Tree, point: np.ndarray) -> np.ndarray:
    """The tubes' balls near a sac, but for those of twigs."""
    near = tree.tubes.near(point[None], NEAR_TUBES)[0]
    return np.asarray(near[tree.tubes.narrow[near] >= SIDE_BRANCH * tree.tubes.narrow[near].max()])


def _on_parent(tree: Tree, point: np.ndarray, radius: float, ends: np.ndarray) -> np.ndarray:
    """[tilts, depths]: whether any of a section's rays has run out of the sac and ends on a healthy vessel."""
    is_far, is_on = norm(ends - point) > BEYOND_RADII * radius, np.zeros(ends.shape[:-1], bool)
    if is_far.any():
        is_on[is_far] = tree.tubes.outside(ends[is_far][None], _parents(tree, point)[None])[0, 0] < tree.image.voxel_mm
    return np.asarray(is_on.any(axis=2))


def _cuts_vessel(tree: Tree, point: np.ndarray, radius: float, normals: np.ndarray, ring_mm: np.ndarray) -> np.ndarray:
    """[tilts, depths]: whether a section has come down into a healthy vessel that passes under the sac."""
    tubes, near = tree.tubes, _parents(tree, point)
    offsets, tube = tubes.points[near] - point, tubes.narrow[near]
    height = normals @ offsets.T  # [tilts, tubes]
    aside = np.sqrt((norm(offsets) ** 2 - height**2).clip(0))
    is_passing = np.abs(normals @ tree.lines.tangents[tubes.rows[near]].T) < PASSING
    is_reached = (height + CLEAR_RADII * tube)[:, None] > -radius * DEPTHS[:, None]
    return _from_top(np.any(is_passing[:, None] & is_reached & (aside[:, None] < ring_mm[..., None]), axis=2))


def _neck(tree: Tree, point: np.ndarray, radius: float, upward: np.ndarray, level: float) -> Neck:
    image = tree.image
    frame = np.vstack([image.across(upward), upward])
    normals, axes = TILTS @ frame, across(TILTS) @ frame
    middles = point - radius * DEPTHS[:, None] * normals[:, None]  # [tilts, depths, 3]
    settings = level, max(radius / 3, 0.6 * image.voxel_mm), OPEN_RADII * radius, 0
    rings = image.cast(middles.reshape(-1, 3), np.repeat(axes, len(DEPTHS), axis=0), settings, RING_RAYS)[0]
    rays = rings.reshape(len(TILTS), len(DEPTHS), RING_RAYS)
    rings = _without_twigs(rays)
    is_outside = image.at(middles) <= level
    in_sac = ~_from_top(is_outside & (DEPTHS > 0)) & ~_from_top((is_outside & (DEPTHS <= 0))[:, ::-1])[:, ::-1]
    area = np.pi * np.mean(rings**2, axis=2) * in_sac

    ends = middles[:, :, None] + rays[..., None] * (ray_directions(RING_RAYS) @ axes)[:, None]
    has_left = (rings.max(axis=2) > 0.999 * OPEN_RADII * radius) | (DEPTHS > 0) & _on_parent(tree, point, radius, ends)
    is_open = _from_top(in_sac & (DEPTHS > HIGHEST_NECK) & has_left)
    is_possible = in_sac & ~_in_parent(area) & ~is_open & (DEPTHS > HIGHEST_NECK)
    is_possible &= area > MIN_NECK_SHARE * np.maximum.accumulate(area, axis=1)
    if np.any(is_clear := is_possible & ~_cuts_vessel(tree, point, radius, normals, np.sqrt(area / np.pi))):
        is_possible = is_clear
    if not is_possible.any():
        return Neck(point - 0.7 * radius * upward, upward, np.pi * (0.7 * radius) ** 2, is_closed=False)
    cost = area / np.cumsum(area, axis=1).clip(1e-9) ** (2 / 3)
    tilt, depth = np.unravel_index(np.where(is_possible, cost, np.inf).argmin(), cost.shape)
    ring = rings[tilt, depth]
    middle = middles[tilt, depth] + centroid(ring[:, None] * ray_directions(RING_RAYS), ring) @ axes[tilt]
    return Neck(middle, normals[tilt], float(area[tilt, depth]), is_closed=True)


@cache
def _sphere() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ways and then their opposites, the nearest to each, and triangles between them that face outwards."""
    half = sphere_directions(2 * WALL_WAYS)[:WALL_WAYS]
    ways = np.vstack([half, -half])
    faces = ConvexHull(ways).simplices
    faces = np.where(np.linalg.det(ways[faces])[:, None] > 0, faces, faces[:, ::-1])
    return ways, KDTree(ways).query(ways, 3 * NEIGHBOURS)[1], faces


def _wall(image: Image, point: np.ndarray, radius: float, neck: Neck) -> np.ndarray:
    """The wall, or the neck's plane, along each way from a point."""
    ways, near, _ = _sphere()
    ways = ways @ image.frame
    rays = rays_from(image, point[None], ways[:WALL_WAYS], np.array([radius / 4]), np.array([5 * radius]))[0]
    rays = np.minimum(rays, (point - neck.middle) @ neck.upward / (-ways @ neck.upward).clip(1e-9))
    return np.asarray(point + np.minimum(rays, TWIG * np.median(rays[near], axis=1))[:, None] * ways)


def _volume_and_centroid(wall: np.ndarray) -> tuple[float, np.ndarray]:
    corners = wall[_sphere()[2]] - wall.mean(axis=0)
    volumes = np.linalg.det(corners) / 6
    return abs(float(volumes.sum())), wall.mean(axis=0) + volumes @ corners.sum(axis=1) / 4 / volumes.sum()


def _measured(finding: Finding, tree: Tree, radius: float, upward: np.ndarray) -> Finding:
    point, image = np.array(finding.point_mm), tree.image
    level = float(wall_level(image, point[None])[0])
    neck = _neck(tree, point, radius, upward, level)
    point += max(0.3 * radius - (point - neck.middle) @ neck.upward, 0) * neck.upward
    wall = _wall(image, point, radius, neck)
    # From its centroid, more of a lobed sac is in view.
    if image.at((middle := _volume_and_centroid(wall)[1])[None])[0] > level:
        point, wall = middle, _wall(image, middle, radius, neck)
    neck_mm, heights = 2 * np.sqrt(neck.area_mm2 / np.pi), (wall - neck.middle) @ neck.upward
    height_mm = heights.max()
    figures = {
        "size_mm": max(pdist(wall[heights >= SKIRT * height_mm]).max(initial=0), neck_mm),
        "neck_mm": neck_mm,
        "height_mm": height_mm,
        "aspect_ratio": height_mm / neck_mm,
        "volume_mm3": _volume_and_centroid(wall)[0],
    }
    is_measured = neck.is_closed and bool(figures["volume_mm3"] > MIN_BALL_SHARE * 4 / 3 * np.pi * radius**3)
    outline = Mesh(wall, _sphere()[2][:, :: 1 if np.linalg.det(image.frame) > 0 else -1])
    return replace(
        finding, point_mm=millimetres(point), figures=rounded(figures), is_measured=is_measured, outline=outline
    )


def _holds(sac: Finding, point: Sequence[float]) -> bool:
    if sac.outline is None:
        return False
    wall, offset = sac.outline.vertices - sac.point_mm, np.subtract(point, sac.point_mm)
    return bool(norm(offset) < norm(wall[np.argmax(unit(wall) @ offset)]))


def outlined(findings: Sequence[Finding], sacs: Sacs, tree: Tree) -> Iterator[Finding]:
    """The findings with their sacs measured. A lobe of a likelier sac is left out."""
    done: list[Finding] = []
    for finding in findings:
        if finding.shape != SACCULAR:
            yield finding
            continue
        ball = norm(sacs.points - finding.point_mm).argmin()
        sac = _measured(finding, tree, float(sacs.radius[ball]), sacs.upward[ball])
        if not any(_holds(other, sac.point_mm) or _holds(sac, other.point_mm) for other in done):
            done.append(sac)
            yield sac
