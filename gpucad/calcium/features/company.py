"""The calcium round a part, joined to it or not.

A plaque keeps company with others along an artery. A piece of a plate lies among others on the heart's surface, and a
streak beside the mass that casts it.
"""

from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.rows import in_chunks
from gpucad.backends.tables import Array
from gpucad.calcium.candidates.spread import along
from gpucad.learn.features import Columns

REACH_MM = 16.0
MOST_HEEDED = 256
"""Parts, the heaviest first. The rest are specks, of which a noisy scan has thousands."""
OWN_WEIGHT = 1.0
"""A part counts itself by this much more, so that one alone still has company."""
TRAITS = ("to_course", "to_mitral_ring", "to_aortic_valve", "near_heart_surface", "near_aortic_wall", "smoothed_peak")
SHAPE = ("weight", "outwards", "apart", "depth", "spread", "breadth", "height")
NAMES = tuple(f"company_{name}" for name in (*SHAPE, *TRAITS))
MOMENTS = 11
"""Rows before the traits: x, y, z, 1, minus half their squared sum, and the six products."""
SITE_ROWS = np.array([0, 1, 2, 4])


def _moments(xp: Any, x: Array, y: Array, z: Array, *out: Array) -> None:
    products = z * z, y * y, x * x, z * y, z * x, y * x
    for row, value in zip(out, (x, y, z, 0 * x + 1, -(x * x + y * y + z * z) / 2, *products), strict=True):
        row[...] = value


def _nearness(xp: Any, closeness: Array, own: Array) -> Array:
    """Falls from 1 to 0 at the reach. The two arguments sum to minus half the squared distance."""
    near = xp.maximum(closeness + (own + REACH_MM**2 / 2), 0)
    return near * near


def _mean(xp: Any, total: Array, own: Array, weight: Array) -> Array:
    scale = 4 / REACH_MM**4
    return (scale * total + OWN_WEIGHT * own) / (scale * weight + OWN_WEIGHT)


def _shape(xp: Any, weight: Array, *rows: Array) -> None:
    own, normal, (x, y, z, _, _, *products), out = rows[:3], rows[3:6], rows[6 : 6 + MOMENTS], rows[6 + MOMENTS :]
    means = z * z, y * y, x * x, z * y, z * x, y * x
    zz, yy, xx, zy, zx, yx = covariance = [product - mean for product, mean in zip(products, means, strict=True)]
    dx, dy, dz = x - own[0], y - own[1], z - own[2]
    area = zz * yy + zz * xx + yy * xx - zy * zy - zx * zx - yx * yx
    values = (
        xp.log(4 / REACH_MM**4 * weight + OWN_WEIGHT),
        xp.arcsinh(dx * normal[0] + dy * normal[1] + dz * normal[2]),
        *(xp.log(1 + squared) for squared in (dx * dx + dy * dy + dz * dz, along(covariance, *normal), zz + yy + xx)),
        xp.log(1 + area),
        xp.log(1 + zz),
    )
    for row, value in zip(out, values, strict=True):
        row[...] = value


def company(centre: Array, outward: Array, weight: Array, traits: Array, backend: Backend) -> Columns:
    """Weighted by nearness, and by each part's `weight`, which must be the same to the bit on every backend."""
    xp, count = backend.xp, len(weight)
    table = xp.empty((MOMENTS + len(TRAITS), count))
    table[MOMENTS:] = traits
    backend.elementwise(_moments, *centre[:3], *table[:MOMENTS])
    heaviest = xp.argsort(weight, kind="stable")[-MOST_HEEDED:]
    others = table.take(heaviest, axis=1)
    sites, weighted = others.take(backend.constant(SITE_ROWS), axis=0), (others * weight.take(heaviest)).T

    def sums(own: Array) -> Array:
        return backend.elementwise(_nearness, own[:, :4] @ sites, own[:, 4:]) @ weighted

    totals = in_chunks(sums, table[:5].T, 3 * 8 * MOST_HEEDED, backend).T
    means, shape = backend.elementwise(_mean, totals, table, totals[3]), xp.empty((len(SHAPE), count))
    backend.elementwise(_shape, totals[3], *centre[:3], *outward, *means[:MOMENTS], *shape)
    return {NAMES[: len(SHAPE)]: shape, NAMES[len(SHAPE) :]: means[MOMENTS:]}
