"""What the classifier knows of each part: the 64 features of Išgum et al. (doi:10.1118/1.2710548), then ours."""

from dataclasses import astuple
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.tables import COUNT, HU, Array, X, Y, Z
from gpucad.calcium.anatomy import Anatomy
from gpucad.calcium.candidates.parts import Parts
from gpucad.calcium.candidates.spread import principal_variances
from gpucad.calcium.features import derivatives
from gpucad.calcium.features.company import TRAITS, company
from gpucad.calcium.features.place import place, xyz
from gpucad.calcium.features.setting import setting
from gpucad.calcium.features.surroundings import contact, surroundings
from gpucad.calcium.volume.quality import Quality
from gpucad.calcium.volume.search_box import WIDE_MM, SearchBox
from gpucad.learn.features import Columns, Features, places, stacked

ISGUM_COUNT = 64
CENTROID_ROWS = np.array([Z, Y, X, COUNT])
# Where each turns from linear to logarithmic, since differences matter less far from zero.
SOFT_SD, SOFT_HU, SOFT_HEART_MM, SOFT_AORTA_MM = 2, 80, 4, 2
MAX_OBJECT_MM3, MAX_OBJECT_MM2 = 6000, 400
"""Past these an object is simply large, and how much of it the box holds should not matter."""
POOLED = ("to_course", "near_heart_surface", "near_aortic_wall", "to_mitral_ring", "rays_to_fat", "touches_lung_3.2")
POOLED_NAMES = tuple(f"{over}_{name}" for name in POOLED for over in ("object", "touching"))
OWN_CONTACT_MM2 = 1.0
"""Among the parts that it touches, a part counts itself as if by this area, so that one alone still has a mean."""
BRIGHTNESS = (
    "log_volume",
    "log_peak",
    "log_mean",
    "peak_over_noise",
    "smoothed_peak",
    "smoothed_over_noise",
    "log_noise",
    "wide_peak",
    "wide_over_noise",
    "log_depth",
)
SOLID_FROM_HU, SOLID_BY_HU = 90, 250
"""Of the smoothed peak. Between these, a part goes from weighing nothing among others to weighing its volume."""
WHOLE_OBJECT = tuple(f"object_log_{name}" for name in ("volume", "peak", "height", "axis1", "axis2", "axis3", "depth"))


def _size(xp: Any, count: Array, total_hu: Array, peak_hu: Array, *rest: Any) -> tuple[Array, ...]:
    largest, middle, smallest, voxel_mm3 = rest
    return count * voxel_mm3, largest / smallest, middle / smallest, total_hu / count, peak_hu.astype(np.float64)


def _brightness(
    xp: Any, mm3: Array, peak_hu: Array, mean_hu: Array, smoothed_peak: Array, wide_peak: Array, *rest: Any
) -> tuple[Array, ...]:
    depth_mm2, blood_hu, sd, smoothed_sd, wide_sd = rest
    smoothed, wide = smoothed_peak.astype(np.float64) - blood_hu, wide_peak - blood_hu
    return (
        xp.log(mm3),
        xp.log(peak_hu),
        xp.log(mean_hu),
        xp.arcsinh((peak_hu - blood_hu) / sd / SOFT_SD),
        xp.arcsinh(smoothed / SOFT_HU),
        xp.arcsinh(smoothed / smoothed_sd / SOFT_SD),
        xp.log(0 * mm3 + sd),
        xp.arcsinh(wide / SOFT_HU),
        xp.arcsinh(wide / wide_sd / SOFT_SD),
        xp.log(depth_mm2),
    )


def _weight(xp: Any, count: Array, smoothed_peak: Array, whole_count: Array, voxel_mm3: float) -> Array:
    """The skeleton weighs nothing, or it would crowd out all else."""
    solid = xp.minimum(xp.maximum(smoothed_peak, SOLID_FROM_HU), SOLID_BY_HU) - SOLID_FROM_HU
    return count * solid * (whole_count * voxel_mm3 < MAX_OBJECT_MM3) * (voxel_mm3 / (SOLID_BY_HU - SOLID_FROM_HU))


def _near_walls(xp: Any, to_heart: Array, to_aorta: Array) -> tuple[Array, ...]:
    return xp.arcsinh(to_heart / SOFT_HEART_MM), xp.arcsinh(to_aorta / SOFT_AORTA_MM)


def _whole_object(xp: Any, count: Array, peak_hu: Array, voxel_mm3: float, *variances: Array) -> tuple[Array, ...]:
    *axes, height, depth = (xp.log(xp.minimum(variance, MAX_OBJECT_MM2)) for variance in variances)
    return xp.log(xp.minimum(count * voxel_mm3, MAX_OBJECT_MM3)), xp.log(peak_hu), height, *axes, depth


