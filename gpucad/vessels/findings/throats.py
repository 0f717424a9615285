"""Places where a vessel narrows and widens again, each with its grade and its features."""

from dataclasses import dataclass

import numpy as np

from gpucad.geometry import quantile
from gpucad.learn.features import Columns, Features, either_way
from gpucad.vessels.findings.grading import CORE, Sides, healthy_sides, unblurred, walk_from
from gpucad.vessels.measure.routes import Routes, Walk

MIN_PERCENT = 24.0
MIN_DIAMETER_MM, MIN_DIAMETER_VOXELS = 1.4, 2.6
"""A thinner vessel is measured, but gives no finding."""
MIN_RISE = 1.15
"""Against the throat, on both sides."""
OWN_LESION = 0.6
"""A throat is part of a tighter one's lesion unless the vessel regains this share of its loss between them."""


@dataclass(frozen=True)
class Throats:
    rows: np.ndarray
    figures: dict[str, np.ndarray]
    """Under the names of result.json."""
    is_measured: np.ndarray
    """Whether both the throat and a healthy side have sound sections."""
    core: np.ndarray
    """[throats, n]: rows along each lesion's deeper half, some of them repeated."""
    features: Features


def least_diameter(voxel_mm: float) -> float:
    return max(MIN_DIAMETER_MM, MIN_DIAMETER_VOXELS * voxel_mm)


def _dips(routes: Routes, size: np.ndarray) -> np.ndarray:
    """Rows that are the narrowest of five, in vessels that are wide enough to judge."""
    lines, own = routes.lines, np.arange(len(size))
    near = np.array([lines.shifted(k) for k in (-2, -1, 1, 2)])
    is_least = np.all((size < size[near]) | ((size == size[near]) & (own <= near)), axis=0)
    rows = np.flatnonzero(is_least & routes.is_whole)
    tops = size[routes.walk(rows, 20, 20).rows].max(axis=-1).min(axis=0)
    return np.asarray(rows[(tops > MIN_RISE * size[rows]) & (tops > 0.8 * least_diameter(routes.voxel_mm))])


def _saddles(size: np.ndarray, rows: np.ndarray, walk: Walk) -> np.ndarray:
    """[2, throats]: the widest that each side gets before it is narrower than the throat."""
    met, own = size[walk.rows], size[rows, None]
    is_tighter = (met < own) | ((met == own) & (walk.rows < rows[:, None]))
    return np.asarray(np.max(met * ~np.maximum.accumulate(is_tighter, axis=-1), axis=-1))


def _side_features(routes: Routes, rows: np.ndarray, walk: Walk, sides: Sides) -> Columns:
    """Whether each side is a healthy vessel, or a fading end, a sac, or another vessel that this one only touches."""
    lines, reference, throat = routes.lines, sides.reference_mm, routes.diameter[rows]
    size, nearby = routes.calibre[walk.rows], walk.is_real & (walk.distance_mm < 4 * reference[:, None])
    usual = np.median(size * (walk.is_real | walk.goes_on[..., None]), axis=-1)
    spread = quantile(np.abs(np.log(size / sides.diameter_mm[..., None])), walk.is_own & ~sides.lesion, 0.7)
    to_fork_mm = np.where(lines.degree[lines.branch[rows]] > 2, lines.from_ends[rows], np.inf).T
    reach_mm = np.where(walk.goes_on, np.inf, routes.furthest_mm(rows, walk))
    pairs = {
        "trust": sides.trust,
        "level_widths": np.log1p(sides.level_widths.clip(max=6)),
        "side_depth": (1 - throat / sides.diameter_mm).clip(-0.2),
        "side_top": (1 - throat / quantile(size, walk.is_real | ~walk.is_real[..., :1], 0.9)).clip(-0.2),
        "side_usual": (1 - throat / usual.clip(1e-3)).clip(-0.5),
        "side_own": np.log1p((walk.reach_mm(walk.is_own) / reference).clip(max=5)),
        "side_reach": np.log1p((reach_mm / reference).clip(max=7)),
        "side_reliable": np.sum(routes.reliable[walk.rows] & nearby, axis=-1) / nearby.sum(axis=-1).clip(1),
        "side_spread": np.nan_to_num(spread, nan=0.2).clip(max=0.3),
        "shoulder_widths": np.log((walk.reach_mm(sides.lesion) / reference).clip(0.3, 3)),
        "to_fork": np.log1p((to_fork_mm / reference).clip(max=4)),
    }
    return either_way(pairs)


