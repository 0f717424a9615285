"""The tissue round a candidate. Coronary calcium lies in fat; that of aorta and valves has blood beside it."""

from typing import Any

import numpy as np

from gpucad.backends.tables import Array
from gpucad.calcium.candidates.parts import Parts
from gpucad.calcium.volume.search_box import MAX_SMOOTHED_HU, SearchBox
from gpucad.geometry import sphere_directions
from gpucad.learn.features import Columns
from gpucad.scan import AIR_HU

RINGS_MM, SHELLS_MM = (2.0, 3.5, 5.0, 7.0, 10.0, 14.0), (4.0, 8.0, 13.0)
NEAR_RINGS = 4
"""These lie within the fat that a coronary runs in."""
RAYS, SHELL_POINTS = 16, 24
STEPS_MM = (-10, -6, -3, 3, 6, 10)
CONTACT_MM = (1.6, 3.2)
"""Just past a lesion's blurred edge, and twice that."""
LUNG_HU, DENSE_HU = -300, 150
NO_LUNG_MM = 20
"""Stands for the distance to lung where none is met."""
DARKEST_FROM_HU = -600
"""A moving edge leaves a bright rim in the heart, and beside it a patch darker than lung. Lighter ones count alike."""

_ANGLES = np.linspace(0, 2 * np.pi, RAYS, endpoint=False)
DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES), 0 * _ANGLES], axis=1)
_GROUPS = [
    *np.multiply.outer(RINGS_MM, DIRECTIONS),
    *np.multiply.outer(SHELLS_MM, sphere_directions(SHELL_POINTS)),
    np.multiply.outer(STEPS_MM, [0, 0, 1.0]),
]
OFFSETS_MM = np.vstack(_GROUPS)
"""Rings within the slice, then shells, then steps upwards."""
RINGS_END, SHELLS_END = RAYS * len(RINGS_MM), len(OFFSETS_MM) - len(STEPS_MM)
_SIZES = np.array([len(group) for group in _GROUPS])
GROUP_MEANS = (np.eye(len(_GROUPS)) / _SIZES).repeat(_SIZES, axis=0)[:, :-1].astype(np.float32)
"""[offsets, rings + shells]."""
RADII_MM = np.repeat([*RINGS_MM, *SHELLS_MM], _SIZES[:-1]).astype(np.float32)
STEP_COLUMN_MM = np.array(STEPS_MM, float)[:, None]


def _fat(xp: Any, hu: Array) -> Array:
    """From 0 at 10 HU to 1 at -60, and 0 again in lung."""
    return xp.minimum(xp.maximum((10 - hu.astype(np.float32)) / 70, 0), 1) * (hu > -200)


def _tone(xp: Any, hu: Array) -> Array:
    """HU with the range from fat to blood stretched, and lung and bone compressed."""
    return xp.arcsinh((hu.astype(np.float32) + 20) / 70).astype(np.float64)


def _kinds() -> np.ndarray:
    hu = np.roll(np.arange(AIR_HU, MAX_SMOOTHED_HU + 1), AIR_HU)  # Negative HU then index it from the end.
    return np.array([_fat(np, hu), hu < LUNG_HU, hu > DENSE_HU], np.float32)


KINDS, KIND_OF_HU = ("fat", "lung", "dense"), _kinds()
RING_NAMES = tuple(f"{kind}_ring_{radius:g}" for radius in RINGS_MM for kind in (*KINDS, "low", "median"))
SHELL_NAMES = tuple(f"{kind}_shell_{radius:g}" for radius in SHELLS_MM for kind in KINDS)
LINE_NAMES = tuple(f"{line}_{step:+d}" for step in STEPS_MM for line in ("out", "off_aorta", "up"))
CONTACT_NAMES = tuple(f"touches_{kind}_{reach:g}" for reach in CONTACT_MM for kind in ("lung", "fat"))


def _opposite_rays(xp: Any, one: Array, other: Array, fat: Array, blood: Array, both_sides: Array) -> None:
    """From the darkest value along each of two rays."""
    fats = _fat(xp, one), _fat(xp, other)
    fat[...], both_sides[...] = (fats[0] + fats[1]) / 2, xp.minimum(*fats)
    blood[...] = ((one > 0).astype(np.float32) + (other > 0)) / 2


def _radius_of_lung(xp: Any, hu: Array, radius_mm: Array) -> Array:
    return xp.where(hu < LUNG_HU, radius_mm, np.float32(NO_LUNG_MM))


