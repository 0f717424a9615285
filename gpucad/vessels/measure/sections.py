"""Centring the lines on the lumen, and measuring it across them."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from gpucad.backends.tables import ray_directions
from gpucad.geometry import across, centroid, norm
from gpucad.vessels.centreline.polylines import Lines
from gpucad.vessels.lumen.image import Image

RAYS, CENTRING_RAYS = 24, 12
WINDOW_VOXELS = {"volume": 2.6, "mask": 1.5, "surface": 1.5}
"""How far either side of the edge its blur reaches."""
MAX_ELONGATION, MAX_BUMP = 2.6, 0.22
"""Of an outline that rays can follow, and the most that one vessel's departs from an oval, as a share of its radius."""
FLAT_FROM, MAX_STRETCH, MAX_FLAT_BUMP = 1.9, 5.0, 0.16
"""A section that is this elongated is cast again, with its plane stretched. It must then be a cleaner oval than
others, since two vessels side by side are elongated too.
"""
MAX_FLAT_WIDTH, FLAT_NEARBY = 2.5, (-40, -20, -10, 0, 10, 20, 40)
"""Against the widest ball at so many points along. A section that is far wider runs along another vessel."""
MIN_RELIABLE_VOXELS = 0.75
"""A lumen that is thinner is known only from its brightness, which a vessel also loses as it fades."""
BRIGHTNESS_REACH_MM = 14.0
SHARP_THROAT = 0.04
"""Where a throat's two neighbours differ by less than this share, the nearest section is within 1% of it."""
Rows = np.ndarray | slice
ALL = slice(None)


