"""The CuPy backend: launch code for the files in kernels/."""

from collections.abc import Callable, Iterable
from importlib.resources import files
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpucad.backends.base import Estimators
from gpucad.backends.cpu import CpuBackend
from gpucad.backends.tables import ZZ, Array, Boxes, Runs, Statistics, Z, integral_shape, ray_directions

BLOCK = 256
BAND = 16  # As in integral.cu.
# Without fused multiply-adds, double sums round exactly as NumPy's do.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")


class CudaBackend:
    name = "cuda"

    def __init__(self, cupy: Any) -> None:
        self.xp = cupy
        self._modules: dict[str, Any] = {}

    def describe(self) -> str:
        card = self.xp.cuda.runtime.getDeviceProperties(self.xp.cuda.runtime.getDevice())["name"].decode()
        return f"CuPy {self.xp.__version__} on {card}"

    def upload(self, array: Array) -> Array:
        return self.xp.asarray(array)

    def to_host(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return [function(item) for item in items]

    def elapsed(self, call: Callable[[], Any]) -> float:
        start, end = self.xp.cuda.Event(), self.xp.cuda.Event()
        self.xp.cuda.Stream.null.synchronize()
        start.record()
        call()
        end.record()
        end.synchronize()
        return float(self.xp.cuda.get_elapsed_time(start, end)) / 1000

    def estimators(self) -> Estimators:
        """cuML's classifiers where that extra is installed, and otherwise scikit-learn's."""
        if find_spec("cuml") is None:
            return CpuBackend().estimators()
        from cuml.neighbors import NearestNeighbors
        from cuml.svm import SVC

        return SimpleNamespace(NearestNeighbors=NearestNeighbors, SVC=SVC)

    def _launch(self, kernel: str, threads: int, *arguments: Any, rows: int = 1) -> None:
        """Run `file.function` on `rows` x `threads` threads. Every scalar parameter of ours is an `int`."""
        if not threads:
            return
        file, function = kernel.split(".")
        if file not in self._modules:
            code = (files("gpucad.kernels") / f"{file}.cu").read_text(encoding="utf-8")
            self._modules[file] = self.xp.RawModule(code=code, options=COMPILE_OPTIONS)
        packed = tuple(np.int32(value) if isinstance(value, int | np.integer) else value for value in arguments)
        self._modules[file].get_function(function)((-(-threads // BLOCK), rows), (BLOCK,), packed)

    def _aligned(self, volume: Array) -> Array:
        volume = self.xp.ascontiguousarray(volume, dtype=np.int16)
        return volume.copy() if volume.data.ptr % 16 else volume

    def label(self, volume: Array, threshold: int) -> Runs:
        xp, (_, ny, nx) = self.xp, volume.shape
        words = -(-volume.size // 32)
        begins, ends = xp.empty((2, words), np.uint32)
        counts = xp.empty(words, np.int32)
        self._launch("label.mark_runs", words, self._aligned(volume), volume.size, nx, threshold, begins, ends, counts)
        totals = xp.cumsum(counts, dtype=np.int32)
        runs = int(totals[-1])
        start, stop, piece = (xp.empty(runs, np.int32) for _ in range(3))
        if not runs:
            return Runs(start, stop, piece, xp.empty(0, np.int32), 0)
        parent, root, is_root = xp.empty((3, 2 * runs), np.int32)
        self._launch("label.list_runs", words, begins, ends, totals, words, runs, start, stop, parent)
        self._launch("label.link_runs", runs, begins, totals, start, stop, runs, ny, nx, parent, rows=4)
        self._launch("label.find_roots", runs, parent, runs, root, is_root, rows=2)
        rank = xp.cumsum(is_root, dtype=np.int32)
        pieces, both = self.to_host(rank[runs - 1 :: runs]).tolist()
        piece_object = xp.empty(pieces, np.int32)
        self._launch("label.number_runs", runs, root, rank, runs, piece, piece_object)
        return Runs(start, stop, piece, piece_object, both - pieces)

    def statistics(self, volume: Array, runs: Runs) -> tuple[Statistics, Statistics]:
        _, ny, nx = volume.shape
        count, pieces = len(runs.start), len(runs.piece_object)
        tables = self.xp.zeros(Z * pieces + (ZZ + 1) * runs.objects, np.uint64)
        of_pieces, of_objects = tables[: Z * pieces], tables[Z * pieces :]
        source = self._aligned(volume), runs.start, runs.stop, runs.piece
        self._launch("statistics.measure_pieces", count, *source, count, pieces, ny, nx, of_pieces)
        sizes = pieces, runs.objects, ny * nx
        self._launch("statistics.measure_objects", pieces, of_pieces, runs.piece_object, *sizes, of_objects)
        first, second = np.split(self.to_host(tables).view(np.int64), [Z * pieces])
        return Statistics(first.reshape(Z, pieces)), Statistics(second.reshape(ZZ + 1, runs.objects))

    def integral_volume(self, volume: Array) -> Array:
        nz, ny, nx = volume.shape
        out = self.xp.empty(integral_shape(volume.shape), np.uint32)
        width, bands = out.shape[2], -(-ny // BAND)
        carries = self.xp.empty((nz, bands, width), np.uint32)
        self._launch("integral.sum_bands", 32 * nz * bands, self._aligned(volume), nz, ny, nx, width, bands, out)
        self._launch("integral.carry_bands", nz * width, out, nz, ny, width, bands, carries)
        self._launch("integral.sum_slices", (ny + 1) * width // 4, carries, nz, ny, width, bands, out)
        return out

    def box_features(self, integral: Array, shape: tuple[int, ...], points_zyx: np.ndarray, boxes: Boxes) -> np.ndarray:
        out = self.xp.empty((len(points_zyx), len(boxes.first_box) - 1), np.float64)
        tables = np.ascontiguousarray(points_zyx, np.int32), boxes.extents, boxes.weights, boxes.first_box
        sizes = *out.shape, *shape, integral.shape[2]
        self._launch("box_features.box_features", out.size, integral, *map(self.xp.asarray, tables), *sizes, out)
        return self.to_host(out)

    def sample_sections(self, volume: Array, planes: np.ndarray, rays: int) -> np.ndarray:
        out = self.xp.empty((5, len(planes), rays), np.float32)
        tables = map(self.xp.asarray, (np.ascontiguousarray(planes, np.float32), ray_directions(rays)))
        sizes = len(planes), rays, *volume.shape
        self._launch("sections.sample_sections", len(planes) * rays, self._aligned(volume), *tables, *sizes, out)
        return self.to_host(out)
