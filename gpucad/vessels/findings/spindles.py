"""Stretches that are well above the vessel's calibre on both sides, which may be fusiform aneurysms."""

from dataclasses import dataclass

import numpy as np

from gpucad.geometry import quantile, unit
from gpucad.learn.features import Columns, Features, either_way
from gpucad.vessels.measure.routes import MAX_OVAL, Routes, Walk

MIN_WIDENING, MIN_SIZE_MM, MIN_SIZE_VOXELS = 1.35, 2.8, 4.5
"""By convention an aneurysm begins at 1.5 times the vessel. The classifier judges those near that."""
SAMPLES, REACH_WIDTHS, NEAR_WIDTHS = 64, 8.0, 2.5
SHOULDER = 0.75
"""A side begins where the vessel is under this share of the widest."""
OTHER_VESSEL = 1.2
"""It ends where the vessel is this much wider than that, as where a coronary artery leaves the aorta."""
AROUND_SHOULDER = np.arange(-6, 7)
"""Samples, of which there are eight to a width."""
BODY = 0.1
"""The aneurysm is all that has more than this share of the widening."""


@dataclass(frozen=True)
class Spindles:
    rows: np.ndarray
    figures: dict[str, np.ndarray]
    """Under the names of result.json."""
    reach_mm: np.ndarray
    """[2, spindles]: from the widest point to each end."""
    features: Features


def _peaks(routes: Routes) -> np.ndarray:
    """Rows that are the widest within a width either way."""
    size, lines = routes.calibre, routes.lines
    is_large = size >= max(MIN_SIZE_MM, MIN_SIZE_VOXELS * routes.voxel_mm)
    rows = np.flatnonzero(is_large & (size >= np.maximum(size[lines.shifted(-1)], size[lines.shifted(1)])))
    near = routes.walk(rows, 0.6 * size[rows], 6).rows
    is_wider = (size[near] > size[rows, None]) | ((size[near] == size[rows, None]) & (near < rows[:, None]))
    return np.asarray(rows[~is_wider.any(axis=(0, 2))])


def _sides(routes: Routes, rows: np.ndarray, walk: Walk) -> tuple[np.ndarray, np.ndarray]:
    """The samples that are of each spindle's top, and those that are of the vessel beyond it."""
    size, peak = routes.calibre[walk.rows], routes.calibre[rows, None]
    in_top = np.minimum.accumulate(size >= SHOULDER * peak, axis=-1)
    return in_top, ~in_top & walk.unbroken(size <= OTHER_VESSEL * peak) & routes.is_whole[walk.rows]


def _nearest(side: np.ndarray) -> np.ndarray:
    return np.asarray(side & (np.cumsum(side, axis=-1) <= NEAR_WIDTHS * SAMPLES / REACH_WIDTHS))


def _features(routes: Routes, rows: np.ndarray, walk: Walk, off_axis_mm: np.ndarray) -> Columns:
    size, peak, (in_top, side) = routes.calibre[walk.rows], routes.calibre[rows], _sides(routes, rows, walk)
    usual, near, top = quantile(size, side, 0.5), _nearest(side), walk.rows_with(rows, in_top)
    pairs = {
        "widening": np.log(peak / usual).clip(max=1),
        "widening_near": np.log(peak / quantile(size, near, 0.5)).clip(max=1),
        "widening_high": np.log(peak / quantile(size, side, 0.8)).clip(max=1),
        "widening_low": np.log(peak / quantile(size, side, 0.15)).clip(max=1),
        "side_widths": np.log1p(((walk.reach_mm(side) - walk.reach_mm(in_top)) / usual).clip(0, 8)),
        "side_own": np.sum(near & walk.is_own, axis=-1) / near.sum(axis=-1),
        "side_sound": np.sum(near & routes.is_sound[walk.rows], axis=-1) / near.sum(axis=-1),
        "top_widths": np.log((walk.reach_mm(in_top) / peak).clip(0.1, 3)),
    }
    # Where a trunk is cut, a route leaves it by a side branch: at an angle, and through sections that are not round.
    shoulder = np.argmin(in_top, axis=-1)[..., None]
    around = np.take_along_axis(walk.rows, (shoulder + AROUND_SHOULDER).clip(0, SAMPLES - 1), -1)
    course = routes.lines.points[around]
    inward, outward = unit(course[:, :, 2] - course[:, :, 0]), unit(course[:, :, -1] - course[:, :, -4])
    pairs |= {
        "shoulder_turn": np.sum(inward * outward, axis=-1),
        "shoulder_round": routes.is_round[around].mean(axis=-1),
    }
    shoulders = around[..., -AROUND_SHOULDER[0]]
    return either_way(pairs) | {
        "top_is_reliable": walk.share(rows, routes.reliable, in_top),
        "top_is_round": walk.share(rows, routes.is_round, in_top),
        "top_in_junction": walk.share(rows, routes.lines.in_junction, in_top),
        "top_roundness": np.median((routes.narrowest / routes.widest)[top], axis=1),
        "top_against_ball": np.log(routes.ball_diameter[top].max(axis=1) / peak),
        "top_straightness": routes.straightness(rows, shoulders),
        "top_off_axis": (2 * off_axis_mm[top].mean(axis=1) / (peak - usual.max(axis=0))).clip(max=1.5),
        "top_turn": -np.sum(outward[0] * outward[1], axis=-1),
        "most_widening": np.log(peak / usual.max(axis=0)).clip(max=2),
        "sides_apart": np.abs(np.log(usual[0] / usual[1])).clip(max=1.5),
        "peak_mm": np.log(peak.clip(max=9)),
        "peak_voxels": np.log((peak / routes.voxel_mm).clip(max=14)),
    }


def find_spindles(routes: Routes, off_axis_mm: np.ndarray) -> Spindles:
    rows = _peaks(routes)
    walk, peak = routes.walk(rows, REACH_WIDTHS * routes.calibre[rows], SAMPLES), routes.calibre[rows, None]
    size, (in_top, side) = routes.calibre[walk.rows], _sides(routes, rows, walk)
    usual = quantile(size, side, 0.5)
    kept = np.all(usual * MIN_WIDENING < peak[:, 0], axis=0) & ~np.any(in_top & (size > peak), axis=(0, 2))
    # A wide vessel that is cut goes on, though no centreline may lead to its cut.
    kept &= ~np.any(in_top & (routes.to_cut_mm[walk.rows] < 0.6 * size), axis=(0, 2))

    foot = np.minimum(usual, quantile(size, _nearest(side), 0.25))[..., None]
    reach_mm = walk.reach_mm(walk.unbroken(size > foot + BODY * (peak - foot)))
    # A section that is not sound may run up a branch.
    widest = np.where(routes.is_sound, routes.widest, np.minimum(routes.widest, MAX_OVAL * routes.ball_diameter))
    figures = {
        "size_mm": widest[walk.rows_with(rows, in_top)].max(axis=1)[kept],
        "length_mm": reach_mm.sum(axis=0)[kept],
        "reference_diameter_mm": usual.min(axis=0)[kept],
    }
    return Spindles(
        rows[kept], figures, reach_mm[:, kept], Features.of(_features(routes, rows[kept], walk.of(kept), off_axis_mm))
    )
