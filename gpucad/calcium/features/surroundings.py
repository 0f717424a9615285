"""The tissue round a candidate. Coronary calcium lies in fat; that of aorta and valves has blood beside it."""

import numpy as np

from gpucad.calcium.volume.search_box import Region
from gpucad.geometry import sphere_directions

RADII_MM = (2.0, 3.5, 5.0, 7.0, 10.0, 14.0)
SHELLS_MM = (4.0, 8.0, 13.0)
STEPS_MM = (-10, -6, -3, 3, 6, 10)
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
RAYS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES), 0 * _ANGLES], axis=1)
SPHERE = sphere_directions(24)
CONTACT_MM = (1.6, 3.2)
LUNG_HU, DENSE_HU = -300, 150


def _tone(hu: np.ndarray) -> np.ndarray:
    """HU with the range from fat to blood stretched, and lung and bone compressed."""
    return np.arcsinh((hu + np.float32(20)) / np.float32(70))


def _fat(hu: np.ndarray) -> np.ndarray:
    return ((10 - hu) / np.float32(70)).clip(0, 1) * (hu > -200)


def _shares(name: str, hu: np.ndarray) -> dict[str, np.ndarray]:
    return {
        f"fat_{name}": _fat(hu).mean(axis=1),
        f"lung_{name}": (hu < LUNG_HU).mean(axis=1),
        f"dense_{name}": (hu > DENSE_HU).mean(axis=1),
    }


def surroundings(
    region: Region, peak: np.ndarray, outward: np.ndarray, from_aorta: np.ndarray
) -> dict[str, np.ndarray]:
    """Features from the smoothed image: along rays in the slice, on shells, and across the heart's
    and aorta's walls.
    """
    groups = [
        np.multiply.outer(RADII_MM, RAYS)[None],
        np.multiply.outer(SHELLS_MM, SPHERE)[None],
        np.multiply.outer(STEPS_MM, np.stack([outward, from_aorta, 0 * outward + [0, 0, 1]], axis=1)).swapaxes(0, 1),
    ]
    rings, shells, lines = (
        region.take(region.smooth, region.nearest(peak[:, None, None] + offsets)).astype(np.float32)
        for offsets in groups
    )
    columns: dict[str, np.ndarray] = {}
    for i, radius in enumerate(RADII_MM):
        ordered = _tone(np.sort(rings[:, i], axis=1))
        columns |= _shares(f"ring_{radius:g}", rings[:, i])
        columns |= {f"low_ring_{radius:g}": ordered[:, 1], f"median_ring_{radius:g}": ordered[:, len(RAYS) // 2]}
    for i, radius in enumerate(SHELLS_MM):
        columns |= _shares(f"shell_{radius:g}", shells[:, i])
    for i, step in enumerate(STEPS_MM):
        columns |= {f"{name}_{step:+d}": _tone(lines[:, i, j]) for j, name in enumerate(("out", "off_aorta", "up"))}
    darkest = rings[:, :4].min(axis=1)
    columns["rays_to_fat"] = _fat(darkest).mean(axis=1)
    columns["rays_in_blood"] = (darkest > 0).mean(axis=1)
    columns["fat_on_both_sides"] = np.minimum(_fat(darkest), np.roll(_fat(darkest), len(RAYS) // 2, axis=1)).mean(
        axis=1
    )
    to_lung = [np.where(hu.min(axis=2) < LUNG_HU, radii, 20) for hu, radii in ((rings, RADII_MM), (shells, SHELLS_MM))]
    columns["to_lung"] = np.log(np.hstack(to_lung).min(axis=1))
    # A moving edge leaves a bright rim in the heart, and beside it a patch darker than any lung.
    columns["darkest_near"] = rings[:, :4].min(axis=(1, 2)).clip(max=-600)
    columns["darkest_less_far"] = columns["darkest_near"] - rings[:, 4:].min(axis=(1, 2)).clip(max=-600)
    return columns


def lung_contact(region: Region, index: np.ndarray, part: np.ndarray) -> dict[str, np.ndarray]:
    """The share of each part's voxels that have lung just beside them, and of those that have fat."""
    count, columns = np.bincount(part), {}
    for reach in CONTACT_MM:
        steps = np.rint(RAYS[::2, 1::-1] * reach / region.slabs.spacing_mm[1:]).astype(int) @ [region.shape[2], 1]
        darkest = region.take(region.hu, (steps[:, None] + index).clip(0, region.hu.size - 1)).min(axis=0)
        columns[f"touches_lung_{reach:g}"] = np.bincount(part, darkest < LUNG_HU) / count
        columns[f"touches_fat_{reach:g}"] = np.bincount(part, _fat(darkest)) / count
    return columns
