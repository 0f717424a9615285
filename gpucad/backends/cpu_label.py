"""NumPy twins of kernels/label.cu and kernels/statistics.cu."""

import numpy as np

from gpucad.backends.tables import COUNT, LAST_INDEX, PEAK, XZ, YZ, ZZ, Runs, Statistics, X, Y, Z, run_voxels
from gpucad.backends.threads import thread_map
from gpucad.geometry import spans
from gpucad.graphs import components

CHUNK_VOXELS = 1 << 21
CHUNK_RUNS = 1 << 16


class _Slab:
    """The runs of some slices, in a frame with an empty column and row so that neighbours never wrap."""

    def __init__(self, volume: np.ndarray, threshold: int) -> None:
        nz, ny, nx = volume.shape
        self.row, self.plane = nx + 1, (nx + 1) * (ny + 1)
        # A spare row in front and a spare slice behind keep every look-up inside the array.
        lead = self.row + 1
        on = np.zeros(-(-(lead + (nz + 1) * self.plane + self.row) // 64) * 64, bool)
        np.greater_equal(volume, threshold, out=on[lead:][: nz * self.plane].reshape(nz, ny + 1, -1)[:, :ny, :nx])
        changes = np.zeros_like(on)
        np.not_equal(on[1:], on[:-1], out=changes[1:])
        edges = np.flatnonzero(changes)
        self.start, self.stop = edges[::2].copy(), edges[1::2].copy()
        self.words = np.packbits(changes, bitorder="little").view("<u4")
        self.totals = np.cumsum(np.bitwise_count(self.words), dtype=np.int32)
        rows = (self.start - lead) // self.row
        self.shift = lead + rows + rows // (ny + 1) * nx

    def _edges_before(self, position: np.ndarray) -> np.ndarray:
        word = position >> 5
        return self.totals.take(word) - np.bitwise_count(self.words.take(word) >> (position & 31).astype(np.uint32))

    def touching(self, offset: int, runs: int) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of one of the first `runs` runs and a run that it touches in the row `offset` further on."""
        first = self._edges_before(self.start[:runs] + offset) >> 1
        end = (self._edges_before(self.stop[:runs] + (offset + 1)) + 1) >> 1
        some = np.flatnonzero(end > first)
        first, end = first.take(some), end.take(some)
        several = np.flatnonzero(end > first + 1)
        first_more, end = first.take(several) + 1, end.take(several)
        return (
            np.concatenate([some, np.repeat(some.take(several), end - first_more)]),
            np.concatenate([first, run_voxels(first_more, end)]),
        )


def _label_slices(volume: np.ndarray, threshold: int, span: slice) -> tuple[np.ndarray, ...]:
    """Runs and pieces of `span`, and links between pieces. Links reach into the slice after it."""
    slab = _Slab(volume[span.start : span.stop + 1], threshold)
    runs = len(slab.start)
    own = int(np.searchsorted(slab.start, (span.stop - span.start) * slab.plane))
    _, piece = components(runs, *slab.touching(slab.row, runs))
    pairs = [slab.touching(slab.plane + dy * slab.row, own) for dy in (-1, 0, 1)]
    links = np.stack([piece.take(np.concatenate(side)) for side in zip(*pairs, strict=True)])
    shift = slab.shift[:own] - span.start * volume[0].size
    return (slab.start[:own] - shift).astype(np.int32), (slab.stop[:own] - shift).astype(np.int32), piece[:own], links


def label(volume: np.ndarray, threshold: int) -> Runs:
    """Label voxels of at least `threshold`: 8-connected pieces and 26-connected objects, both in scan order."""
    chunks = spans(len(volume), max(CHUNK_VOXELS // volume[0].size, 4))
    start, stop, piece, links = zip(
        *thread_map(lambda span: _label_slices(volume, threshold, span), chunks), strict=True
    )
    # Pieces are numbered in scan order, so those of a chunk's extra slice get the next chunk's first numbers.
    base = np.cumsum([0, *(part.max(initial=-1) + 1 for part in piece)], dtype=np.int32)
    joined = np.concatenate([part + low for part, low in zip(links, base, strict=False)], axis=1)
    objects, piece_object = components(int(base[-1]), *joined)
    pieces = np.concatenate([part + low for part, low in zip(piece, base, strict=False)])
    return Runs(np.concatenate(start), np.concatenate(stop), pieces, piece_object, objects)


def _fold(columns: list[np.ndarray], group: np.ndarray, table: np.ndarray) -> None:
    for row, values in enumerate(columns):
        (np.maximum if row == PEAK else np.add).at(table[row], group, values)


def statistics(volume: np.ndarray, runs: Runs) -> tuple[Statistics, Statistics]:
    """Count, peak and moments of every piece and every object."""
    _, ny, nx = volume.shape
    flat = volume.ravel()

    def measure(span: slice) -> tuple[int, np.ndarray]:
        start, stop = runs.start[span], runs.stop[span]
        n = (stop - start).astype(np.int64)
        index = run_voxels(start, stop)
        hu = flat.take(index).astype(np.int64)
        ends = np.cumsum(n)
        sum_hu = np.diff(np.cumsum(hu).take(ends - 1), prepend=0)
        hu <<= 32
        hu -= index
        peak = np.maximum.reduceat(hu, ends - n) + ((32768 << 32) + LAST_INDEX)
        row = start // nx
        x, y = (start - row * nx).astype(np.int64), (row - row // ny * ny).astype(np.int64)
        steps = n * (n - 1) >> 1
        sum_x, sum_y = n * x + steps, n * y
        sum_xx = x * (sum_x + steps) + steps * (2 * n - 1) // 3
        low = int(runs.piece[span].min())
        piece = (runs.piece[span] - low).astype(np.intp)
        table = np.zeros((Z, piece.max() + 1), np.int64)
        _fold([n, peak, sum_hu, sum_x, sum_y, sum_xx, sum_x * y, sum_y * y], piece, table)
        return low, table

    pieces = np.zeros((Z, len(runs.piece_object)), np.int64)
    for low, table in thread_map(measure, spans(len(runs.start), CHUNK_RUNS)):
        part = pieces[:, low : low + table.shape[1]]
        peak = np.maximum(part[PEAK], table[PEAK])
        part += table
        part[PEAK] = peak
    z = Statistics(pieces).peak_index // (ny * nx)
    with_z = {Z: pieces[COUNT] * z, XZ: pieces[X] * z, YZ: pieces[Y] * z, ZZ: pieces[COUNT] * z * z}
    objects = np.zeros((ZZ + 1, runs.objects), np.int64)
    _fold([*pieces, *with_z.values()], runs.piece_object.astype(np.intp), objects)
    return Statistics(pieces), Statistics(objects)