def _throat_features(routes: Routes, rows: np.ndarray, walk: Walk, sides: Sides, in_core: np.ndarray) -> Columns:
    """Whether the narrowing is the lumen's, or only that of a section that lies badly or of a rough wall."""
    lines, reference, throat, size = routes.lines, sides.reference_mm, routes.diameter[rows], routes.calibre[walk.rows]
    shoulders = np.take_along_axis(walk.rows, sides.lesion.sum(axis=-1, keepdims=True) - 1, -1)[..., 0]
    wobble = np.abs(np.diff(size, 2, axis=-1, prepend=size[..., :1], append=size[..., -1:]))
    wobble = quantile(wobble, walk.is_real & ~sides.lesion & (walk.distance_mm < 4 * reference[:, None]), 0.7)
    noise_mm = np.nan_to_num(wobble).mean(axis=0) + 0.02 * reference
    return {
        "depth": 1 - throat / reference,
        "depth_by_ball": (1 - routes.ball_diameter[walk.rows_with(rows, in_core)].min(axis=1) / reference).clip(0),
        "depth_by_width": (1 - routes.narrowest[rows] / sides.trial_widths_mm.min(axis=0)).clip(0),
        "depth_against_wobble": np.log(((reference - throat) / noise_mm).clip(0.5)),
        "section_against_ball": np.log(throat / routes.ball_diameter[rows]).clip(-1, 1),
        "throat_is_round": walk.share(rows, routes.is_round, in_core),
        "throat_is_reliable": walk.share(rows, routes.reliable, in_core),
        "throat_in_junction": lines.in_junction[rows],
        "lesion_is_reliable": walk.share(rows, routes.reliable, sides.lesion),
        "lesion_in_junction": walk.share(rows, lines.in_junction, sides.lesion),
        "lesion_straightness": routes.straightness(rows, shoulders),
        "lesion_alignment": np.abs(np.sum(np.prod(lines.tangents[shoulders], axis=0), axis=1)),
        "core_widths": np.log((walk.reach_mm(in_core).sum(axis=0) / reference).clip(0.2, 5)),
        "is_mask": np.full(len(rows), routes.is_mask),
        "vessel_mm": np.log(reference.clip(max=4.5)),
        "vessel_voxels": np.log((reference / routes.voxel_mm).clip(max=12)),
    }


def _graded(routes: Routes, rows: np.ndarray, walk: Walk, sides: Sides, least_mm: np.ndarray) -> Throats:
    reference, throat = sides.reference_mm, routes.diameter[rows]

    def within(share: np.ndarray | float) -> np.ndarray:
        """The samples next to the throat that are no more than this share of the reference wider."""
        return walk.unbroken(routes.diameter[walk.rows] < (throat + share * reference)[:, None])

    callipers = routes.narrowest[walk.rows_with(rows, within(3 * CORE) & routes.is_round[walk.rows])]
    width = callipers.min(axis=1) * least_mm / throat
    wasid, nascet = 100 * (1 - width / sides.trial_widths_mm)
    figures = {
        "percent_stenosis": 100 * (1 - least_mm / reference),
        "min_diameter_mm": least_mm,
        "reference_diameter_mm": reference,
        "length_mm": walk.reach_mm(sides.lesion).sum(axis=0),
        "min_width_mm": width,
        "percent_wasid": wasid,
        "percent_nascet": nascet,
    }
    # A long throat is reported at its middle, and not wherever noise makes it narrowest.
    lead = (np.diff(within(CORE).sum(axis=-1), axis=0)[0] / 2).astype(int)
    middle = np.where(lead == 0, rows, walk.rows[(lead > 0).astype(int), np.arange(len(rows)), np.abs(lead) - 1])
    in_core = within((1 - throat / reference) / 2)
    columns = _throat_features(routes, rows, walk, sides, in_core) | _side_features(routes, rows, walk, sides)
    is_measured = routes.is_round[rows] & (sides.trust.max(axis=0) > 0.5)
    return Throats(middle, figures, is_measured, walk.rows_with(rows, in_core), Features.of(columns))


def find_throats(routes: Routes, blur_mm: np.ndarray, in_aneurysm: np.ndarray) -> Throats:
    """`in_aneurysm` marks rows that are no part of any healthy side."""
    # A tip or a face of the volume makes no vessel narrower.
    size = np.where(routes.is_whole, routes.diameter, np.maximum(routes.diameter, routes.calibre))
    rows = _dips(routes, size)
    walk, least_mm = walk_from(routes, rows), unblurred(routes, rows, blur_mm[rows])
    sides = healthy_sides(routes, rows, walk, in_aneurysm)
    reference = sides.reference_mm
    is_own = _saddles(size, rows, walk).min(axis=0) - size[rows] > OWN_LESION * (reference - size[rows])
    is_narrow = (least_mm < (1 - MIN_PERCENT / 100) * reference) & (sides.diameter_mm.min(axis=0) > MIN_RISE * least_mm)
    kept = is_own & is_narrow & (reference >= least_diameter(routes.voxel_mm)) & ~in_aneurysm[rows]
    return _graded(routes, rows[kept], walk.of(kept), sides.of(kept), least_mm[kept])
