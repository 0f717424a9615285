"""Places that could be the middle of an aneurysm, and their features."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from gpucad.backends.tables import ray_directions
from gpucad.geometry import across, norm, sphere_directions
from gpucad.learn.features import Features
from gpucad.vessels.lumen.image import DEPOSIT
from gpucad.vessels.measure.profiles import Profile
from gpucad.vessels.tree import Tree

MIN_RADIUS_MM, MIN_RADIUS_VOXELS = 0.8, 1.4
RAYS, REACH = 12, 4.0
PLANES = across(sphere_directions(12)[:6])


@dataclass(frozen=True)
class Sacs:
    points: np.ndarray
    radius: np.ndarray
    size_mm: np.ndarray
    nearest: np.ndarray
    """The nearest point of the lines."""
    features: Features


def _summits(tree: Tree) -> np.ndarray:
    """Medial nodes whose inscribed ball is the largest nearby."""
    medial = tree.medial
    a, b = medial.edges
    wide = medial.radius >= max(MIN_RADIUS_MM, MIN_RADIUS_VOXELS * tree.image.voxel_mm)
    for lower, higher in ((a, b), (b, a)):
        wide[lower[medial.radius[lower] < medial.radius[higher] - 0.25 * tree.image.voxel_mm]] = False
    order = np.flatnonzero(wide)[np.argsort(-medial.radius[wide], kind="stable")]
    search, free, chosen = KDTree(medial.points[order]), np.ones(len(order), bool), []
    for i, node in enumerate(order.tolist()):
        if free[i]:
            chosen.append(node)
            free[search.query_ball_point(medial.points[node], 1.1 * medial.radius[node] + tree.image.voxel_mm)] = False
    return np.array(chosen, int)


def _distance_to(places: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not len(places):
        return np.full(len(points), 1e3), np.full(len(points), -1)
    return KDTree(places).query(points)


def find_sacs(tree: Tree, profile: Profile) -> Sacs:
    lines, image, nodes = tree.lines, tree.image, _summits(tree)
    apart, nearest = _distance_to(lines.points, tree.medial.points[nodes])
    kept = apart < 3 * tree.medial.radius[nodes] + 2 * lines.radius[nearest]  # Not in a piece that was dropped.
    kept &= image.at(tree.medial.points[nodes]) < image.levels.at(DEPOSIT)
    points, apart, nearest = tree.medial.points[nodes[kept]], apart[kept], nearest[kept]
    guess, count = tree.medial.radius[nodes[kept]], len(points)
    settings = (image.at(points) + image.levels.background) / 2, guess / 2.3, REACH * guess
    level, step, limit = (np.repeat(column, len(PLANES)) for column in settings)
    rays = image.cast(
        np.repeat(points, len(PLANES), axis=0), np.tile(PLANES, (count, 1, 1)), (level, step, limit, 0), RAYS
    )[0]
    rays, directions = rays.reshape(count, len(PLANES), RAYS), (ray_directions(RAYS) @ PLANES).reshape(-1, 3)
    chords = np.sort((rays[..., : RAYS // 2] + rays[..., RAYS // 2 :]).reshape(count, len(PLANES) * RAYS // 2), axis=1)
    rays, radius = rays.reshape(count, len(directions)), (chords[:, 1] / 2).clip(0.7 * guess)
    ordered = np.sort(rays, axis=1)
    columns = {"log_radius": np.log(radius.clip(max=3.5)), "lopsided": norm(rays @ directions) / rays.shape[1] / radius}
    columns |= {f"ray_{k}": np.log(ordered[:, k].clip(0.05) / radius) for k in (24, 40, 52, 60, 66, 70)}
    columns |= {f"chord_{k}": np.log(chords[:, k].clip(0.05) / radius / 2) for k in (10, 20, 28, 32, 35)}

    # The vessels that run through: reliable sections, but for those of short blind branches, which may be the sac
    # itself.
    is_stub = (
        (lines.degree.min(axis=1) == 1) & (lines.degree.max(axis=1) > 1) & (lines.length < 2.5 * profile.width + 4)
    )
    usual = (
        np.median(
            profile.even[
                profile.walk(
                    np.arange(len(lines.radius)),
                    np.rint(np.maximum(1.5, profile.width / 2) / profile.step_mm).astype(int).clip(1)[lines.branch],
                    9,
                )
            ],
            axis=1,
        )
        / 2
    )
    through = np.flatnonzero(~is_stub[lines.branch])
    through = through if len(through) else np.arange(len(lines.radius))
    search = KDTree(lines.points[through])
    off_axis, foot = search.query(points)
    foot = through[foot]
    wall_apart, wall_foot = search.query(points[:, None] + rays[:, ::5, None] * directions[::5])
    bulge = np.sort((wall_apart - usual.max(axis=0)[through[wall_foot]]) / radius[:, None], axis=1).clip(-1, 3)
    columns |= {
        "off_centreline": (apart / radius).clip(max=3),
        "off_through": (off_axis / radius).clip(max=5),
        "on_stub": is_stub[lines.branch[nearest]],
        "against_wider_side": np.log(radius / usual.max(axis=0)[foot]),
        "against_narrower_side": np.log(radius / usual.min(axis=0)[foot]),
        **{f"bulge_{k}": bulge[:, k] for k in (4, 9, -1)},
    }
    free = lines.degree == 1
    to_tip, tip = _distance_to(lines.points[lines.ends[free]], points)
    near_tip, tip_node = to_tip < 2 * radius, np.append(lines.nodes[free], 0)[tip]
    columns |= {
        "to_tip": (to_tip / radius).clip(max=5),
        "at_dome": near_tip & tree.domes[tip_node],
        "at_root": near_tip & np.isin(tip_node, tree.roots),
        "to_junction": (_distance_to(lines.points[lines.ends[lines.degree > 2]], points)[0] / radius).clip(max=6),
        "to_face": (image.room(points) / radius).clip(max=2) if image.kind != "surface" else np.full(count, 2),
    }
    sound = np.flatnonzero(profile.reliable)[::2]
    distance = np.sqrt(
        np.maximum(
            np.sum(points**2, axis=1)[:, None]
            + np.sum(lines.points[sound] ** 2, axis=1)
            - 2 * points @ lines.points[sound].T,
            0,
        )
    )
    for name, (inner, outer) in {
        "within": (0 * radius, 1.2 * radius),
        "close": (1.5 * radius + 1, 2.5 * radius + 3),
        "far": (2.5 * radius + 3, 3.5 * radius + 7),
    }.items():
        row, column = np.nonzero((distance >= inner[:, None]) & (distance < outer[:, None]))
        ratio, widest = profile.diameter[sound[column]] / (2 * radius[row]), np.zeros(count)
        np.maximum.at(widest, row, ratio)
        columns[f"widest_{name}"] = widest.clip(max=2)
        columns[f"as_wide_{name}"] = np.log1p(
            np.bincount(row, ratio > 0.8, count) * 2 * profile.step_mm / (outer - inner)
        )
    # A ray that runs out through the neck is not the sac's, so each chord counts as twice its shorter half.
    halves = rays.reshape(count, len(PLANES), 2, RAYS // 2).min(axis=2).reshape(count, chords.shape[1])
    size = np.maximum(np.where(2 * halves < 1.3 * chords[:, 18, None], 2 * halves, 0).max(axis=1), chords[:, 18])
    return Sacs(points, radius, size, nearest, Features.of(columns))
