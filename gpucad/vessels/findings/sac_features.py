"""What tells a sac from a bend, a fork, a stump and a contact: its wall, its sections, and its setting."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpucad.geometry import across, norm, sphere_directions, unit
from gpucad.learn.features import Columns
from gpucad.vessels.centreline.tips import EndKind
from gpucad.vessels.findings.balls import nearest_of
from gpucad.vessels.lumen.image import Image
from gpucad.vessels.measure.routes import Routes
from gpucad.vessels.measure.tubes import Tubes
from gpucad.vessels.tree import Balls, Tree

WAYS = sphere_directions(96)[:48]
"""Each is cast both ways."""
REACH_RADII, REACH_MM = 4.0, 1.5
NEAR_TUBES = 48
BANDS = np.cos(np.radians([0, 35, 65, 95, 125, 150, 180]))
"""Rays are grouped by their angle from the dome's top."""
RINGS, RING_RAYS = np.array([0.5, 0, -0.5, -1, -1.6]), 12
"""Sections across the sac's own axis, in radii from its middle towards its top."""
LARGE_MM = 3.0
"""Radii count only up to this, so that an aorta is judged by its shape and not taken for a giant sac."""


@dataclass(frozen=True)
class Bulges:
    points: np.ndarray
    radius: np.ndarray
    upward: np.ndarray
    """From the neck towards the top."""
    near: np.ndarray
    """[bulges, NEAR_TUBES]: the tubes' nearest balls."""


def wall_level(image: Image, points: np.ndarray) -> np.ndarray:
    """Halfway from the background to each point's value, which calcium may not raise past 1.5 times blood's."""
    return np.asarray((np.minimum(image.at(points), image.levels.at(1.5)) + image.levels.background) / 2)


def rays_from(
    image: Image, points: np.ndarray, ways: np.ndarray, step_mm: np.ndarray, limit_mm: np.ndarray
) -> np.ndarray:
    """[points, 2 * ways]: the distance to the wall along each way, and then against each."""
    level = wall_level(image, points)
    settings = tuple(np.repeat([level, step_mm, limit_mm, 0 * level], len(ways), axis=1))
    axes = np.tile(np.stack([ways, 0 * ways], axis=1), (len(points), 1, 1))
    rays = image.cast(np.repeat(points, len(ways), axis=0), axes, settings, 2)[0]
    return rays.reshape(len(points), len(ways), 2).transpose(0, 2, 1).reshape(len(points), 2 * len(ways))


