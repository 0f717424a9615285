"""Features of a ball of lumen: the wall that it sees in six planes, and the vessels near it."""

from itertools import chain

import numpy as np
from scipy.spatial import KDTree

from gpucad.backends.tables import ray_directions
from gpucad.geometry import across, norm, sphere_directions
from gpucad.learn.features import Columns
from gpucad.vessels.measure.profiles import Profile
from gpucad.vessels.tree import Balls, Tree

FIRST_BALL_FEATURE = "log_radius"
"""A model reads all of them or none."""
RAYS, REACH_RADII = 12, 4.0
PLANES = across(sphere_directions(12)[:6])
RAY_RANKS, CHORD_RANKS, BULGE_RANKS = (24, 40, 52, 60, 66, 70), (10, 20, 28, 32, 35), (4, 9, -1)
"""Places in the sorted 72 rays, 36 chords and 15 bulges. They are in the features' names, so none may change."""
STUB_WIDTHS, STUB_MM = 2.5, 4.0
SHELLS = {"within": ((0, 0), (1.2, 0)), "close": ((1.5, 1), (2.5, 3)), "far": ((2.5, 3), (3.5, 7))}
"""From and to, each as so many radii and so many millimetres."""


def nearest_of(places: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distance from each point to the nearest place, and which that is. With no places, far and -1."""
    if not len(places):
        return np.full(len(points), 1e3), np.full(len(points), -1)
    return KDTree(places).query(points)


def _wall(tree: Tree, balls: Balls) -> tuple[np.ndarray, np.ndarray, Columns]:
    """Each ball's radius as its rays measure it, the wall at every fifth ray, and the rays' features."""
    image, planes, count = tree.image, PLANES @ tree.image.frame, len(balls.radius)
    settings = (image.at(balls.points) + image.levels.background) / 2, balls.radius / 2.3, REACH_RADII * balls.radius
    level, step, limit = (np.repeat(column, len(planes)) for column in settings)
    rays = image.cast(
        np.repeat(balls.points, len(planes), 0), np.tile(planes, (count, 1, 1)), (level, step, limit, 0), RAYS
    )
    directions = (ray_directions(RAYS) @ planes).reshape(-1, 3)
    chords = np.sort((rays[0, :, : RAYS // 2] + rays[0, :, RAYS // 2 :]).reshape(count, len(directions) // 2), axis=1)
    rays, radius = rays[0].reshape(count, len(directions)), (chords[:, 1] / 2).clip(0.7 * balls.radius)
    ordered = np.sort(rays, axis=1)
    columns = {
        FIRST_BALL_FEATURE: np.log(radius.clip(max=3.5)),
        "lopsided": norm(rays @ directions) / len(directions) / radius,
        **{f"ray_{k}": np.log(ordered[:, k].clip(0.05) / radius) for k in RAY_RANKS},
        **{f"chord_{k}": np.log(chords[:, k].clip(0.05) / radius / 2) for k in CHORD_RANKS},
    }
    return radius, balls.points[:, None] + rays[:, ::5, None] * directions[::5], columns


def _against_vessels(profile: Profile, points: np.ndarray, radius: np.ndarray, wall: np.ndarray) -> Columns:
    """Short blind branches are left out of the vessels, since they may be the sac itself."""
    lines, (apart, nearest) = profile.lines, nearest_of(profile.lines.points, points)
    is_blind = (lines.degree.min(axis=1) == 1) & (lines.degree.max(axis=1) > 1)
    is_stub = is_blind & (lines.length < STUB_WIDTHS * profile.width + STUB_MM)
    stride = np.rint(np.maximum(1.5, profile.width / 2) / profile.step_mm).astype(int).clip(1)[lines.branch]
    usual = np.median(profile.even[profile.walk(np.arange(len(lines.radius)), stride, 9)], axis=1) / 2  # [sides, n]
    through = np.flatnonzero(~is_stub[lines.branch] | is_stub.all())
    search = KDTree(lines.points[through])
    (off_axis, foot), (wall_apart, wall_foot) = search.query(points), search.query(wall)
    bulge = np.sort((wall_apart - usual.max(axis=0)[through[wall_foot]]) / radius[:, None], axis=1).clip(-1, 3)
    return {
        "off_centreline": (apart / radius).clip(max=3),
        "off_through": (off_axis / radius).clip(max=5),
        "on_stub": is_stub[lines.branch[nearest]],
        "against_wider_side": np.log(radius / usual.max(axis=0)[through[foot]]),
        "against_narrower_side": np.log(radius / usual.min(axis=0)[through[foot]]),
        **{f"bulge_{k}": bulge[:, k] for k in BULGE_RANKS},
    }


def _ends_near(tree: Tree, points: np.ndarray, radius: np.ndarray) -> Columns:
    lines, free = tree.lines, tree.lines.degree == 1
    to_tip, tip = nearest_of(lines.points[lines.ends[free]], points)
    near_tip, tip_node = to_tip < 2 * radius, np.append(lines.nodes[free], 0)[tip]
    return {
        "to_tip": (to_tip / radius).clip(max=5),
        "at_dome": near_tip & tree.ends.is_rounded[tip_node],
        "at_root": near_tip & np.isin(tip_node, tree.roots),
        "to_junction": (nearest_of(lines.points[lines.ends[lines.degree > 2]], points)[0] / radius).clip(max=6),
        "to_face": (tree.image.room(points) / radius).clip(max=2),
    }


def _sections_near(profile: Profile, points: np.ndarray, radius: np.ndarray) -> Columns:
    """In each shell: the widest reliable section against the ball, and how much vessel is nearly as wide as it."""
    sound = np.flatnonzero(profile.reliable)[::2]
    columns: Columns = {}
    shells = {name: [radii * radius + mm for radii, mm in bounds] for name, bounds in SHELLS.items()}
    found = KDTree(profile.lines.points[sound]).query_ball_point(points, shells["far"][1], return_sorted=False)
    ball, near = np.repeat(np.arange(len(points)), list(map(len, found))), sound[np.fromiter(chain(*found), int)]
    distance, ratio = norm(profile.lines.points[near] - points[ball]), profile.diameter[near] / (2 * radius[ball])
    for name, (inner, outer) in shells.items():
        inside, widest = (distance >= inner[ball]) & (distance < outer[ball]), np.zeros(len(points))
        np.maximum.at(widest, ball[inside], ratio[inside])
        as_wide_mm = np.bincount(ball, inside & (ratio > 0.8), len(points)) * 2 * profile.step_mm
        columns |= {f"widest_{name}": widest.clip(max=2), f"as_wide_{name}": np.log1p(as_wide_mm / (outer - inner))}
    return columns


def ball_features(tree: Tree, profile: Profile, balls: Balls) -> Columns:
    radius, wall, columns = _wall(tree, balls)
    columns |= _against_vessels(profile, balls.points, radius, wall)
    return columns | _ends_near(tree, balls.points, radius) | _sections_near(profile, balls.points, radius)
