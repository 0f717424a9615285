"""Paths that only repeat another. A flat lumen is too wide for one line of balls to cover, yet it is one vessel."""

import heapq
from collections.abc import Callable
from itertools import count

import numpy as np

from gpucad.geometry import across, norm, unit
from gpucad.vessels.centreline.graph import Graph, Path, along

Depth = Callable[[np.ndarray], np.ndarray]
"""From points to the radius of the inscribed ball at each, which is 0 or less outside the lumen."""

PROBES = np.array([0.3, 0.5, 0.7, 0.9])
"""Where a path is tried, as shares of its length from its junction."""
MIN_SHARED = 3
"""Of the probes. A pinhole between two paths hides one."""
NO_WAIST = 0.7
"""Two vessels that touch have a waist between them, where the lumen is less than this share as deep."""
SIDEWAYS_RADII, MAX_APART_RADII = 1.3, 10.0
"""How far to the side a flat lumen is still deep, and the furthest that two paths in one lie apart."""
PAST_TIP_RADII = 2.0
SIDEWAYS = np.stack([np.cos(angles := np.arange(16) * np.pi / 8), np.sin(angles)], axis=1)
SIGHT, ALONG_OTHERS = np.linspace(0.1, 0.9, 9)[:, None], np.linspace(0, 1, 64)


def _probes(paths: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    """[paths, probes, 4] rows, and the heading at each."""
    rows = along(paths, np.array([path.arc[-1] for path in paths])[:, None, None] * (PROBES + np.c_[[-0.1, 0, 0.1]]))
    return rows[:, 1], rows[:, 2, :, :3] - rows[:, 0, :, :3]


def in_a_sheet(probes: np.ndarray, headings: np.ndarray, depth: Depth, voxel_mm: float) -> np.ndarray:
    """Whether the lumen stays deep to some side of each probe, past where a round vessel's wall would be."""
    reach = SIDEWAYS_RADII * probes[..., 3] + 0.5 * voxel_mm
    places = probes[..., None, :3] + reach[..., None, None] * (SIDEWAYS @ across(unit(headings)))
    return np.asarray(depth(places).max(axis=-1) >= np.maximum(NO_WAIST * probes[..., 3] - 0.2 * voxel_mm, 1e-6))


def _way_round(graph: Graph, path: Path) -> list[Path]:
    """The shortest other way between a path's ends, if it is not much longer."""
    limit, order = 2 * path.arc[-1] + 4 * path.rows[:, 3].max(), count()
    queue: list[tuple[float, int, int, list[Path]]] = [(0.0, 0, path.ends[0], [])]
    seen = set()
    while queue:
        length, _, node, way = heapq.heappop(queue)
        if node == path.ends[1]:
            return way
        if node not in seen:
            seen.add(node)
            for other in graph.at[node]:
                if other is not path and length + other.arc[-1] < limit:
                    onward = other.starting_at(node).ends[1]
                    heapq.heappush(queue, (length + other.arc[-1], next(order), onward, [*way, other]))
    return []


def _beside(graph: Graph, path: Path) -> list[Path]:
    """The paths that would stand for this one: those within two junctions of a blind one, or else a way round it."""
    if path.ends[0] != path.ends[1] and all(len(graph.at[node]) > 1 for node in path.ends):
        return _way_round(graph, path)
    firsts = [first for node in path.ends for first in graph.at[node]]
    near = dict.fromkeys(other for first in firsts for node in first.ends for other in graph.at[node])
    return [other for other in near if other is not path]


def _is_echo(graph: Graph, probes: np.ndarray, others: list[Path], depth: Depth) -> bool:
    """Whether the probes see the other paths beside them, through lumen that has no waist."""
    voxel_mm, is_tip = graph.voxel_mm, np.zeros((len(others), len(ALONG_OTHERS)), bool)
    rows = along(others, np.outer([other.arc[-1] for other in others], ALONG_OTHERS)).reshape(-1, 4)
    is_tip[:, [0, -1]] = [[len(graph.at[node]) == 1 for node in other.ends] for other in others]
    nearest = (norm(probes[:, None, :3] - rows[:, :3]) - rows[:, 3]).argmin(axis=1)
    radius, apart = np.minimum(probes[:, 3], rows[nearest, 3]), rows[nearest, :3] - probes[:, :3]
    waist = depth(probes[:, None, :3] + SIGHT * apart[:, None]).min(axis=1)
    is_seen = (waist > 0) & (waist >= NO_WAIST * radius - 0.3 * voxel_mm)
    # A path that goes on past the other's tip is not beside it.
    reach = rows[nearest, 3] + np.where(is_tip.ravel()[nearest], PAST_TIP_RADII, MAX_APART_RADII) * (
        radius + voxel_mm / 2
    )
    return bool(np.sum(is_seen & (norm(apart) < reach)) >= MIN_SHARED)


def _drop_some(graph: Graph, depth: Depth, cleared: set[tuple[Path, ...]]) -> bool:
    """Says whether any went. `cleared` remembers each path that was no echo, with those beside it."""
    rings = [path for path in graph.paths if path.ends[0] == path.ends[1]]
    halved = [graph.split(ring, ring.arc[norm(ring.rows[:, :3] - ring.rows[0, :3]).argmax()]) for ring in rings]
    paths = [path for path in graph.paths if max(len(graph.at[node]) for node in path.ends) > 1]
    if not paths:
        return False
    outward = [path if len(graph.at[path.ends[0]]) > 1 else path.reversed for path in paths]
    probes, headings = _probes(outward)
    is_flat = in_a_sheet(probes, headings, depth, graph.voxel_mm)
    junctions = np.array([path.rows[:1] for path in outward])
    in_junction = norm(probes[..., :3] - junctions[..., :3]) < junctions[..., 3] + graph.voxel_mm
    has_no_wall = is_flat.any(axis=1) & (np.sum(is_flat | in_junction, axis=1) >= MIN_SHARED)
    dropped: list[int] = []
    # Blind paths go first, the slightest before the rest. Of a loop's sides, the longest and shallowest goes.
    length, depth_mm = np.array([path.arc[-1] for path in paths]), probes[..., 3].mean(axis=1)
    is_blind = np.array([len(graph.at[path.ends[1]]) == 1 for path in outward])
    order = np.lexsort((np.where(is_blind, depth_mm * np.sqrt(1 + length), -length / depth_mm), ~is_blind))
    for i in order[has_no_wall[order]]:
        if sorted(len(graph.at[node]) for node in paths[i].ends) <= [1, 2]:  # It has become the vessel's own end.
            continue
        others = _beside(graph, paths[i])
        if not others or (paths[i], *others) in cleared:
            continue
        if _is_echo(graph, probes[i], others, depth):
            graph.remove(paths[i])
            dropped.extend(paths[i].ends)
        else:
            cleared.add((paths[i], *others))
    graph.heal(*dropped, *halved)
    return bool(dropped)


def drop_echoes(graph: Graph, depth: Depth) -> None:
    """Remove blind paths, and sides of loops, that share their lumen with another path."""
    cleared: set[tuple[Path, ...]] = set()
    while _drop_some(graph, depth, cleared):
        graph.simplify()