def _mean(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.asarray(np.sum(values * weight, axis=-1) / weight.sum(axis=-1).clip(1e-6))


def _unexplained(outside: np.ndarray, rays: np.ndarray, radius: np.ndarray, is_wall: np.ndarray) -> Columns:
    """How much of the wall in view lies outside the tubes, and how far."""
    columns: Columns = {}
    for name, mm in zip(("narrow", "wide"), outside, strict=True):
        height = (mm / radius[:, None]).clip(-0.3, 3) * is_wall
        ordered = np.sort(height, axis=1)
        columns |= {
            f"{name}_out_{share}": ordered[:, share * (rays.shape[1] - 1) // 100] for share in (25, 50, 75, 90, 98)
        }
        columns |= {f"{name}_share_{over}": (4 * height - over / 25 + 0.5).clip(0, 1).mean(axis=1) for over in (25, 60)}
        columns[f"{name}_top_mm"] = np.log((ordered[:, -5] * radius).clip(0.3, LARGE_MM))
    return columns


def _dome(rays: np.ndarray, ways: np.ndarray, upward: np.ndarray) -> Columns:
    """The wall's distance, in radii, by its angle from the top. A bend's is longer one way round than the other."""
    cosine, columns, far = upward @ ways.T, {}, np.log(rays.clip(0.3))
    sideways = across(upward) @ ways.T  # [n, 2, rays]
    twice_round = unit(np.stack([sideways[:, 0] ** 2 - sideways[:, 1] ** 2, 2 * sideways.prod(axis=1)], axis=-1))
    for band, (top, bottom) in enumerate(pairwise(BANDS)):
        weight = (np.minimum(top - cosine, cosine - bottom) * 6 + 0.5).clip(0, 1)
        mean = _mean(far, weight)
        columns[f"band_{band}"], off = mean, far - mean[:, None]
        columns[f"band_{band}_spread"] = np.sqrt(_mean(off**2, weight))
        if 0 < band < len(BANDS) - 2:
            columns[f"band_{band}_oval"] = norm(_mean(np.moveaxis(twice_round, -1, 0) * off, weight).T)
    return columns


def _rings(image: Image, points: np.ndarray, radius: np.ndarray, upward: np.ndarray) -> Columns:
    """Sections from the top down through the neck, in radii."""
    middles = points[:, None] + (radius[:, None] * RINGS)[..., None] * upward[:, None]
    level = (image.at(points) + image.levels.background) / 2
    settings = tuple(np.repeat([level, radius / 2.5, 3 * radius, 0 * level], len(RINGS), axis=1))
    axes = np.repeat(image.across(upward), len(RINGS), axis=0)
    rays = image.cast(middles.reshape(-1, 3), axes, settings, RING_RAYS)[0].reshape(-1, len(RINGS), RING_RAYS)
    rays *= (image.at(middles) > level[:, None])[..., None] / radius[:, None, None]
    chords = (rays[..., : RING_RAYS // 2] + rays[..., RING_RAYS // 2 :]) / 2
    sizes = {"least": chords.min(axis=2), "mean": chords.mean(axis=2), "most": chords.max(axis=2)}
    return {f"ring_{k}_{name}": np.log(size[:, k] + 0.3) for name, size in sizes.items() for k in range(len(RINGS))}


def _parents(tree: Tree, tubes: Tubes, bulges: Bulges) -> Columns:
    """The vessels that a sac would stand on."""
    rows, radius, upward = tubes.rows[bulges.near], bulges.radius, bulges.upward
    offsets = tubes.points[bulges.near] - bulges.points[:, None]
    apart, rise = norm(offsets) / radius[:, None], np.einsum("nkx,nx->nk", unit(offsets), upward)
    slant = np.abs(np.einsum("nkx,nx->nk", tree.lines.tangents[rows], upward))
    closeness = (REACH_RADII + REACH_MM / radius[:, None] - apart).clip(0, 1)
    columns = {
        "vessel_above": (np.max(tubes.narrow[bulges.near] * closeness * (rise > 0), axis=1) / radius).clip(max=1.5),
        "reliable_within": _mean(tree.routes.reliable[rows], (1.5 - apart).clip(0.01, 1)),
        "round_around": _mean(tree.routes.is_round[rows], (apart - 1.5).clip(0.01, 1)),
        "crowding": np.log(apart[:, -1].clip(1, 12)),
    }
    for name, tube in (("narrow", tubes.narrow[bulges.near]), ("wide", tubes.wide[bulges.near])):
        parent, weight = np.max(tube * closeness, axis=1).clip(0.3), tube**2 * closeness / (1 + apart**2)
        columns |= {
            f"{name}_parent_mm": np.log(parent.clip(max=2.5)),
            f"{name}_against_parent": np.log(radius / parent).clip(-1.5, 1.5),
            f"{name}_middle": np.where(tube > 0, apart - tube / radius[:, None], 4).min(axis=1).clip(-1, 4),
            f"{name}_parent_below": _mean(rise, weight),
            f"{name}_parent_across": _mean(slant, weight),
        }
    return columns


def _endings(tree: Tree, nearest: np.ndarray, bulges: Bulges) -> Columns:
    """What else could have made a blind end: a speck, a cut, or a vessel that fades."""
    lines, routes, points, radius = tree.lines, tree.routes, bulges.points, bulges.radius
    branch, kinds = lines.branch[nearest], tree.ends.kind[lines.nodes]
    reach = np.sort(routes.reach_mm.reshape(-1, 2)[branch] - lines.from_ends[nearest, ::-1], axis=1).T / radius
    to_cut = np.minimum(tree.image.to_cut(points), tree.image.to_cut(points + radius[:, None] * bulges.upward))
    ends = {"flat": kinds == EndKind.flat, "fading": kinds == EndKind.fading, "unseen": tree.ends.goes_on[lines.nodes]}
    to_end = {name: nearest_of(lines.points[lines.ends[which]], points)[0] for name, which in ends.items()}
    return {
        "piece_length": np.log((np.bincount(lines.piece, lines.length)[lines.piece[branch]] / radius).clip(2, 16)),
        ("blind_reach", "onward_reach"): np.log(reach.clip(0.5, 12)),
        "against_branch": np.log(2 * radius / routes.girth[branch]).clip(-1, 1),
        "to_cut": (to_cut / radius).clip(0, 2),
        **{f"to_{name}_end": (apart / radius).clip(max=4) for name, apart in to_end.items()},
    }


def _roughness(routes: Routes) -> dict[str, float]:
    """Of the whole tree. A bump means less in a mask that is rough or swollen all over."""
    before, after = routes.lines.shifted(-2), routes.lines.shifted(2)
    is_wide = routes.calibre >= np.median(routes.calibre)
    is_plain = is_wide & routes.reliable & routes.reliable[before] & routes.reliable[after]
    wobble = np.abs((routes.diameter[before] + routes.diameter[after]) / routes.diameter - 2)[is_plain]
    return {
        "tree_is_reliable": routes.reliable[is_wide].mean(),
        "tree_wobble": np.log(np.append(wobble, 0.04).mean().clip(0.02, 0.15)),
        "tree_thinnest": np.log(np.percentile(routes.calibre, 15).clip(0.8, 2.2)),
    }


def described(tree: Tree, tubes: Tubes, balls: Balls) -> tuple[Bulges, Columns]:
    image, half = tree.image, WAYS @ tree.image.frame
    ways, limit = np.vstack([half, -half]), REACH_RADII * balls.radius + REACH_MM
    rays = rays_from(image, balls.points, half, (balls.radius + image.voxel_mm) / 2.6, limit)
    chords = np.sort(rays[:, : len(half)] + rays[:, len(half) :], axis=1)
    radius = (chords[:, :4].mean(axis=1) / 2).clip(0.7 * balls.radius)
    near, is_wall = tubes.near(balls.points, NEAR_TUBES), rays < 0.999 * limit[:, None]
    outside = tubes.outside(balls.points[:, None] + rays[..., None] * ways, near)
    bulge = np.minimum(outside, rays).clip(0).sum(axis=0) * is_wall / rays.clip(radius[:, None])  # [balls, rays]
    bulges = Bulges(balls.points, radius, unit(bulge**2 @ ways + 1e-6 * ways[0]), near)
    return bulges, {
        "sac_mm": np.log(radius.clip(max=LARGE_MM)),
        "sac_voxels": np.log((radius / image.voxel_mm).clip(max=6)),
        "open_share": 1 - is_wall.mean(axis=1),
        "one_sided": norm(bulge @ ways) / bulge.sum(axis=1).clip(1e-6),
        **_unexplained(outside, rays, radius, is_wall),
        **_dome(rays / radius[:, None], ways, bulges.upward),
        **_rings(image, balls.points, radius, bulges.upward),
        **_parents(tree, tubes, bulges),
        **_endings(tree, tubes.rows[near[:, 0]], bulges),
        **{name: np.full(len(radius), value) for name, value in _roughness(tree.routes).items()},
    }
