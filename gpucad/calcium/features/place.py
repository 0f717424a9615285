"""A candidate's position against the coronary courses, the valves and the aortic root."""

from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.tables import Array
from gpucad.calcium.anatomy import Anatomy
from gpucad.calcium.anatomy.aorta import STEP_MM, Tube
from gpucad.calcium.anatomy.landmarks import COURSE_ROWS, COURSES, ROWS, mitral_ring
from gpucad.calcium.scoring import ARTERIES
from gpucad.geometry import arc_lengths, interpolate, norm, unit
from gpucad.learn.features import Columns

SITES_A_LANDMARK = 5
"""Courses are resampled this much more finely than the shape model holds them, to about 1.5 mm."""
BRANCH_STARTS_MM = 40
"""A diagonal, marginal or posterior descending artery counts as starting this far along."""
SOFT_MM = {"course": 4, "nearest_course": 3, "offset": 5, "ring": 4, "valve": 10, "bifurcation": 4, "ostium": 8}
"""The distance at which each kind of feature turns from linear to logarithmic, and differences matter less."""

_COUNTS = SITES_A_LANDMARK * np.array(list(COURSES.values()))[:, None]
WIDTH = int(_COUNTS.max())
"""Each group of sites is padded to this many, by repeating its last."""
_SHARES = (np.arange(WIDTH) / (_COUNTS - 1)).clip(max=1)
_FIRST = np.array([ROWS[name].start - COURSE_ROWS.start for name in COURSES])[:, None]
_LAST = np.array([ROWS[name].stop - COURSE_ROWS.start - 1 for name in COURSES])[:, None]
_STARTS_MM = np.array([0 if name in ARTERIES else BRANCH_STARTS_MM for name in COURSES])[:, None]
RING, MITRAL_CENTRE, AORTIC_VALVE = range(len(COURSES), len(COURSES) + 3)
GROUP_SOFT_MM = np.array([SOFT_MM[kind] for kind in (*["course"] * len(COURSES), "ring", "valve", "valve")], float)[
    :, None
]
LCX = list(COURSES).index("LCX")


def xyz(prefix: str) -> tuple[str, ...]:
    return tuple(f"{prefix}_{axis}" for axis in "xyz")


def _sites(shape: np.ndarray) -> np.ndarray:
    """[5, groups * WIDTH]: x, y, z, minus half their squared sum, and the distance along a course."""
    landmarks = shape[COURSE_ROWS]
    arc = arc_lengths(landmarks)  # All the courses as one line, so that one call resamples them.
    lines = interpolate(arc[_FIRST] + _SHARES * (arc[_LAST] - arc[_FIRST]), arc, landmarks)
    sites, ring = np.zeros((len(GROUP_SOFT_MM), WIDTH, 5)), mitral_ring(shape)
    sites[:RING, :, :3], sites[RING, :, :3], sites[RING, : len(ring), :3] = lines, ring[-1], ring
    sites[MITRAL_CENTRE, :, :3], sites[AORTIC_VALVE, :, :3] = ring.sum(axis=0) / len(ring), shape[ROWS["aortic_valve"]]
    sites[..., 3] = norm(sites[..., :3]) ** 2 / -2
    sites[:RING, 1:, 4] = norm(lines[:, 1:] - lines[:, :-1]).cumsum(axis=1)
    sites[:RING, :, 4] += _STARTS_MM
    return np.ascontiguousarray(sites.reshape(-1, 5).T)


def _from_ostia(shape: np.ndarray) -> np.ndarray:
    """[7, 4]: affines to the distance past the left main's end, and the offsets from that and from the right ostium."""
    left_main, right_ostium = shape[ROWS["LM"]], shape[ROWS["RCA"].start]
    onwards = unit(left_main[-1] - left_main[0]) / SOFT_MM["bifurcation"]
    affines = np.empty((7, 4))
    affines[0, :3], affines[0, 3] = onwards, -onwards @ left_main[-1]
    affines[1:4, :3] = affines[4:, :3] = np.eye(3) / SOFT_MM["ostium"]
    affines[1:4, 3], affines[4:, 3] = left_main[-1] / -SOFT_MM["ostium"], right_ostium / -SOFT_MM["ostium"]
    return affines


def _distance(xp: Any, closeness: Array, x: Array, y: Array, z: Array, soft_mm: Array) -> tuple[Array, Array]:
    distance = xp.sqrt(xp.maximum(x * x + y * y + z * z - 2 * closeness, 0))
    return distance, xp.arcsinh(distance / soft_mm)


def _soft_difference(xp: Any, a: Array, b: Array, soft_mm: float) -> Array:
    return xp.arcsinh((a - b) / soft_mm)


def _soft_distance(xp: Any, x: Array, y: Array, z: Array, ax: Array, ay: Array, az: Array, soft_mm: float) -> Array:
    return xp.arcsinh(xp.sqrt((x - ax) * (x - ax) + (y - ay) * (y - ay) + (z - az) * (z - az)) / soft_mm)


def _slice_weights(xp: Any, z: Array, heights: Array, lowest: float, highest: float) -> Array:
    return xp.maximum(1 - xp.abs(xp.minimum(xp.maximum(z, lowest), highest) - heights) / STEP_MM, 0)


def _axis_at(tube: Tube, z: Array, backend: Backend) -> Array:
    """[3, n]: `Tube.centre_at`, as a product."""
    centres, ends = backend.upload(tube.centres), tube.centres[[0, -1], 2].tolist()
    return centres.T @ backend.elementwise(_slice_weights, z, centres[:, 2:], *ends)


def place(centre: Array, anatomy: Anatomy, backend: Backend) -> Columns:
    """`centre` is [4, n]: x, y, z and 1."""
    xp, sites, (x, y, z) = backend.xp, backend.upload(_sites(anatomy.shape)), centre[:3]
    closeness = centre.T @ sites[:4]
    nearest = sites.take(closeness[:, : RING * WIDTH].argmax(axis=1), axis=1)
    closest = closeness.reshape(len(x), len(GROUP_SOFT_MM), WIDTH).max(axis=2).T
    distance, soft = backend.elementwise(_distance, closest, x, y, z, backend.constant(GROUP_SOFT_MM))
    from_ostia = xp.arcsinh(backend.upload(_from_ostia(anatomy.shape)) @ centre)
    root_axis = _axis_at(anatomy.ascending, z, backend)
    return {
        tuple(f"to_{name}" for name in COURSES): soft[:RING],
        "to_course": backend.elementwise(_soft_distance, x, y, z, *nearest[:3], SOFT_MM["nearest_course"]),
        "along_course": nearest[4],
        xyz("from_course"): backend.elementwise(_soft_difference, centre[:3], nearest[:3], SOFT_MM["offset"]),
        "to_mitral_ring": soft[RING],
        "ring_less_lcx": backend.elementwise(_soft_difference, distance[RING], distance[LCX], SOFT_MM["ring"]),
        ("to_mitral_centre", "to_aortic_valve"): soft[MITRAL_CENTRE:],
        ("past_bifurcation", *xyz("from_bifurcation"), *xyz("from_right_ostium")): from_ostia,
        "to_root_axis": backend.elementwise(_soft_distance, x, y, z, *root_axis, SOFT_MM["valve"]),
    }
