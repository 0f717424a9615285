"""What the classifier judges: the objects on or near the heart and aorta, large ones cut into parts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucad.backends.rows import Groups, neighbours_or_self
from gpucad.backends.tables import FACES, IN_SLICE, Array, Runs, Statistics
from gpucad.calcium.candidates.components import Objects
from gpucad.calcium.candidates.spread import total_variance
from gpucad.calcium.candidates.zone import Zone
from gpucad.calcium.volume.search_box import Cells, SearchBox

WHOLE_UP_TO_MM3 = 3000.0
"""A larger object, such as the skeleton, keeps only its voxels in the zone. Nothing in the zone is dropped for size."""
UNCUT_MM3, UNCUT_SPREAD_MM = 80.0, 3.5
"""An object within both is too small to be two things."""
MAX_PART_MM3, GRID_MM = 150.0, 6.0
"""A larger basin is cut along a grid that is about two coronaries wide."""
UPHILL = np.array(sorted({*FACES, *(row + half for row in range(IN_SLICE.stop) for half in (0, 13))}))
"""The rows of a table of neighbours that lie within the slice, or straight above or below."""
FACE_ROWS = np.array(FACES)
GRID_BITS = 36
"""Three indices of 12 bits."""


@dataclass(frozen=True)
class Candidates:
    """Voxels, in scan order, grouped into parts, and parts into objects. On the host."""

    index: np.ndarray  # [voxels], flat, into the slabs
    hu: np.ndarray  # [voxels]
    part: np.ndarray  # [voxels]
    part_object: np.ndarray  # [parts], from 0 with no gaps
    object_mm3: np.ndarray  # [objects], of the whole object, even where only some of it is here
    touching: np.ndarray  # [2, pairs], parts that touch, both ways round and in order of the first
    contact_mm2: np.ndarray  # [pairs]


@dataclass(frozen=True)
class Parts:
    """The same on the backend, in the search box's indices, with what the features need."""

    index: Array  # [voxels]
    part: Array  # [voxels]
    owner: Array  # [parts], among all `objects` in the box
    objects: int
    statistics: Statistics
    whole: Statistics
    """Of each part's whole object."""
    touching: Array
    contact_mm2: Array

    def candidates(self, box: SearchBox) -> Candidates:
        arrays = box.in_slabs(self.index), box.hu.take(self.index), self.part, self.touching, self.contact_mm2
        index, hu, part, touching, contact_mm2 = map(box.backend.to_host, arrays)
        _, first, owner = np.unique(box.backend.to_host(self.owner), return_index=True, return_inverse=True)
        object_mm3 = box.backend.to_host(self.whole.count)[first] * box.slabs.voxel_mm3
        return Candidates(index, hu, part, owner, object_mm3, touching, contact_mm2)


def _is_whole(xp: Any, reaches_zone: Array, count: Array, voxel_mm3: float) -> Array:
    return (reaches_zone > 0) & (count * voxel_mm3 <= WHOLE_UP_TO_MM3)


def _voxels(objects: Objects, box: SearchBox, zone: Zone | None, marked: np.ndarray) -> tuple[Array, Array]:
    """The index and the object of each candidate voxel."""
    backend, xp = box.backend, box.backend.xp
    wanted = objects.plausible if zone else xp.zeros(objects.objects, bool)
    if len(marked):
        wanted = wanted.copy()
        wanted[backend.upload(marked)] = True
    index, owner = objects.voxels(wanted)
    if zone is None:
        return index, owner
    inside = zone.holds(index)
    reaches_zone = backend.totals(owner, inside, objects.objects)
    if len(marked):
        reaches_zone[backend.upload(marked)] = 1
    is_whole = backend.elementwise(_is_whole, reaches_zone, objects.statistics.count, box.slabs.voxel_mm3)
    kept = xp.flatnonzero(inside | is_whole.take(owner))
    return index.take(kept), owner.take(kept)


def _ranked(xp: Any, height: Array, place: Array) -> Array:
    """A key that orders by height, and holds the place in its low half."""
    return (height.astype(np.int64) << 32) | place


