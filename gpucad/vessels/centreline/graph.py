"""The skeleton as branches between junctions, with spurs and mere contacts taken out."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, TypeVar, cast

import numpy as np

from gpucad.geometry import arc_lengths, interpolate, norm, unit
from gpucad.vessels.centreline.skeleton import Medial

T = TypeVar("T")
SPUR_RADII = 1.7
BOX_MARGIN_MM = 2.0


@dataclass(frozen=True, eq=False)
class Path:
    """From node `ends[0]` to node `ends[1]`. Rows are x, y, z and the inscribed radius."""

    ends: tuple[int, int]
    rows: np.ndarray

    @cached_property
    def arc(self) -> np.ndarray:
        return arc_lengths(self.rows[:, :3])

    @cached_property
    def reversed(self) -> "Path":
        return Path((self.ends[1], self.ends[0]), self.rows[::-1])

    @cached_property
    def box(self) -> list[float]:
        """The least x, y and z, and then the greatest, of the lumen round it."""
        margin = 2 * self.rows[:, 3].max() + BOX_MARGIN_MM
        return [*(self.rows[:, :3].min(axis=0) - margin).tolist(), *(self.rows[:, :3].max(axis=0) + margin).tolist()]

    def starting_at(self, node: int) -> "Path":
        return self if self.ends[0] == node else self.reversed

    def widest_within(self, reach_mm: float) -> float:
        return float(self.rows[: self.arc.searchsorted(reach_mm, "right"), 3].max())

    def heading(self, reach_mm: float) -> np.ndarray:
        return unit(self.rows[min(int(np.searchsorted(self.arc, reach_mm)), len(self.arc) - 1), :3] - self.rows[0, :3])


def along(paths: Sequence[Path], distances_mm: np.ndarray) -> np.ndarray:
    """Rows at [paths, ...] distances from each path's start, held within it."""
    lengths = np.array([path.arc[-1] for path in paths]).reshape(-1, *[1] * (distances_mm.ndim - 1))
    starts = np.cumsum(lengths + 1, axis=0) - lengths - 1
    knots = np.concatenate([path.arc + start for path, start in zip(paths, starts.ravel(), strict=True)])
    return interpolate(starts + np.minimum(distances_mm, lengths), knots, np.vstack([path.rows for path in paths]))


