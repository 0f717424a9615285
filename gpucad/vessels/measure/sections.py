"""Centring the lines on the lumen, and measuring it across them."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from gpucad.backends.tables import ray_directions
from gpucad.geometry import across, norm
from gpucad.vessels.centreline.polylines import Lines
from gpucad.vessels.lumen.image import Image

RAYS, CENTRING_RAYS = 24, 12
WINDOW_VOXELS = {"volume": 2.6, "mask": 1.5, "surface": 1.5}
MAX_ELONGATION, MAX_BUMP = 2.6, 0.22
BRIGHTNESS_REACH_MM = 14.0


@dataclass(frozen=True)
class Sections:
    """One row for each point of the lines."""

    contour: np.ndarray  # [n, RAYS] radii, from `axes[:, 0]` towards `axes[:, 1]`
    axes: np.ndarray  # [n, 2, 3]
    area: np.ndarray
    circumference: np.ndarray
    max_diameter: np.ndarray
    min_diameter: np.ndarray
    reliable: np.ndarray
    is_round: np.ndarray
    """Whether the outline is that of one vessel, wherever along the branch it lies."""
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


@cache
def _harmonics(rays: int, orders: int) -> np.ndarray:
    """The matrix that keeps a contour's harmonics up to that order."""
    return np.fft.irfft(np.fft.rfft(np.eye(rays))[:, : orders + 1], rays)


