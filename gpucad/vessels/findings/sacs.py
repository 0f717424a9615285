"""Lumen that the healthy tubes do not explain, which may be a sac."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from gpucad.geometry import spans
from gpucad.learn.features import Features
from gpucad.vessels.findings.balls import ball_features, nearest_of
from gpucad.vessels.findings.sac_features import described
from gpucad.vessels.lumen.image import DEPOSIT
from gpucad.vessels.measure.profiles import Profile
from gpucad.vessels.tree import Balls, Tree

MIN_RADIUS_MM, MIN_RADIUS_VOXELS = 0.6, 1.15
MIN_HEIGHT_MM, MIN_HEIGHT_RADII = 0.8, 0.35
"""How far a ball must stand out of the narrow tubes."""
PAST_WIDE_RADII = 0.1
"""And out of the wide ones."""
APART_RADII = 1.1
"""Between the middles of two candidates."""
STUMP_RADII, STUMP_WIDTH, STUMP_TUBES = 3.0, 1.2, 12
"""A ball so near to a bridge's end, and at most this much wider than the nearest tubes, is that vessel's own stump."""
AT_ONCE = 500


@dataclass(frozen=True)
class Sacs:
    points: np.ndarray
    radius: np.ndarray
    upward: np.ndarray
    """From the neck towards the top."""
    nearest: np.ndarray
    """The nearest point of the lines."""
    features: Features


def _is_stump(tree: Tree, points: np.ndarray, radius: np.ndarray) -> np.ndarray:
    is_stump = nearest_of(tree.bridges.reshape(-1, 3), points)[0] < STUMP_RADII * radius + tree.image.voxel_mm
    near = np.flatnonzero(is_stump)
    widest = tree.tubes.wide[tree.tubes.near(points[near], STUMP_TUBES)].max(axis=1)
    is_stump[near] = radius[near] < STUMP_WIDTH * widest
    return np.asarray(is_stump)


def _standing_out(tree: Tree) -> Balls:
    """Of the balls that stand out of the narrow tubes, those with the most volume outside them for their place."""
    image, tubes, (points, radius) = tree.image, tree.tubes, tree.balls
    rows = np.flatnonzero(radius >= max(MIN_RADIUS_MM, MIN_RADIUS_VOXELS * image.voxel_mm))
    radius = radius + 0.3 * image.voxel_mm  # No voxel lies exactly on the ridge.
    for count in (1, 10):  # The nearest tube alone explains most.
        height, past_wide = radius[rows] + tubes.outside(points[rows, None], tubes.near(points[rows], count))[..., 0]
        is_high = height >= np.maximum(MIN_HEIGHT_MM, MIN_HEIGHT_RADII * radius[rows])
        is_high &= past_wide >= PAST_WIDE_RADII * radius[rows]
        rows, height = rows[is_high], np.minimum(height, 2 * radius[rows])[is_high]
    cap = height**2 * (3 * radius[rows] - height) * (image.at(points[rows]) < image.levels.at(DEPOSIT))
    cap *= ~_is_stump(tree, points[rows], radius[rows])
    rows = rows[np.argsort(-(cap * radius[rows]).astype("f4"), kind="stable")[: np.count_nonzero(cap)]]
    search, is_free, chosen = KDTree(points[rows]), np.ones(len(rows), bool), []
    for i, row in enumerate(rows.tolist()):
        if is_free[i]:
            chosen.append(row)
            is_free[search.query_ball_point(points[row], APART_RADII * radius[row] + 1.01 * image.voxel_mm)] = False
    return Balls(points[chosen], tree.balls.radius[chosen])


def find_sacs(tree: Tree, profile: Profile | None) -> Sacs:
    """With a `profile`, the features of balls are added."""
    balls, parts = _standing_out(tree), []
    for some in spans(len(balls.radius), AT_ONCE) or [slice(0)]:
        bulges, columns = described(tree, tree.tubes, Balls(balls.points[some], balls.radius[some]))
        parts.append((bulges.radius, bulges.upward, tree.tubes.rows[bulges.near[:, 0]], Features.of(columns).values))
    radius, upward, nearest, values = map(np.concatenate, zip(*parts, strict=True))
    features = Features.of(
        {Features.of(columns).names: values.T} | (ball_features(tree, profile, balls) if profile else {})
    )
    return Sacs(balls.points, radius, upward, nearest, features)
