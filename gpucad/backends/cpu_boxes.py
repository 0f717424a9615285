"""NumPy twins of kernels/integral.cu and kernels/box_features.cu."""

import numpy as np

from gpucad.backends.tables import Boxes, integral_shape
from gpucad.backends.threads import thread_count, thread_map
from gpucad.geometry import spans

CHUNK_LOOKUPS = 1 << 16


def integral_volume(volume: np.ndarray) -> np.ndarray:
    """`out[z, y, x] = sum(clip(volume[:z, :y, :x], -1024, 3071) + 1024)`, wrapping in uint32."""
    nz, ny, nx = volume.shape
    out = np.empty(integral_shape(volume.shape), np.uint32)
    out[0] = out[:, 0] = 0
    width = out.shape[2]

    def sum_x_and_z(rows: slice) -> None:
        # NumPy's cumsum takes one element at a time. Summing neighbours first lets it take two, as one uint64:
        # the even lane then holds the sums that end on even columns, and the odd lane the others.
        values = np.full((rows.stop - rows.start, width), -1024, np.int16)
        pairs, wide = np.zeros(values.size, np.int16), np.empty(values.shape, np.uint32)
        flat, lanes = values.ravel(), wide.view(np.uint64)
        for z in range(nz):
            np.clip(volume[z, rows], np.int16(-1024), np.int16(3071), out=values[:, 1 : nx + 1])
            np.add(flat[1:], flat[:-1], out=pairs[1:])
            pairs[::width] = -2048
            np.add(pairs, 2048, out=wide.ravel(), casting="unsafe")
            np.cumsum(lanes, axis=1, out=lanes)
            np.add(out[z, 1:][rows], wide, out=out[z + 1, 1:][rows])

    def sum_y(slices: slice) -> None:
        part = out[1:][slices]
        for y in range(1, ny):
            np.add(part[:, y + 1], part[:, y], out=part[:, y + 1])

    threads = thread_count() if volume.size > 1 << 20 else 1
    thread_map(sum_x_and_z, spans(ny, -(-ny // threads)))
    sum_y(slice(None))
    return out


def box_features(integral: np.ndarray, shape: tuple[int, ...], index: np.ndarray, boxes: Boxes) -> np.ndarray:
    """Each feature of `boxes` at each flat index, as float64 [points, features].

    A box is cut to the volume. One that lies wholly outside becomes the outermost layer of voxels.
    """
    flat, zyx = integral.ravel(), np.unravel_index(index, shape)
    strides = integral[0].size, integral.shape[2], 1
    # Per axis, a table of every box's clipped ends at every position.
    ends = []
    for axis, size in enumerate(shape):
        reach = np.arange(size)[:, None] + boxes.extents[:, axis].T[:, None]
        low, high = reach[0].clip(0, size - 1), reach[1].clip(1, size)
        ends.append((low * strides[axis], high * strides[axis], (high - low).astype(np.float64)))
    out = np.zeros((len(index), len(boxes.first_box) - 1))
    per_feature = np.diff(boxes.first_box)

    def evaluate(span: slice) -> None:
        z, y, x = ([table[zyx[axis][span]] for table in ends[axis]] for axis in range(3))
        total = np.zeros(z[0].shape, np.uint32)
        for i, j in np.ndindex(2, 2):
            row = z[i] + y[j]
            total += flat.take(row + x[i == j])
            total -= flat.take(row + x[i != j])
        terms = boxes.weights * (total / (z[2] * y[2] * x[2]) - 1024.0)
        for k in range(per_feature.max()):  # In the kernel's order, so that sums round alike.
            features = np.flatnonzero(per_feature > k)
            out[span, features] += terms[:, boxes.first_box[features] + k]

    thread_map(evaluate, spans(len(index), CHUNK_LOOKUPS // len(boxes.weights)))
    return out