class Graph:
    def __init__(self, voxel_mm: float) -> None:
        self.voxel_mm = voxel_mm
        self.at: dict[int, list[Path]] = defaultdict(list)
        """The paths at each node. A ring is there twice."""
        self._new_nodes = count(-1, -1)
        self._judged: dict[tuple[Any, ...], Any] = {}

    @classmethod
    def of(cls, medial: Medial, edges: np.ndarray, voxel_mm: float) -> "Graph":
        graph, links, rows = cls(voxel_mm), defaultdict(list), np.column_stack([medial.points, medial.radius])
        for a, b in edges.tolist():
            links[a].append(b)
            links[b].append(a)
        forks = {node for node, others in links.items() if len(others) != 2}
        for start in (*sorted(forks), *sorted(links)):  # What the forks leave over is rings.
            while links[start]:
                path = [start]
                while len(path) == 1 or (path[-1] not in forks and path[-1] != start):
                    path.append(links[path[-1]].pop())
                    links[path[-1]].remove(path[-2])
                graph.add(Path((start, path[-1]), rows[path]))
        return graph

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(path for paths in self.at.values() for path in paths))

    def add(self, path: Path) -> None:
        for node in path.ends:
            self.at[node].append(path)

    def remove(self, path: Path) -> None:
        for node in path.ends:
            self.at[node].remove(path)

    def holds(self, path: Path) -> bool:
        return path in self.at[path.ends[0]]

    def heal(self, *nodes: int) -> None:
        """Join the two paths at any of these nodes that is no longer a junction."""
        for node in nodes:
            if len(self.at[node]) == 2 and self.at[node][0] is not self.at[node][1]:
                first, second = (path.starting_at(node) for path in self.at[node])
                for path in list(self.at[node]):
                    self.remove(path)
                self.add(Path((first.ends[1], second.ends[1]), np.vstack([first.rows[:0:-1], second.rows])))

    def split(self, path: Path, at_mm: float) -> int:
        """Cut a path in two at a new node."""
        node, row, cut = next(self._new_nodes), along([path], np.array([at_mm])), int(path.arc.searchsorted(at_mm))
        self.remove(path)
        self.add(Path((path.ends[0], node), np.vstack([path.rows[: max(cut, 1)], row])))
        self.add(Path((node, path.ends[1]), np.vstack([row, path.rows[cut:]])))
        return node

    def near(self, point: np.ndarray) -> list[Path]:
        """The paths whose boxes hold a point."""
        x, y, z = point.tolist()
        return [
            p
            for p in self.paths
            if p.box[0] <= x <= p.box[3] and p.box[1] <= y <= p.box[4] and p.box[2] <= z <= p.box[5]
        ]

    def _once(self, judge: Callable[[Path], T], path: Path) -> T:
        """A judgement that rests only on a path and those at its ends, made again only when they have changed."""
        key = (judge.__name__, path, *self.at[path.ends[0]], None, *self.at[path.ends[1]])
        if key not in self._judged:
            self._judged[key] = judge(path)
        return cast(T, self._judged[key])

    def _overhang(self, path: Path) -> float:
        """How far a free-ended path reaches past what it would need to be a vessel; negative for a spur."""
        degrees = [len(self.at[node]) for node in path.ends]
        if path.ends[0] == path.ends[1]:
            return float(path.arc[-1] - 2 * np.pi * path.rows[:, 3].max() - 4 * self.voxel_mm)
        if min(degrees) > 1 or max(degrees) == 1:
            return np.inf
        junction = path.ends[degrees[0] == 1]
        rows = path.starting_at(junction).rows
        past_junction = (
            norm(rows[:, :3] - rows[0, :3]).max() + rows[-1, 3] - SPUR_RADII * rows[0, 3] - 3 * self.voxel_mm
        )
        if not 0 <= past_junction < 8 * rows[0, 3]:
            return float(past_junction)
        # A spur may also run along the vessel that it leaves, within that vessel's wall.
        beside, probes = (
            np.vstack([other.rows for other in self.at[junction] if other is not path]),
            rows[[len(rows) // 2, -1]],
        )
        clear = (norm(probes[:, None, :3] - beside[:, :3]) - SPUR_RADII * beside[:, 3]).min(axis=1) + probes[:, 3]
        return float(min(past_junction, clear.max() - self.voxel_mm))

    def _prune(self) -> bool:
        spurs = sorted(
            (over, i, path) for i, path in enumerate(self.paths) if (over := self._once(self._overhang, path)) < 0
        )
        for *_, path in spurs:
            if self.holds(path) and self._once(self._overhang, path) < 0:
                self.remove(path)
                self.heal(*path.ends)
        return bool(spurs)

    def _is_contact(self, path: Path) -> bool:
        """Whether a path only crosses between two vessels that touch, and that each carry straight on."""
        across = path.rows[-1, :3] - path.rows[0, :3]
        if path.arc[-1] > 3 * (path.rows[0, 3] + path.rows[-1, 3] + self.voxel_mm) or any(
            len(self.at[node]) != 3 for node in path.ends
        ):
            return False
        sides = [[other.starting_at(node) for other in self.at[node] if other is not path] for node in path.ends]
        if any(len(others) != 2 for others in sides):
            return False
        reaches = [4 * others[0].rows[0, 3] + 2 * self.voxel_mm for others in sides]
        radii = [
            min(other.widest_within(reach) for other in others) for others, reach in zip(sides, reaches, strict=True)
        ]
        if norm(across) >= 1.1 * sum(radii) + 1.5 * self.voxel_mm or path.rows[:, 3].min() >= 0.85 * min(radii):
            return False
        headings = [[other.heading(reach) for other in others] for others, reach in zip(sides, reaches, strict=True)]
        return all(a @ b <= -0.5 and abs(unit(a - b) @ unit(across)) <= 0.75 for a, b in headings)

    def _part_contacts(self) -> bool:
        contacts = [path for path in self.paths if self._once(self._is_contact, path)]
        for path in contacts:
            self.remove(path)
        self.heal(*(node for path in contacts for node in path.ends))
        return bool(contacts)

    def _merge_junctions(self) -> bool:
        """Two junctions within one inscribed ball are one."""
        merged = False
        for path in self.paths:
            keep, gone = path.ends if path.rows[0, 3] >= path.rows[-1, 3] else path.ends[::-1]
            short = path.arc[-1] < max(path.rows[0, 3], path.rows[-1, 3], 1.5 * self.voxel_mm)
            if short and keep != gone and self.holds(path) and min(len(self.at[keep]), len(self.at[gone])) > 2:
                self.remove(path)
                row, merged = path.starting_at(keep).rows[:1], True
                for other in list(dict.fromkeys(self.at[gone])):
                    self.remove(other)
                    away = other.starting_at(gone)
                    rows = np.vstack([row, away.rows[1:-1], row if away.ends[1] == gone else away.rows[-1:]])
                    self.add(Path((keep, keep if away.ends[1] == gone else away.ends[1]), rows))
        return merged

    def simplify(self) -> None:
        self.heal(*list(self.at))
        while self._prune() or self._part_contacts() or self._merge_junctions():
            pass
