"""How far a set of voxels spreads, in mm², from the sums in its statistics. Each voxel's own extent counts."""

import math
from collections.abc import Sequence
from typing import Any

from gpucad.backends.tables import COUNT, XX, XY, XZ, YY, YZ, ZZ, Array, Statistics, X, Y, Z
from gpucad.calcium.volume.search_box import SearchBox

VOXEL_VARIANCE = 1 / 12
"""Of a uniform spread over one voxel."""
LEAST_MM2 = 1e-6
"""A face of a mask's surface may have no area, and so no normal to measure along."""


def _variance(count: Array, total: Array, squares: Array, step_mm: float) -> Array:
    mean = total / count
    return (squares / count - mean * mean + VOXEL_VARIANCE) * (step_mm * step_mm)


def _total_variance(xp: Any, *values: Any) -> Array:
    sums, (dz, dy, dx) = values[:-3], values[-3:]
    along_z, along_y, along_x = (
        _variance(sums[COUNT], sums[a], sums[aa], step) for a, aa, step in ((Z, ZZ, dz), (Y, YY, dy), (X, XX, dx))
    )
    return along_z + along_y + along_x


def _covariance(values: tuple[Any, ...]) -> tuple[Array, ...]:
    """zz, yy, xx, zy, zx and yx, from the rows of the statistics and then the three steps."""
    sums, step = values[:-3], dict(zip((Z, Y, X), values[-3:], strict=True))
    count = sums[COUNT]
    return (
        *(_variance(count, sums[a], sums[aa], step[a]) for a, aa in ((Z, ZZ), (Y, YY), (X, XX))),
        *(
            (sums[ab] / count - sums[a] / count * (sums[b] / count)) * (step[a] * step[b])
            for a, b, ab in ((Z, Y, YZ), (Z, X, XZ), (Y, X, XY))
        ),
    )


def along(covariance: Sequence[Array], x: Array, y: Array, z: Array) -> Array:
    """The variance in a direction."""
    zz, yy, xx, zy, zx, yx = covariance
    return zz * z * z + yy * y * y + xx * x * x + 2 * (zy * z * y + zx * z * x + yx * y * x)


def _principal_variances(xp: Any, x: Array, y: Array, z: Array, *values: Any) -> tuple[Array, ...]:
    """The eigenvalues of the covariance by the trigonometric solution of its cubic, which needs no solver."""
    zz, yy, xx, zy, zx, yx = covariance = _covariance(values)
    mean = (zz + yy + xx) / 3
    a, b, c = zz - mean, yy - mean, xx - mean
    radius = xp.sqrt((a * a + b * b + c * c + 2 * (zy * zy + zx * zx + yx * yx)) / 6)
    determinant = a * (b * c - yx * yx) - zy * (zy * c - yx * zx) + zx * (zy * yx - b * zx)
    cosine = determinant / xp.maximum(2 * radius * radius * radius, 1e-30)
    angle = xp.arccos(xp.minimum(xp.maximum(cosine, -1), 1)) / 3
    largest, smallest = (mean + 2 * radius * xp.cos(angle + turn) for turn in (0.0, 2 * math.pi / 3))
    return largest, 3 * mean - largest - smallest, smallest, zz, xp.maximum(along(covariance, x, y, z), LEAST_MM2)


def total_variance(statistics: Statistics, box: SearchBox) -> Array:
    return box.backend.elementwise(_total_variance, *statistics.table, *box.slabs.spacing_mm.tolist())


def principal_variances(statistics: Statistics, box: SearchBox, direction: Array) -> tuple[Array, ...]:
    """Along the three principal axes, the longest first; then along z, and along a [3, n] direction."""
    return box.backend.elementwise(_principal_variances, *direction, *statistics.table, *box.slabs.spacing_mm.tolist())
