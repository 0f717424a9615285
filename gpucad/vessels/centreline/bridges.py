"""Following a vessel through a throat that is too faint to segment, to wherever it comes out."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpucad.backends.tables import ray_directions
from gpucad.geometry import across, norm, sphere_directions, unit
from gpucad.vessels.centreline.echoes import Depth
from gpucad.vessels.centreline.graph import Graph, Path, along
from gpucad.vessels.centreline.tips import Tip, cut_back
from gpucad.vessels.lumen.image import Image

MIN_RADIUS_MM, MIN_RADIUS_VOXELS = 0.5, 1.0
"""Of inscribed balls. A thinner vessel is lost because it is thin, and may well end against another."""
MAX_BRIDGE_MM, MAX_BRIDGE_RADII, STEP_VOXELS = 14.0, 7.0, 0.9
BEAM = 16
"""Ways that are kept for each tip."""
TURN, TURN_COST = 0.3, 0.12
"""In radians a step, and in units of the logarithm of brightness."""
TURNS = np.vstack([[0, 0], TURN * ray_directions(6)])
MIN_RIDGE, MIN_RIDGE_NOISE = 0.025, 0.9
"""How far a bridge stands above what lies round it all the way: as a share of the contrast, and of the noise."""
PLAIN_RIDGE = 4.0
"""Times the least. Anything brighter counts as this, so that a way which has lost its ridge is soon given up."""
AROUND_VOXELS, AROUND_RADII, AROUND = 2.5, 2.5, sphere_directions(24)
"""Where the background is read: round a bridge, and round a tip."""
STUB_RADII, TAPERED = 4.0, 0.7
"""A blind branch that is shorter may be a sac, unless its last ball is under this share of its widest.
That holds only in an angiogram, since a surface's sacs often end in a point.
"""
OWN_MM = 8.0
"""A way that comes out nearer than this along its own vessel has only turned back."""


def _least_ridge(image: Image) -> float:
    return max(MIN_RIDGE * image.levels.contrast, MIN_RIDGE_NOISE * image.levels.noise)


class _Beams(NamedTuple):
    """[tips, BEAM, ...]: the best ways so far from each tip, the very best first."""

    ways: np.ndarray
    heading: np.ndarray
    score: np.ndarray
    ridge: np.ndarray
    """The brightness of the last few steps."""
    has_left: np.ndarray

    def grown(self, image: Image, dark: np.ndarray) -> "_Beams":
        """By a step, straight on or turning."""
        floor, count = _least_ridge(image), len(dark)
        headings = unit(self.heading[:, :, None] + TURNS @ across(self.heading))  # [tips, ways, turns, 3]
        places = self.ways[:, :, -1:] + STEP_VOXELS * image.voxel_mm * headings
        bright = image.at(places) - dark[:, None, None]
        scores = self.score[..., None] + np.log(bright.clip(0) + floor) - TURN_COST * TURNS.any(axis=1)
        way, turn = np.divmod(np.argsort(-scores.reshape(count, -1), axis=1, kind="stable")[:, :BEAM], len(TURNS))
        old = np.arange(count)[:, None], way
        new = (*old, turn)
        ridge = (2 * self.ridge[old] + bright[new].clip(max=PLAIN_RIDGE * floor)) / 3
        ways = np.concatenate([self.ways[old], places[new][:, :, None]], axis=2)
        return _Beams(ways, headings[new], scores[new], ridge, self.has_left[old])


def _track(tips: list[Tip], image: Image, depth: Depth) -> dict[int, np.ndarray]:
    """By place in the list, for tips that have one: the brightest smooth way out of the lumen and back into it."""
    place, heading = (np.array([[getattr(one, name)] for one in tips]) for name in ("point", "outward"))
    radius, floor = np.array([one.radius + image.voxel_mm for one in tips]), _least_ridge(image)
    dark = np.percentile(image.at(place + AROUND_RADII * radius[:, None, None] * AROUND), 40, axis=1)
    most_steps = (np.maximum(MAX_BRIDGE_MM, MAX_BRIDGE_RADII * radius) + 2 * radius) / (STEP_VOXELS * image.voxel_mm)
    tip, nothing = np.arange(len(tips)), np.zeros((len(tips), 1))
    beams = _Beams(place[:, :, None], heading, nothing, nothing + PLAIN_RIDGE * floor, nothing > 0)
    landed: dict[int, np.ndarray] = {}
    while len(tip):
        beams = beams.grown(image, dark[tip])
        is_inside = depth(beams.ways[:, :, -1]) > 0
        beams.has_left[~is_inside] = True
        has_landed = (beams.has_left & is_inside)[:, 0]
        landed |= dict(zip(tip[has_landed].tolist(), beams.ways[has_landed, 0], strict=True))
        is_lost = (beams.ridge.max(axis=1) <= floor) | (image.room(beams.ways[:, 0, -1]) <= 0)
        going = ~has_landed & ~is_lost & (beams.ways.shape[2] < most_steps[tip])
        tip, beams = tip[going], _Beams(*(each[going] for each in beams))
    return landed


def _is_ridge(way: np.ndarray, image: Image, depth: Depth) -> bool:
    """Whether a way stands above what lies round it, wherever it is outside the lumen."""
    ring = way[:, None] + AROUND_VOXELS * image.voxel_mm * ray_directions(8) @ across(unit(np.gradient(way, axis=0)))
    contrast = ndimage.gaussian_filter1d(image.at(way) - np.median(image.at(ring), axis=1), 1.2)
    return bool(contrast[depth(way) <= 0].min() >= _least_ridge(image))


def _landing(graph: Graph, paths: list[Path], point: np.ndarray, tips: dict[int, Tip]) -> int | None:
    """The node at which a way that ends at `point` joins one of some paths: a free end, or a new junction."""
    best = None
    for path in paths:
        at_mm = np.linspace(0, path.arc[-1], int(path.arc[-1] / graph.voxel_mm) + 2)
        rows = along([path], at_mm[None])[0]
        outside = norm(rows[:, :3] - point) - rows[:, 3]
        if best is None or outside.min() < best[0]:
            best = outside.min(), path, at_mm[outside.argmin()], rows[outside.argmin(), 3]
    if best is None or best[0] > best[3] + 3 * graph.voxel_mm:
        return None
    _, path, at, radius = best
    for node, apart in sorted(zip(path.ends, (at, path.arc[-1] - at), strict=True), key=lambda end: end[1]):
        if apart < (tips[node].behind_mm if node in tips else 0) + radius + graph.voxel_mm:
            return node
    return graph.split(path, at)


def _may_go_on(graph: Graph, tip: Tip, image: Image) -> bool:
    """A bridge to a neighbour would turn a sac into a vessel."""
    path = graph.at[tip.node][0].starting_at(tip.node)
    is_stub = len(graph.at[path.ends[1]]) > 1 and path.arc[-1] < path.rows[-1, 3] + STUB_RADII * tip.radius
    may_be_sac = is_stub and (image.kind != "volume" or path.rows[0, 3] >= TAPERED * tip.radius)
    return not may_be_sac and tip.radius >= max(MIN_RADIUS_MM, MIN_RADIUS_VOXELS * graph.voxel_mm)


def bridge(graph: Graph, tips: list[Tip], image: Image, depth: Depth) -> list[np.ndarray]:
    """Join free ends, other than open ones, to other vessels along ridges of the image. Gives the ridges."""
    wide = [tip for tip in tips if _may_go_on(graph, tip, image)]
    rim, rim_radius = image.nearest_opening(np.reshape([tip.point for tip in wide], (-1, 3)))
    wide = [tip for i, tip in enumerate(wide) if norm(rim[i] - tip.point) > 2 * rim_radius[i] + tip.behind_mm]
    ways = _track(wide, image, depth) if wide and image.kind != "mask" else {}
    ways = {i: way for i, way in ways.items() if _is_ridge(way, image, depth)}
    free, ridges = {tip.node: tip for tip in tips}, []
    for i in sorted(ways, key=lambda i: len(ways[i])):
        tip, way = wide[i], ways[i]
        if tip.node not in free:
            continue
        own = graph.at[tip.node][0]
        others = [path for path in graph.near(way[-1]) if path is not own]
        if own.arc[-1] < OWN_MM:
            others = [path for path in others if set(path.ends).isdisjoint(own.ends)]
        if (node := _landing(graph, others, way[-1], free)) is None:
            continue
        for end in (tip.node, node):
            if end in free:
                cut_back(graph, free.pop(end))
        first, last = (graph.at[end][0].starting_at(end).rows[0] for end in (tip.node, node))
        middle = np.column_stack([way, depth(way).clip(graph.voxel_mm / 4)])[2:]
        graph.add(Path((tip.node, node), np.vstack([first, middle, last])))
        graph.heal(tip.node, node)
        ridges.append(way)
    return ridges
