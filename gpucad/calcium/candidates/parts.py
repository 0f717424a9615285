"""What the classifier judges: the objects on or near the heart and aorta, large ones cut into parts."""

from dataclasses import dataclass

import numpy as np

from gpucad.backends.tables import Runs, Statistics
from gpucad.calcium.anatomy import Anatomy
from gpucad.calcium.candidates.components import Objects
from gpucad.calcium.volume.search_box import Region
from gpucad.geometry import follow, unit

HEART_MARGIN_MM, AORTA_MARGIN_MM, ZONE_CELL_MM = 13.0, 3.0, 4.0
WHOLE_UP_TO_MM3 = 3000.0
"""A larger object, such as the skeleton, keeps only its voxels in the zone. Nothing in the zone is dropped for size."""
UNCUT_MM3, UNCUT_SPREAD_MM = 80.0, 3.5
MAX_PART_MM3, GRID_MM = 150.0, 6.0
NEIGHBOURS = np.array([(0, 0, 1), (0, 1, 0), (1, 0, 0), (0, 1, 1), (0, 1, -1)])


@dataclass(frozen=True)
class Candidates:
    """Voxels, in scan order, grouped into parts, and parts into objects."""

    index: np.ndarray  # [voxels], flat, into the slabs
    hu: np.ndarray  # [voxels]
    part: np.ndarray  # [voxels]
    part_object: np.ndarray  # [parts], from 0 with no gaps
    object_mm3: np.ndarray  # [objects], of the whole object, even where only some of it is here
    contacts: np.ndarray  # [pairs, 2], parts that touch
    contact_mm2: np.ndarray  # [pairs]


