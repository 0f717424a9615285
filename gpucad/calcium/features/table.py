"""What the classifier knows of each candidate: Išgum's 64 features, then ours."""

import numpy as np
from scipy.spatial.distance import cdist

from gpucad.backends.tables import Statistics
from gpucad.calcium.anatomy import Anatomy
from gpucad.calcium.anatomy.landmarks import ARTERY_OF_COURSE, ROWS, mitral_ring
from gpucad.calcium.candidates.parts import Candidates, part_statistics, spread_mm2
from gpucad.calcium.features import derivatives
from gpucad.calcium.features.surroundings import lung_contact, surroundings
from gpucad.calcium.scoring import ARTERIES
from gpucad.calcium.volume.search_box import Noise, Region
from gpucad.geometry import arc_lengths, resample, unit
from gpucad.learn.features import Columns, Features

ISGUM_COUNT = 64


def _xyz(prefix: str, rows: np.ndarray) -> Columns:
    return {f"{prefix}_{axis}": column for axis, column in zip("xyz", rows.T, strict=True)}


def _soft(values: np.ndarray, unit_size: float) -> np.ndarray:
    """Linear near zero and logarithmic far from it, where differences matter less."""
    return np.arcsinh(values / unit_size)


def _place(centre: np.ndarray, anatomy: Anatomy) -> Columns:
    """Position against the coronary courses, the valves and the aortic root."""
    shape = anatomy.shape
    lines = {name: resample(shape[ROWS[name]], 5 * len(shape[ROWS[name]])) for name in ARTERY_OF_COURSE}
    apart = {name: cdist(centre, line) for name, line in lines.items()}
    nearest = {name: distances.min(axis=1) for name, distances in apart.items()}
    every = np.hstack(list(apart.values())).argmin(axis=1)
    offset = centre - np.vstack(list(lines.values()))[every]
    along = np.concatenate([arc_lengths(line) + 40 * (name not in ARTERIES) for name, line in lines.items()])
    ring, valve, left_main = mitral_ring(shape), shape[ROWS["aortic_valve"]], shape[ROWS["LM"]]
    to_ring = cdist(centre, ring).min(axis=1)
    columns = {f"to_{name}": _soft(distance, 4) for name, distance in nearest.items()}
    columns["to_course"] = _soft(np.linalg.norm(offset, axis=1), 3)
    columns["along_course"] = along[every]
    columns |= _xyz("from_course", _soft(offset, 5))
    columns["to_mitral_ring"] = _soft(to_ring, 4)
    columns["ring_less_lcx"] = _soft(to_ring - nearest["LCX"], 4)
    columns["to_mitral_centre"] = _soft(np.linalg.norm(centre - ring.mean(axis=0), axis=1), 10)
    columns["to_aortic_valve"] = _soft(np.linalg.norm(centre - valve, axis=1), 10)
    columns["past_bifurcation"] = _soft((centre - left_main[-1]) @ unit(left_main[-1] - left_main[0]), 4)
    columns |= _xyz("from_bifurcation", _soft(centre - left_main[-1], 8))
    columns |= _xyz("from_right_ostium", _soft(centre - shape[ROWS["RCA"]][0], 8))
    axis = anatomy.ascending.centre_at(centre[:, 2])
    columns["to_root_axis"] = _soft(np.linalg.norm(centre - axis, axis=1), 10)
    return columns


def _of_whole_object(candidates: Candidates, count: np.ndarray, columns: Columns) -> Columns:
    """Means over all parts of each part's object, and over the parts that it touches."""
    owner, (a, b) = candidates.part_object, candidates.contacts.T
    weight = np.concatenate([candidates.contact_mm2, candidates.contact_mm2, np.full(len(owner), 1.0)])
    into, other = (np.concatenate([*ends, np.arange(len(owner))]) for ends in ((a, b), (b, a)))
    out = {}
    for name, values in columns.items():
        out[f"object_{name}"] = (np.bincount(owner, count * values) / np.bincount(owner, count))[owner]
        out[f"touching_{name}"] = np.bincount(into, weight * values[other]) / np.bincount(into, weight)
    return out


def describe(candidates: Candidates, objects: Statistics, region: Region, anatomy: Anatomy, noise: Noise) -> Features:
    slabs, backend = region.slabs, region.backend
    parts = part_statistics(candidates, region)
    centre, peak = slabs.position(parts.centroid_zyx + region.low), region.position(parts.peak_index)
    axes = np.linalg.eigvalsh(spread_mm2(parts, region))
    to_heart, outward = anatomy.heart.nearest(centre)
    to_aorta, from_aorta = anatomy.aorta.nearest(centre)
    box = anatomy.heart.box
    boxes = derivatives.derivative_boxes(tuple(slabs.spacing_mm.round(4).tolist()))
    gaussian = backend.box_features(
        backend.integral_volume(region.hu), region.shape, region.zyx(parts.peak_index), boxes
    )
    paper = {
        "volume": parts.count * slabs.voxel_mm3,
        "lambda1_over_lambda3": axes[:, 2] / axes[:, 0],
        "lambda2_over_lambda3": axes[:, 1] / axes[:, 0],
        **_xyz("image", centre),
        **_xyz("heart", (centre - box[0]) / (box[1] - box[0])),
        "heart_distance": to_heart,
        "heart_area_ratio": anatomy.heart.area_ratio(centre, outward) * (to_heart < 0),
        "aorta_distance": to_aorta,
        "mean_hu": parts.mean_hu,
        "max_hu": parts.peak_hu,
        **dict(zip(derivatives.NAMES, gaussian.T, strict=True)),
    }

    owner = candidates.part_object
    smooth_peak = region.take(region.smooth, parts.peak_index).astype(float)
    object_spread = spread_mm2(objects, region)
    object_axes = np.linalg.eigvalsh(object_spread)
    ours = {
        "log_volume": np.log(paper["volume"]),
        "log_peak": np.log(parts.peak_hu),
        "log_mean": np.log(parts.mean_hu),
        "peak_over_noise": _soft((parts.peak_hu - noise.blood_hu) / noise.sd, 2),
        "smoothed_peak": _soft(smooth_peak - noise.blood_hu, 80),
        "smoothed_over_noise": _soft((smooth_peak - noise.blood_hu) / noise.smoothed_sd, 2),
        "log_noise": np.full(len(parts), np.log(noise.sd)),
        "near_heart_surface": _soft(to_heart, 4),
        "near_aortic_wall": _soft(to_aorta, 2),
        **_xyz("outward", outward),
        "object_log_volume": np.log(np.minimum(candidates.object_mm3, 6000))[owner],
        "object_log_peak": np.log(objects.peak_hu)[owner],
        "object_log_height": np.log(object_spread[:, 0, 0].clip(max=400))[owner],
        **{f"object_log_axis{i + 1}": np.log(object_axes[:, 2 - i].clip(max=400))[owner] for i in range(3)},
        **_place(centre, anatomy),
        **surroundings(region, peak, outward, from_aorta),
        **lung_contact(region, region.from_slabs(candidates.index), candidates.part),
    }
    pooled = (
        "to_course",
        "near_heart_surface",
        "near_aortic_wall",
        "to_mitral_ring",
        "rays_to_fat",
        "touches_lung_3.2",
    )
    ours |= _of_whole_object(candidates, parts.count, {name: ours[name] for name in pooled})
    return Features.of(paper | ours)