@dataclass(frozen=True)
class Sections:
    """One row for each point of the lines."""

    outline: np.ndarray  # [n, RAYS, 2] millimetres along `axes`
    axes: np.ndarray  # [n, 2, 3]
    area: np.ndarray
    circumference: np.ndarray
    max_diameter: np.ndarray
    min_diameter: np.ndarray
    reliable: np.ndarray
    is_round: np.ndarray
    """Whether the outline is that of one vessel, wherever along the branch it lies."""
    is_whole: np.ndarray
    """Whether neither a tip nor a face of the volume cuts it."""
    blur_mm: np.ndarray
    """The image's blur, as the standard deviation that the edge's slope gives; NaN where the lumen
    is too thin to say.
    """

    @property
    def diameter(self) -> np.ndarray:
        """Of the circle with the same area."""
        return 2 * np.sqrt(self.area / np.pi)

    def take(self, rows: np.ndarray) -> "Sections":
        return Sections(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class _Cast:
    """Rays across each point of the lines. Their lengths are in a plane whose first axis is `stretch` long."""

    axes: np.ndarray  # [n, 2, 3], unit
    stretch: np.ndarray
    samples: np.ndarray  # [5, n, rays], as `Image.cast` gives them
    peak: np.ndarray
    plain: np.ndarray
    """Whether the outline is a closed oval."""

    def outline(self, radii: np.ndarray) -> np.ndarray:
        points = radii[..., None] * ray_directions(radii.shape[1]).astype(np.float64)
        points[..., 0] *= self.stretch[:, None]
        return points


@cache
def _harmonics(rays: int, orders: int) -> np.ndarray:
    """The matrix that keeps a contour's harmonics up to that order."""
    return np.fft.irfft(np.fft.rfft(np.eye(rays))[:, : orders + 1], rays)


def _is_plain(radii: np.ndarray, limit: np.ndarray, max_bump: float, voxel_mm: float) -> np.ndarray:
    rays = radii.shape[1]
    # The inverse square of an ellipse's radius has no harmonic above the second.
    oval = ((radii.clip(0.05 * voxel_mm) ** -2) @ _harmonics(rays, 2)).clip(limit[:, None] ** -2) ** -0.5
    mean, widths = radii.mean(axis=1), radii[:, : rays // 2] + radii[:, rays // 2 :]
    bump = np.minimum(np.abs(radii - oval).max(axis=1), np.abs(radii - radii @ _harmonics(rays, 2)).max(axis=1))
    is_oval = (bump < max_bump * mean + 0.3 * voxel_mm) & (widths.max(axis=1) < MAX_ELONGATION * widths.min(axis=1))
    return np.asarray(is_oval & (radii.max(axis=1) < 0.999 * limit) & (radii.min(axis=1) > 0.15 * mean))


def _long_axes(radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The angle of each outline's long axis, and its elongation, from the ellipse that fits its chords."""
    half = radii.shape[1] // 2
    inverse_square = (radii[:, :half] + radii[:, half:]).clip(1e-6) ** -2
    swing = 2 * inverse_square @ np.exp(2j * np.pi * np.arange(half) / half) / inverse_square.sum(axis=1)
    return np.angle(-swing) / 2, np.sqrt((1 + np.abs(swing)) / (1 - np.abs(swing)).clip(2 / MAX_STRETCH**2))


def _cast(lines: Lines, image: Image, rays: int, window_mm: float, rows: Rows = ALL) -> _Cast:
    """The edge lies at half of the peak."""
    levels, voxel = image.levels, image.voxel_mm
    peak = image.at(lines.points).astype(np.float64)
    peak = np.maximum(
        (peak + np.median(peak[np.array([lines.shifted(k) for k in (-1, 0, 1)])], axis=0)) / 2, levels.at(0.03)
    )
    size = np.maximum(lines.radius, lines.radius[np.array([lines.shifted(k) for k in (-2, 2)])].max(axis=0))
    points, peak, axes, limit = lines.points[rows], peak[rows], across(lines.tangents[rows]), 3 * size[rows] + 3 * voxel
    level, step = (peak + levels.background) / 2, (lines.radius[rows] / 2.4).clip(0.6 * voxel, 2.7 * voxel)
    samples = image.cast(points, axes, (level, step, limit, window_mm), rays)
    plain = _is_plain(samples[0], limit, MAX_BUMP, voxel)

    angle, elongation = _long_axes(samples[0])
    flat = np.flatnonzero(elongation > FLAT_FROM)
    cos, sin, stretch = np.cos(angle[flat]), np.sin(angle[flat]), np.ones(len(peak))
    turned = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1) @ axes[flat]
    scale = np.stack([elongation[flat].clip(max=MAX_STRETCH), stretch[flat]], axis=1)
    settings = level[flat], step[flat] / 1.5, limit[flat], window_mm
    again = image.cast(points[flat], turned * scale[..., None], settings, rays)
    is_one = _is_plain(again[0], limit[flat], MAX_FLAT_BUMP, voxel)
    nearby = lines.radius[np.array([lines.shifted(k)[rows][flat] for k in FLAT_NEARBY])].max(axis=0)
    is_one &= scale[:, 0] * again[0].mean(axis=1) < MAX_FLAT_WIDTH * nearby + voxel
    flat = flat[is_one]
    axes[flat], stretch[flat], samples[:, flat], plain[flat] = turned[is_one], scale[is_one, 0], again[:, is_one], True
    return _Cast(axes, stretch, samples, peak, plain)


def _without_leaks(radii: np.ndarray, plain: np.ndarray, voxel_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Rays that run on into a neighbour, drawn back; and which sections are round apart from such a contact."""
    ordered, rays = np.sort(radii, axis=1), radii.shape[1]
    middle = ordered[:, rays // 2 - 1, None]
    touching = ~plain & (ordered[:, 2 * rays // 3 - 1] < 1.5 * ordered[:, 0] + 0.3 * voxel_mm)
    return np.where(
        ~plain[:, None] & (radii > 1.25 * middle), np.where(touching[:, None], 1.05, 1.25) * middle, radii
    ), touching


def _leaves_volume(points: np.ndarray, image: Image, axes: np.ndarray, outline: np.ndarray) -> np.ndarray:
    reach = np.abs(outline).max(axis=(1, 2)) * np.sqrt(2)
    near, out = np.flatnonzero(image.room(points) < reach), np.zeros(len(reach), bool)
    out[near] = image.room(points[near, None] + outline[near] @ axes[near]).min(axis=1) < 0
    return out


def roughly_smoothed(lines: Lines, image: Image, step_mm: float) -> Lines:
    lines = lines.resampled(step_mm)
    return lines.smoothed(lines.points, np.ones(len(lines.radius)), 0.7 * lines.radius + 1.2 * image.voxel_mm)


def centred(lines: Lines, image: Image, step_mm: float) -> Lines:
    """Move each point to the centroid of its section. Where that is not one vessel's, smoothness decides."""
    lines = lines.resampled(step_mm)
    cast = _cast(lines, image, CENTRING_RAYS, 0)
    radii, touching = _without_leaks(cast.samples[0], cast.plain, image.voxel_mm)
    outline = cast.outline(radii)
    shift = centroid(outline, radii)
    is_partial = (lines.to_tip < 0.5 * lines.radius) | _leaves_volume(lines.points, image, cast.axes, outline)
    trust = (cast.plain + 0.3 * touching) * (~is_partial & ~lines.in_junction)
    targets = lines.points + np.einsum("nk,nkx->nx", shift * (trust > 0)[:, None], cast.axes)
    return lines.smoothed(targets, trust.clip(0.03), 0.45 * lines.radius + image.voxel_mm).resampled(step_mm)


def _full_brightness(
    lines: Lines, inner: np.ndarray, peak: np.ndarray, resolved: np.ndarray, image: Image
) -> np.ndarray:
    """What the lumen would read with no blur: its own inner value where it is wide, and otherwise
    that of the vessel nearby.
    """
    step = lines.length.sum() / len(inner)
    wide = np.where(resolved, inner, 0)
    near = np.array([lines.shifted(k) for k in range(-3, 4)])
    own = wide[near].sum(axis=0) / resolved[near].sum(axis=0).clip(1)
    offsets = np.unique(np.rint(np.linspace(-1, 1, 29) * BRIGHTNESS_REACH_MM / step).astype(int))
    far = np.array([lines.shifted(k) for k in offsets])
    count = resolved[far].sum(axis=0)
    nearby = np.where(
        count > 0, wide[far].sum(axis=0) / count.clip(1), np.sort(peak[far], axis=0)[-max(len(far) // 6, 1)]
    )
    return np.where(resolved, own, np.maximum(nearby, peak))


def _brightness(lines: Lines, cast: _Cast, image: Image, window_mm: float) -> np.ndarray:
    """[2, n]: the values outside each section, and inside it with no blur."""
    levels, (radii, _, inner, outer, _) = image.levels, cast.samples
    if image.kind != "volume":
        return np.repeat([[levels.background], [levels.lumen]], len(radii), axis=1).astype(float)
    dark = np.median(np.median(outer, axis=1)[np.array([lines.shifted(k) for k in range(-4, 5)])], axis=0)
    full = _full_brightness(lines, inner.mean(axis=1), cast.peak, cast.plain & (radii.min(axis=1) > window_mm), image)
    return np.array([dark, np.maximum(full, dark + 0.05 * levels.contrast)])


def _flux_ratio(cast: _Cast, brightness: np.ndarray, window_mm: float, noise: float) -> np.ndarray:
    """The size that the summed intensity gives each section, against that of its contour."""
    (radii, flux, _, outer, _), (dark, full) = cast.samples, brightness[..., None]
    start, stop = (radii - window_mm).clip(0), radii + window_mm
    squared = start**2 + (2 * flux - dark * (stop**2 - start**2)) / (full - dark)
    # Rays that end in a neighbour have too much flux, and follow the others.
    clear = outer - dark <= 0.12 * (full - dark) + 3 * noise
    clear |= ~clear.any(axis=1, keepdims=True)
    areas = np.sum(squared * clear, axis=1) / np.sum(radii**2 * clear, axis=1).clip(1e-9)
    return np.asarray(np.sqrt(areas.clip(1e-3, 1.7)))


def _sections(lines: Lines, rows: Rows, cast: _Cast, brightness: np.ndarray, image: Image) -> Sections:
    """The half-maximum contour gives each section's shape, and the summed intensity across its edge the size.

    Blur moves the contour, inwards for a wide lumen and outwards for one near the voxel size, but keeps the sum.
    """
    window_mm = WINDOW_VOXELS[image.kind] * image.voxel_mm
    ratio = _flux_ratio(cast, brightness, window_mm, image.levels.noise)[:, None]
    radii, touching = _without_leaks(cast.samples[0], cast.plain, image.voxel_mm)
    contour = (radii @ _harmonics(RAYS, 5)).clip(0.02 * image.voxel_mm)
    # A lumen far thinner than the blur shows the blur's shape and not its own.
    mean = np.sqrt(np.mean(contour**2, axis=1, keepdims=True))
    contour = (mean + (contour - mean) * ((ratio - 0.7) / 0.25).clip(0, 1)) * ratio

    outline, area = cast.outline(contour), np.pi * np.mean(contour**2, axis=1) * cast.stretch
    callipers = np.ptp(np.tensordot(ray_directions(RAYS)[: RAYS // 2], outline.T, 1), axis=1)  # [directions, n]
    is_whole = (lines.to_tip >= lines.radius + image.voxel_mm)[rows]
    is_whole &= ~_leaves_volume(lines.points[rows], image, cast.axes, outline)
    is_seen = area > np.pi / 4 * (MIN_RELIABLE_VOXELS * image.spacing_mm.min()) ** 2
    # Where smoothing has taken a line out of the lumen, its section is far less than the ball that was there.
    is_in_lumen = np.sqrt(area / np.pi) > lines.radius[rows] / 2 - image.voxel_mm / 4
    shows_blur = cast.plain & (cast.stretch == 1) & (radii.min(axis=1) > window_mm)
    sharpness = np.sqrt(2 * np.pi) * np.median(cast.samples[4], axis=1).clip(1e-6)
    return Sections(
        outline,
        cast.axes,
        area,
        circumference=norm(outline - np.roll(outline, 1, axis=1)).sum(axis=1) / np.sinc(1 / RAYS),
        max_diameter=callipers.max(axis=0),
        min_diameter=callipers.min(axis=0),
        reliable=cast.plain & is_whole & is_seen & is_in_lumen & ~lines.in_junction[rows],
        is_round=(cast.plain | touching) & is_in_lumen,
        is_whole=is_whole,
        blur_mm=np.where(shows_blur, (brightness[1] - brightness[0]) / sharpness, np.nan),
    )


def _onto_throats(lines: Lines, diameter: np.ndarray) -> tuple[Lines, np.ndarray]:
    """With the point nearest to each sharp throat moved onto it, by a parabola through three; and which were moved."""
    before, after = (diameter[lines.shifted(k)] - diameter for k in (-1, 1))
    rows = np.flatnonzero((np.minimum(before, after) > 0) & (np.abs(before - after) > SHARP_THROAT * diameter))
    rows = rows[
        np.minimum(*(diameter[lines.shifted(k)[rows]] for k in (-4, 4))) > (1 + 3 * SHARP_THROAT) * diameter[rows]
    ]
    points, steps = lines.points.copy(), (before - after)[rows] / (before + after)[rows] / 2
    points[rows] += (steps * lines.step[rows])[:, None] * lines.tangents[rows]
    return replace(lines, points=points), rows


def measure(lines: Lines, image: Image) -> tuple[Lines, Sections]:
    """A section at each point. Some points are moved by up to half a step, so that no throat falls between two."""
    window_mm = WINDOW_VOXELS[image.kind] * image.voxel_mm
    cast = _cast(lines, image, RAYS, window_mm)
    brightness = _brightness(lines, cast, image, window_mm)
    sections = _sections(lines, ALL, cast, brightness, image)
    lines, moved = _onto_throats(lines, sections.diameter)
    if len(moved):
        again = _sections(lines, moved, _cast(lines, image, RAYS, window_mm, moved), brightness[:, moved], image)
        for column, new in zip(vars(sections).values(), vars(again).values(), strict=True):
            column[moved] = new
    return lines, sections
