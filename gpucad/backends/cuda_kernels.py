"""Launch code for the files in kernels/. CuPy checks no argument, so each is given its type and layout here."""

from dataclasses import dataclass, field
from functools import lru_cache
from importlib.resources import files
from typing import Any

import numpy as np

from gpucad.backends.tables import ZZ, Array, Boxes, Lattice, Runs, Statistics, Z, integral_shape, ray_directions

BLOCK = 256
BAND = 16  # As in integral.cu.
# Without fused multiply-adds, double sums round exactly as NumPy's do.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")

_int32 = lru_cache(maxsize=1024)(np.int32)  # Making a NumPy scalar takes five times as long as finding one.


@dataclass
class Kernels:
    xp: Any
    _compiled: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """Modules by file, and kernels by `file.function`."""

    def constant(self, array: np.ndarray) -> Array:
        raise NotImplementedError

    def _kernel(self, name: str) -> Any:
        file, function = name.split(".")
        if file not in self._compiled:
            code = (files("gpucad.kernels") / f"{file}.cu").read_text(encoding="utf-8")
            self._compiled[file] = self.xp.RawModule(code=code, options=COMPILE_OPTIONS)
        return self._compiled.setdefault(name, self._compiled[file].get_function(function))

    def _launch(self, name: str, threads: int, *arguments: Any, rows: int = 1) -> None:
        """Run `file.function` on `rows` x `threads` threads. Every scalar parameter of ours is an `int`."""
        if threads:
            packed = tuple([value if isinstance(value, self.xp.ndarray) else _int32(value) for value in arguments])
            (self._compiled.get(name) or self._kernel(name))((-(-threads // BLOCK), rows), (BLOCK,), packed)

    def _aligned(self, volume: Array) -> Array:
        """For kernels that read 16 bytes at a time."""
        volume = self.xp.ascontiguousarray(volume, np.int16)
        return volume.copy() if volume.data.ptr % 16 else volume

    def label(self, volume: Array, threshold: int) -> Runs:
        xp, (_, ny, nx) = self.xp, volume.shape
        words = -(-volume.size // 32)
        begins, ends, counts = xp.empty(words, np.uint32), xp.empty(words, np.uint32), xp.empty(words, np.int32)
        self._launch("label.mark_runs", words, self._aligned(volume), volume.size, nx, threshold, begins, ends, counts)
        totals = counts.cumsum(dtype=np.int32)
        runs = int(totals[-1])
        start, stop, piece = (xp.empty(runs, np.int32) for _ in range(3))
        if not runs:
            return Runs(start, stop, piece, xp.empty(0, np.int32), 0)
        parent, root, is_root = (xp.empty(2 * runs, np.int32) for _ in range(3))
        self._launch("label.list_runs", words, begins, ends, totals, words, runs, start, stop, parent)
        self._launch("label.link_runs", runs, begins, totals, start, stop, runs, ny, nx, parent, rows=4)
        self._launch("label.find_roots", runs, parent, runs, root, is_root, rows=2)
        rank = is_root.cumsum(dtype=np.int32)
        pieces, both = rank[runs - 1 :: runs].get().tolist()
        piece_object = xp.empty(pieces, np.int32)
        self._launch("label.number_runs", runs, root, rank, runs, piece, piece_object)
        return Runs(start, stop, piece, piece_object, both - pieces)

    def statistics(self, volume: Array, runs: Runs) -> tuple[Statistics, Statistics]:
        xp, (_, ny, nx) = self.xp, volume.shape
        count, pieces = len(runs.start), len(runs.piece_object)
        tables = xp.zeros(Z * pieces + (ZZ + 1) * runs.objects, np.uint64)
        of_pieces, of_objects = tables[: Z * pieces], tables[Z * pieces :]
        start, stop, piece, piece_object = (
            xp.ascontiguousarray(column, np.int32) for column in (runs.start, runs.stop, runs.piece, runs.piece_object)
        )
        volume = xp.ascontiguousarray(volume, np.int16)
        self._launch("statistics.measure_pieces", count, volume, start, stop, piece, count, pieces, ny, nx, of_pieces)
        sizes = pieces, runs.objects, ny * nx
        self._launch("statistics.measure_objects", pieces, of_pieces, piece_object, *sizes, of_objects)
        return (
            Statistics(of_pieces.view(np.int64).reshape(Z, pieces)),
            Statistics(of_objects.view(np.int64).reshape(ZZ + 1, runs.objects)),
        )

    def integral_volume(self, volume: Array) -> Array:
        nz, ny, nx = volume.shape
        out = self.xp.empty(integral_shape(volume.shape), np.uint32)
        width, bands = out.shape[2], -(-ny // BAND)
        carries = self.xp.empty((nz, bands, width), np.uint32)
        self._launch("integral.sum_bands", 32 * nz * bands, self._aligned(volume), nz, ny, nx, width, bands, out)
        self._launch("integral.carry_bands", nz * width, out, nz, ny, width, bands, carries)
        self._launch("integral.sum_slices", (ny + 1) * width // 4, carries, nz, ny, width, bands, out)
        return out

    def box_features(self, integral: Array, shape: tuple[int, ...], index: Array, boxes: Boxes) -> Array:
        out = self.xp.empty((len(index), len(boxes.first_box) - 1), np.float64)
        tables = map(self.constant, (boxes.extents, boxes.weights, boxes.first_box))
        index, sizes = self.xp.ascontiguousarray(index, np.int64), (*out.shape, *shape, integral.shape[2])
        self._launch("box_features.box_features", out.size, integral, index, *tables, *sizes, out)
        return out

    def sample(self, lattice: Lattice, anchors: Array, offsets: Array) -> Array:
        (volume, to_index, first), packed, each = lattice, self.xp.ascontiguousarray, offsets.shape[-2]
        out = self.xp.empty((*anchors.shape[:-1], each), np.int16)
        tables = packed(anchors, np.float64), packed(offsets, np.float64)
        sizes = anchors.size // 3, each, offsets.ndim == 2
        self._launch("sample.sample", out.size, volume, to_index, *first, *volume.shape, *tables, *sizes, out)
        return out

    def regress(self, lattice: Lattice, anchors: Array, offsets: Array, table: Array, weights: Array) -> Array:
        (volume, to_index, first), (points, tries, _) = lattice, anchors.shape
        out = self.xp.empty((points, tries, 4))
        tables = [self.xp.ascontiguousarray(each, np.float64) for each in (anchors, offsets, table, weights)]
        sizes = points, tries, len(offsets), *table.shape
        self._launch(
            "sample.regress", 32 * points * tries, volume, to_index, *first, *volume.shape, *tables, *sizes, out
        )
        return out

    def sample_sections(self, volume: Array, planes: Array, rays: int) -> Array:
        out = self.xp.empty((5, len(planes), rays), np.float32)
        tables = self.xp.ascontiguousarray(planes, np.float32), self.xp.asarray(ray_directions(rays))
        sizes = len(planes), rays, *volume.shape
        self._launch("sections.sample_sections", len(planes) * rays, self._aligned(volume), *tables, *sizes, out)
        return out

    def neighbours(self, index: Array, shape: tuple[int, ...]) -> Array:
        count = len(index)
        table, index = self.xp.empty((26, count + 1), np.int32), self.xp.ascontiguousarray(index, np.int64)
        self._launch("neighbours.find_neighbours", count + 1, index, count, *shape[1:], table, rows=26)
        return table

    def roots(self, links: Array) -> Array:
        xp, (rows, nodes) = self.xp, links.shape
        parent, root, is_root = xp.arange(nodes, dtype=np.int32), xp.empty(nodes, np.int32), xp.empty(nodes, np.int32)
        self._launch("label.link_nodes", nodes, xp.ascontiguousarray(links, np.int32), nodes, parent, rows=rows)
        self._launch("label.find_roots", nodes, parent, nodes, root, is_root)
        return root

    def totals(self, group: Array, values: Array, groups: int) -> Array:
        """CuPy's own `bincount` waits for the device twice, to check its argument."""
        sums = self.xp.zeros((*values.shape[:-1], groups))
        if sums.size:
            self.xp.add.at(sums, (..., group), values)
        return sums