def _highest(xp: Any, own_key: Array, best_key: Array) -> Array:
    return xp.maximum(own_key, best_key).astype(np.int32)


def _basins(box: SearchBox, index: Array, neighbours: Array, own: Array) -> Array:
    """A number that voxels share if always stepping to the highest neighbour takes them to the same summit."""
    backend = box.backend
    key = backend.elementwise(_ranked, box.smooth.take(index), own)
    best = key.take(neighbours.take(backend.constant(UPHILL), axis=0)).max(axis=0)
    return backend.roots(backend.elementwise(_highest, key, best)[None])


def _is_cut(xp: Any, count: Array, variance_mm2: Array, voxel_mm3: float) -> Array:
    return (count * voxel_mm3 > UNCUT_MM3) | (variance_mm2 > UNCUT_SPREAD_MM**2)


def _part_key(xp: Any, owner: Array, is_cut: Array, basin: Array, size: Array, cell: Array, voxel_mm3: float) -> Array:
    cut = ((basin.astype(np.int64) + 1) << GRID_BITS) | (cell * (size * voxel_mm3 > MAX_PART_MM3))
    return xp.where(is_cut, cut, owner)


def _pair_key(xp: Any, part: Array, other: Array) -> tuple[Array, Array]:
    return (part << 32) | other, part != other


def _unpaired(xp: Any, key: Array, first: Array, second: Array) -> None:
    first[...], second[...] = key >> 32, key - ((key >> 32) << 32)


def _contacts(box: SearchBox, part: Array, neighbours: Array) -> tuple[Array, Array]:
    """The parts that share a face, both ways round, and the area that they share."""
    backend, xp = box.backend, box.backend.xp
    others = part.take(neighbours.take(backend.constant(FACE_ROWS), axis=0))
    key, differs = backend.elementwise(_pair_key, part, others)
    faces = xp.flatnonzero(differs)
    key = key.take(faces)
    pairs = Groups.by(key, backend)
    face_mm2 = backend.upload(np.tile(box.slabs.voxel_mm3 / box.slabs.spacing_mm, 2))
    touching = xp.empty((2, len(pairs)), np.int64)
    backend.elementwise(_unpaired, key.take(pairs.example), *touching)
    return touching, backend.totals(pairs.of_row, face_mm2.take(faces // max(len(part), 1)), len(pairs))


def find_parts(objects: Objects, box: SearchBox, zone: Zone | None, marked: np.ndarray) -> Parts:
    """The candidates, with the `marked` objects among them whatever they look like.

    A large object is cut along the valleys between its bright spots, and a part that is still large along a grid, so
    that calcium in a coronary can be told from the aorta, bone or other artery that it is fused with.
    """
    backend, voxel_mm3, whole = box.backend, box.slabs.voxel_mm3, objects.statistics
    index, owner = _voxels(objects, box, zone, marked)
    own, neighbours = neighbours_or_self(index, box.shape, backend)
    basin = _basins(box, index, neighbours, own)
    basin_size = backend.totals(basin, backend.xp.ones(len(index)), len(index)).take(basin)
    size = box.voxels_in(GRID_MM)
    cell = box.cells(
        index, Cells(tuple(((box.low + box.slabs.phase) % size).tolist()), size, (1 << GRID_BITS // 3,) * 3)
    )
    is_cut = backend.elementwise(_is_cut, whole.count, total_variance(whole, box), voxel_mm3).take(owner)
    parts = Groups.by(backend.elementwise(_part_key, owner, is_cut, basin, basin_size, cell, voxel_mm3), backend)

    # Each voxel as a run and a piece of its own, and each part as an object.
    _, statistics = backend.statistics(box.hu, Runs(index, index + 1, own, parts.of_row, len(parts)))
    owner = owner.take(parts.example)
    of_whole = Statistics(whole.table.take(owner, axis=1))
    return Parts(
        index, parts.of_row, owner, objects.objects, statistics, of_whole, *_contacts(box, parts.of_row, neighbours)
    )