def _contours(
    lines: Lines, image: Image, rays: int, window_mm: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Planes, ray samples, peak values, and whether each outline is a plain closed oval.

    The edge lies at half of the peak.
    """
    levels, voxel = image.levels, image.voxel_mm
    peak = image.at(lines.points).astype(np.float64)
    peak = np.maximum(
        (peak + np.median(peak[np.array([lines.shifted(k) for k in (-1, 0, 1)])], axis=0)) / 2, levels.at(0.03)
    )
    size = np.maximum(lines.radius, lines.radius[np.array([lines.shifted(k) for k in (-2, 2)])].max(axis=0))
    axes, limit = across(lines.tangents), 3 * size + 3 * voxel
    step = np.maximum(0.6 * voxel, np.minimum(lines.radius / 2.4, 2.7 * voxel))
    samples = image.cast(lines.points, axes, ((peak + levels.background) / 2, step, limit, window_mm), rays)
    radii = samples[0]
    # The inverse square of an ellipse's radius has no harmonic above the second.
    oval = ((radii.clip(0.05 * voxel) ** -2) @ _harmonics(rays, 2)).clip(limit[:, None] ** -2) ** -0.5
    mean, widths = radii.mean(axis=1), radii[:, : rays // 2] + radii[:, rays // 2 :]
    bump = np.minimum(np.abs(radii - oval).max(axis=1), np.abs(radii - radii @ _harmonics(rays, 2)).max(axis=1))
    plain = (bump < MAX_BUMP * mean + 0.3 * voxel) & (widths.max(axis=1) < MAX_ELONGATION * widths.min(axis=1))
    return axes, samples, peak, plain & (radii.max(axis=1) < 0.999 * limit) & (radii.min(axis=1) > 0.15 * mean)


def _without_leaks(radii: np.ndarray, plain: np.ndarray, voxel_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Rays that run on into a neighbour, drawn back; and which sections are round apart from such a contact."""
    ordered, rays = np.sort(radii, axis=1), radii.shape[1]
    middle = ordered[:, rays // 2 - 1, None]
    touching = ~plain & (ordered[:, 2 * rays // 3 - 1] < 1.5 * ordered[:, 0] + 0.3 * voxel_mm)
    return np.where(
        ~plain[:, None] & (radii > 1.25 * middle), np.where(touching[:, None], 1.05, 1.25) * middle, radii
    ), touching


def _in_junction(lines: Lines) -> np.ndarray:
    reach = lines.radius[lines.ends][lines.branch] + 0.5 * lines.radius[:, None]
    return np.any((lines.degree[lines.branch] > 2) & (lines.from_ends < reach), axis=1)


def _leaves_volume(lines: Lines, image: Image, axes: np.ndarray, radii: np.ndarray) -> np.ndarray:
    near, out = np.flatnonzero(image.room(lines.points) < radii.max(axis=1)), np.zeros(len(radii), bool)
    outline = lines.points[near, None] + radii[near, :, None] * (ray_directions(radii.shape[1]) @ axes[near])
    out[near] = image.room(outline).min(axis=1) < 0
    return out


def roughly_smoothed(lines: Lines, image: Image, step_mm: float) -> Lines:
    lines = lines.resampled(step_mm)
    return lines.smoothed(lines.points, np.ones(len(lines.radius)), 0.7 * lines.radius + 1.2 * image.voxel_mm)


def centred(lines: Lines, image: Image, step_mm: float) -> Lines:
    """Move each point to the centroid of its section. Where that is not one vessel's, smoothness decides."""
    lines = lines.resampled(step_mm)
    axes, (radii, *_), _, plain = _contours(lines, image, CENTRING_RAYS, 0)
    radii, touching = _without_leaks(radii, plain, image.voxel_mm)
    shift = 2 / 3 * (radii**3 @ ray_directions(CENTRING_RAYS)) / np.sum(radii**2, axis=1, keepdims=True).clip(1e-9)
    cut = np.any((lines.degree[lines.branch] == 1) & (lines.from_ends < 0.5 * lines.radius[:, None]), axis=1)
    trust = (plain + 0.3 * touching) * (~cut & ~_in_junction(lines) & ~_leaves_volume(lines, image, axes, radii))
    targets = lines.points + np.einsum("nk,nkx->nx", shift * (trust > 0)[:, None], axes)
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


def measure(lines: Lines, image: Image) -> Sections:
    """The half-maximum contour gives each section's shape, and the summed intensity across its edge the size.

    Blur moves the contour, inwards for a wide lumen and outwards for one near the voxel size, but keeps the sum.
    """
    levels, window = image.levels, WINDOW_VOXELS[image.kind] * image.voxel_mm
    axes, (radii, flux, inner, outer, slope), peak, plain = _contours(lines, image, RAYS, window)
    resolved = plain & (radii.min(axis=1) > window)
    dark, full = np.full(len(peak), levels.background), np.full(len(peak), levels.lumen)
    if image.kind == "volume":
        dark = np.median(outer, axis=1)
        dark = np.median(dark[np.array([lines.shifted(k) for k in range(-4, 5)])], axis=0)
        full = np.maximum(
            _full_brightness(lines, inner.mean(axis=1), peak, resolved, image), dark + 0.05 * levels.contrast
        )
    start, stop = (radii - window).clip(0), radii + window
    squared = start**2 + (2 * flux - dark[:, None] * (stop**2 - start**2)) / (full - dark)[:, None]
    # Rays that end in a neighbour have too much flux, and follow the others.
    clear = outer - dark[:, None] <= 0.12 * (full - dark)[:, None] + 3 * levels.noise
    clear |= ~clear.any(axis=1, keepdims=True)
    ratio = np.sqrt((np.sum(squared * clear, axis=1) / np.sum(radii**2 * clear, axis=1).clip(1e-9)).clip(1e-3, 1.7))
    radii, touching = _without_leaks(radii, plain, image.voxel_mm)
    contour = (radii @ _harmonics(RAYS, 5)).clip(0.02 * image.voxel_mm)
    # A lumen far thinner than the blur shows the blur's shape and not its own.
    mean = np.sqrt(np.mean(contour**2, axis=1, keepdims=True))
    contour = (mean + (contour - mean) * ((ratio[:, None] - 0.7) / 0.25).clip(0, 1)) * ratio[:, None]

    directions = ray_directions(RAYS).astype(np.float64)
    outline = contour[..., None] * directions
    widths = np.stack([np.ptp(contour * row, axis=1) for row in directions[: RAYS // 2] @ directions.T], axis=1)
    tip = np.any((lines.degree[lines.branch] == 1) & (lines.from_ends < lines.radius[:, None] + image.voxel_mm), axis=1)
    return Sections(
        contour,
        axes,
        area=np.pi * np.mean(contour**2, axis=1),
        circumference=norm(outline - np.roll(outline, 1, axis=1)).sum(axis=1) / np.sinc(1 / RAYS),
        max_diameter=widths.max(axis=1),
        min_diameter=widths.min(axis=1),
        reliable=plain & ~tip & ~_in_junction(lines) & ~_leaves_volume(lines, image, axes, radii),
        is_round=plain | touching,
        blur_mm=np.where(resolved, (full - dark) / (np.sqrt(2 * np.pi) * np.median(slope, axis=1).clip(1e-6)), np.nan),
    )