def _in_heart_box(centre: Array, anatomy: Anatomy, backend: Backend) -> Array:
    """[3, n], from 0 at one corner to 1 at the other."""
    low, high = anatomy.heart.box
    affine = np.eye(3, 4)
    affine[:, 3] = -low
    return backend.upload(affine / (high - low)[:, None]) @ centre


def _area_ratio(centre: Array, to_heart: Array, outward: Array, anatomy: Anatomy, backend: Backend) -> Array:
    """0 outside the heart, where most parts lie."""
    inside, ratio = backend.xp.flatnonzero(to_heart < 0), backend.xp.zeros(len(to_heart))
    if len(inside):
        ratio[inside] = anatomy.heart_patches.area_ratio(centre.take(inside, axis=1), outward.take(inside, axis=1))
    return ratio


def _mean_with_own(xp: Any, total: Array, weight: Array, own: Array, out: Array) -> None:
    out[...] = (total + OWN_CONTACT_MM2 * own) / (weight + OWN_CONTACT_MM2)


def _pooled(values: Array, parts: Parts, backend: Backend) -> Array:
    """Means of [features, n] values over all parts of each part's object, and over the parts that it touches.

    The last feature must be 1, and so gives the weights' own sums.
    """
    xp, (part, other), count = backend.xp, parts.touching, len(parts.statistics)
    by_object = backend.totals(parts.owner, values * parts.statistics.count, parts.objects).take(parts.owner, axis=1)
    by_contact = backend.totals(part, values.take(other, axis=1) * parts.contact_mm2, count)
    out = xp.empty((len(values) - 1, 2, count))
    xp.divide(by_object[:-1], by_object[-1], out=out[:, 0])
    backend.elementwise(_mean_with_own, by_contact[:-1], by_contact[-1], values[:-1], out[:, 1])
    return out.reshape(2 * len(out), count)


def describe(parts: Parts, box: SearchBox, anatomy: Anatomy, quality: Quality) -> Features:
    """The table stays on the backend."""
    backend, own, whole, voxel_mm3 = box.backend, parts.statistics, parts.whole, box.slabs.voxel_mm3
    each, peak = backend.elementwise, own.peak_index
    centre = box.to_mm @ (own.table.take(backend.constant(CENTROID_ROWS), axis=0) / own.count)
    to_heart, outward = anatomy.heart_patches.nearest(centre)
    to_aorta, from_aorta = anatomy.aorta_patches.nearest(centre)
    *axes, _, depth_mm2 = principal_variances(own, box, outward)
    mm3, elongation, flatness, mean_hu, peak_hu = each(_size, own.count, own.table[HU], own.peak_hu, *axes, voxel_mm3)
    boxes = derivatives.derivative_boxes(tuple(box.slabs.spacing_mm.round(4).tolist()))
    isgum: Columns = {
        "volume": mm3,
        "lambda1_over_lambda3": elongation,
        "lambda2_over_lambda3": flatness,
        xyz("image"): centre[:3],
        xyz("heart"): _in_heart_box(centre, anatomy, backend),
        "heart_distance": to_heart,
        "heart_area_ratio": _area_ratio(centre, to_heart, outward, anatomy, backend),
        "aorta_distance": to_aorta,
        "mean_hu": mean_hu,
        "max_hu": peak_hu,
        derivatives.NAMES: backend.box_features(backend.integral_volume(box.hu), box.shape, peak, boxes).T,
    }
    peak_zyx, smoothed_peak = box.zyx(peak), box.smooth.take(peak)
    wide_peak = box.smooth_around(peak_zyx, backend.upload(box.slabs.index(WIDE_MM))).mean(axis=1)
    brightness = each(_brightness, mm3, peak_hu, mean_hu, smoothed_peak, wide_peak, depth_mm2, *astuple(quality.noise))
    of_whole = each(_whole_object, whole.count, whole.peak_hu, voxel_mm3, *principal_variances(whole, box, outward))
    ours: Columns = {
        **dict(zip(BRIGHTNESS, brightness, strict=True)),
        **dict(zip(("near_heart_surface", "near_aortic_wall"), each(_near_walls, to_heart, to_aorta), strict=True)),
        xyz("outward"): outward,
        **dict(zip(WHOLE_OBJECT, of_whole, strict=True)),
        **place(centre, anatomy, backend),
        **surroundings(box, peak_zyx, outward, from_aorta),
        **contact(box, parts),
        **setting(centre, anatomy, quality, backend),
    }
    names, table = stacked(isgum | ours | {"one": centre[3]}, backend)
    shared = table.take(backend.constant(places(names, (*TRAITS, *POOLED, "one"))), axis=0)
    pooled = _pooled(shared[len(TRAITS) :], parts, backend)
    weight = each(_weight, own.count, smoothed_peak, whole.count, voxel_mm3)
    nearby = company(centre, outward, weight, shared[: len(TRAITS)], backend)
    return Features.of({names[:-1]: table[:-1], POOLED_NAMES: pooled, **nearby}, backend)