def _dark_patch(xp: Any, to_lung_mm: Array, near: Array, far: Array) -> tuple[Array, ...]:
    near, far = (xp.minimum(hu, DARKEST_FROM_HU).astype(np.float64) for hu in (near, far))
    return xp.log(to_lung_mm.astype(np.float64)), near, near - far


def _across_walls(box: SearchBox, peak: Array, outward: Array, from_aorta: Array, upwards: Array) -> Array:
    """[steps * 3, n]: tones along the heart's normal, the aorta's, and z."""
    backend, xp = box.backend, box.backend.xp
    steps, (count, _) = backend.constant(STEP_COLUMN_MM), peak.shape
    lines = [box.smooth_around(peak, steps * box.in_voxels(normal).T[:, None]) for normal in (outward, from_aorta)]
    return backend.elementwise(_tone, xp.stack([*lines, upwards], axis=2)).reshape(count, len(LINE_NAMES)).T


def surroundings(box: SearchBox, peak: Array, outward: Array, from_aorta: Array) -> Columns:
    """From the smoothed image round [n, 3] voxels: on rings and shells, and along [3, n] normals of heart and aorta."""
    backend, xp, count = box.backend, box.backend.xp, len(peak)
    hu = box.smooth_around(peak, backend.upload(box.slabs.index(OFFSETS_MM)))
    shares = backend.constant(KIND_OF_HU).take(hu, axis=1) @ backend.constant(GROUP_MEANS)
    shares = xp.ascontiguousarray(shares.transpose(2, 0, 1), np.float64)  # [rings + shells, kinds, n]

    rings = hu[:, :RINGS_END].reshape(count, len(RINGS_MM), RAYS)
    ordered = xp.sort(rings, axis=2)
    low_and_median = backend.elementwise(_tone, ordered[..., 1 : RAYS // 2 + 1 : RAYS // 2 - 1]).transpose(1, 2, 0)
    by_ring = xp.concatenate([shares[: len(RINGS_MM)], low_and_median], axis=1)

    darkest, by_pair = rings[:, :NEAR_RINGS].min(axis=1), xp.empty((3, count, RAYS // 2))
    backend.elementwise(_opposite_rays, darkest[:, : RAYS // 2], darkest[:, RAYS // 2 :], *by_pair)
    to_lung = backend.elementwise(_radius_of_lung, hu[:, :SHELLS_END], backend.constant(RADII_MM)).min(axis=1)
    dark = backend.elementwise(_dark_patch, to_lung, darkest.min(axis=1), ordered[:, NEAR_RINGS:, 0].min(axis=1))
    return {
        RING_NAMES: by_ring.reshape(len(RING_NAMES), count),
        SHELL_NAMES: shares[len(RINGS_MM) :].reshape(len(SHELL_NAMES), count),
        LINE_NAMES: _across_walls(box, peak, outward, from_aorta, hu[:, SHELLS_END:]),
        ("rays_to_fat", "rays_in_blood", "fat_on_both_sides"): by_pair.mean(axis=2),
        **dict(zip(("to_lung", "darkest_near", "darkest_less_far"), dark, strict=True)),
    }


def _stepped(xp: Any, index: Array, step: Array, last: int) -> Array:
    return xp.minimum(xp.maximum(index + step, 0), last)


def _lung_and_fat(xp: Any, hu: Array, lung: Array, fat: Array) -> None:
    lung[...], fat[...] = hu < LUNG_HU, _fat(xp, hu)


def contact(box: SearchBox, parts: Parts) -> Columns:
    """The share of each part's voxels that have lung just beside them, and of those that have fat."""
    backend, voxels = box.backend, len(parts.index)
    reach_yx = np.multiply.outer(CONTACT_MM, DIRECTIONS[::2, 1::-1]) / box.slabs.spacing_mm[1:]
    steps = backend.upload(np.rint(reach_yx).astype(np.int64) @ [[box.shape[2]], [1]])
    darkest = box.hu.take(backend.elementwise(_stepped, parts.index, steps, box.hu.size - 1)).min(axis=1)
    kinds = backend.xp.empty((len(CONTACT_MM), 2, voxels))
    backend.elementwise(_lung_and_fat, darkest, kinds[:, 0], kinds[:, 1])
    totals = backend.totals(parts.part, kinds.reshape(len(CONTACT_NAMES), voxels), len(parts.statistics))
    return {CONTACT_NAMES: totals / parts.statistics.count}