class Zone:
    """Where calcium of the heart or aorta can lie, allowing for error in their outlines."""

    def __init__(self, anatomy: Anatomy, region: Region) -> None:
        self.region = region
        self.cell = np.rint(ZONE_CELL_MM / region.slabs.spacing_mm).clip(1).astype(int)
        self.grid = np.zeros(-(-np.array(region.shape) // self.cell), bool)
        heart, aorta = anatomy.heart, anatomy.aorta
        self._paint(heart.points + np.linspace(0, HEART_MARGIN_MM, 4)[:, None, None] * unit(heart.areas))
        for axis in (2, 1, 0):
            backwards = np.flip(np.maximum.accumulate(np.flip(self.grid, axis), axis), axis)
            self.grid = np.maximum.accumulate(self.grid, axis) & backwards
        self._paint(aorta.points + np.linspace(-AORTA_MARGIN_MM, AORTA_MARGIN_MM, 3)[:, None, None] * unit(aorta.areas))

    def _cells(self, index: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(
            axis // size for axis, size in zip(np.unravel_index(index, self.region.shape), self.cell, strict=True)
        )

    def _paint(self, points_mm: np.ndarray) -> None:
        self.grid[self._cells(self.region.nearest(points_mm.reshape(-1, 3)))] = True

    def holds(self, index: np.ndarray) -> np.ndarray:
        return self.grid[self._cells(index)]


def spread_mm2(statistics: Statistics, region: Region) -> np.ndarray:
    """Each object's covariance of position, [n, 3, 3], counting every voxel's own extent."""
    spacing = region.slabs.spacing_mm
    return (statistics.covariance_zyx + np.eye(3) / 12) * np.outer(spacing, spacing)


def _select(objects: Objects, region: Region, zone: Zone | None, marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    wanted = objects.plausible.copy() if zone else np.zeros_like(objects.plausible)
    wanted[marked] = True
    index, owner = objects.voxels(wanted)
    if zone is None:
        return index, owner
    inside = zone.holds(index)
    whole = np.zeros_like(wanted)
    whole[owner[inside]] = whole[marked] = True
    whole &= objects.statistics.count * region.slabs.voxel_mm3 <= WHOLE_UP_TO_MM3
    kept = inside | whole[owner]
    return index[kept], owner[kept]


def touching(index: np.ndarray, shape: tuple[int, ...]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each of NEIGHBOURS, the pairs among the sorted voxels that lie that far apart."""
    _, ny, nx = shape
    # In a frame with an empty row and column, neighbours never wrap.
    framed = index + index // nx + index // (ny * nx) * (nx + 1)
    pairs = []
    for step in NEIGHBOURS @ [(ny + 1) * (nx + 1), nx + 1, 1]:
        other = np.searchsorted(framed, framed + step).clip(max=len(index) - 1)
        found = np.flatnonzero(framed[other] == framed + step)
        pairs.append((found, other[found]))
    return pairs


def _summits(height: np.ndarray, pairs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The local maximum that each voxel reaches by always stepping to its highest neighbour."""
    count = len(height)
    key = height.astype(np.int64) * count + np.arange(count)
    best = key.copy()
    for a, b in pairs:
        best[a] = np.maximum(best[a], key[b])
        best[b] = np.maximum(best[b], key[a])
    return follow(best % count)


def find_candidates(
    objects: Objects, region: Region, anatomy: Anatomy | None, marked: np.ndarray
) -> tuple[Candidates, Statistics]:
    """The candidates, with the `marked` objects among them whatever they look like, and their objects' statistics.

    A large object is cut along the valleys between its bright spots, and a part that is still large along a grid, so
    that calcium in a coronary can be told from the aorta, bone or other artery that it is fused with.
    """
    index, owner = _select(objects, region, Zone(anatomy, region) if anatomy else None, marked)
    present, owner = np.unique(owner, return_inverse=True)
    statistics, slabs = objects.statistics[present], region.slabs
    object_mm3 = statistics.count * slabs.voxel_mm3
    spread = np.trace(spread_mm2(statistics, region), axis1=1, axis2=2)
    cut = np.flatnonzero(((object_mm3 > UNCUT_MM3) | (spread > UNCUT_SPREAD_MM**2))[owner])

    pairs = touching(index[cut], region.shape)
    summit = _summits(region.take(region.smooth, index[cut]), pairs)
    cells = (region.zyx(index[cut]) + region.low) // np.rint(GRID_MM / slabs.spacing_mm).clip(1).astype(int)
    large = np.bincount(summit)[summit] * slabs.voxel_mm3 > MAX_PART_MM3
    key = owner.astype(np.int64)
    key[cut] = (summit + 1) << 36 | large * (cells @ [1 << 24, 1 << 12, 1])
    _, first, part = np.unique(key, return_index=True, return_inverse=True)

    faces = slabs.voxel_mm3 / slabs.spacing_mm[::-1]
    ends = np.hstack([np.sort(part[cut][np.array(pair)], axis=0) for pair in pairs[:3]])
    area = np.repeat(faces, [len(pair[0]) for pair in pairs[:3]])[ends[0] != ends[1]]
    joined, which = np.unique((ends[0] * len(first) + ends[1])[ends[0] != ends[1]], return_inverse=True)
    contacts = np.stack(np.divmod(joined, max(len(first), 1)), axis=1)
    hu = region.take(region.hu, index)
    found = Candidates(region.in_slabs(index), hu, part, owner[first], object_mm3, contacts, np.bincount(which, area))
    return found, statistics


def part_statistics(candidates: Candidates, region: Region) -> Statistics:
    """Statistics of each part, in the region's own indices."""
    index, part = region.from_slabs(candidates.index), candidates.part
    zyx = region.zyx(index)
    breaks = (np.diff(index, prepend=-2) != 1) | (np.diff(part, prepend=-1) != 0) | (zyx[:, 2] == 0)
    first = np.flatnonzero(breaks)
    pieces, piece = np.unique(part[first] * region.shape[0] + zyx[first, 0], return_inverse=True)
    columns = index[first], index[first] + np.diff(first, append=len(index)), piece, pieces // region.shape[0]
    start, stop, piece, piece_part = (region.backend.xp.asarray(column.astype(np.int32)) for column in columns)
    return region.backend.statistics(region.hu, Runs(start, stop, piece, piece_part, len(candidates.part_object)))[1]
