"""How a CT scanner would show deposits and noise."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gpucad.geometry import unit
from gpucad.scan import spacing_of, transform
from gpucad.simulate.deposits import Deposit

POINTS_PER_MM3 = 40
MAX_CALCIUM_HU = 1700
VISIBLE_HU = 30
"""A voxel belongs to a deposit that brightens it by this much."""


@dataclass(frozen=True)
class Scanner:
    blur_mm: float = 0.5
    sharpening: float = 0.0
    motion_mm: float = 0.0
    """The length of a typical coronary's smear: near 0 with ECG gating, several millimetres without."""


def _cloud(deposit: Deposit, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Points that fill the blobs, each with its HU times the volume that it stands for."""
    volumes = 4 / 3 * np.pi * np.abs(np.linalg.det(deposit.axes))
    counts = np.ceil(volumes * POINTS_PER_MM3).astype(int).clip(300, 1500)
    blob = np.repeat(np.arange(len(counts)), counts)
    ball = unit(rng.normal(0, 1, (len(blob), 3))) * np.cbrt(rng.random((len(blob), 1)))
    return deposit.centres[blob] + np.einsum("ni,nij->nj", ball, deposit.axes[blob]), (deposit.hu * volumes / counts)[
        blob
    ]


def _smeared(
    points: np.ndarray, mass: np.ndarray, length_mm: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Motion during a rotation draws a point out into an arc with a bright core, and leaves a dark patch beside it."""
    heading = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.12) * (points[:, 2] - points[0, 2])
    along = np.stack([np.cos(heading), np.sin(heading), 0 * heading], axis=1)
    across = np.cross(along, [0, 0, 1])
    time = (rng.beta(rng.uniform(0.8, 2.5), rng.uniform(0.8, 2.5), (len(points), 1)) - 0.5) * 1.4
    moved = points + length_mm * (time * along + rng.uniform(0, 1.3) * time**2 * across)
    dark = rng.uniform(0, 0.3) * min(length_mm / 5, 1)
    shadow = points + (1.5 + 0.45 * length_mm) * (across + rng.normal(0, 0.25, points.shape) * [1, 1, 0])
    return np.vstack([moved, shadow]), np.concatenate([mass * (1 + dark), -mass * dark])


def insert(
    hu: np.ndarray, affine: np.ndarray, deposits: list[Deposit], scanner: Scanner, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Add deposits to a float volume, in place. Returns each voxel's deposit, or -1, and the HU that were added."""
    spacing, to_index = spacing_of(affine), np.linalg.inv(affine)
    owner, strongest = np.full(hu.shape, -1, np.int16), np.full(hu.shape, VISIBLE_HU, np.float32)
    added = np.zeros_like(hu)
    blur = np.array([0, *np.sqrt(np.maximum((scanner.blur_mm / spacing[1:]) ** 2 - 1 / 12, 0.01))])
    for number, deposit in enumerate(deposits):
        points, mass = _smeared(
            *_cloud(deposit, rng), scanner.motion_mm * deposit.mobility * rng.uniform(0.3, 1.5), rng
        )
        points[:, 2] += rng.normal(0, 0.4 + 0.1 * scanner.motion_mm * deposit.mobility, len(points))
        index = np.rint(transform(to_index, points)).astype(int)
        inside = np.all((index >= 0) & (index < hu.shape), axis=1)
        if not inside.any():
            continue
        margin = np.ceil(5 * blur).astype(int)
        low, high = (
            (index[inside].min(axis=0) - margin).clip(0),
            (index[inside].max(axis=0) + margin + 1).clip(max=hu.shape),
        )
        flat = np.ravel_multi_index(tuple((index[inside] - low).T), tuple(high - low))
        patch = np.bincount(flat, mass[inside], np.prod(high - low)).reshape(high - low) / abs(np.linalg.det(affine))
        patch = ndimage.gaussian_filter(patch, blur, mode="constant")
        patch += scanner.sharpening * (patch - ndimage.gaussian_filter(patch, 1.5 * blur, mode="constant"))
        if deposit.label != "metal":
            patch = MAX_CALCIUM_HU * np.tanh(patch / MAX_CALCIUM_HU)
        box = tuple(map(slice, low, high))
        owner[box][patch > strongest[box]] = number
        np.maximum(strongest[box], patch, out=strongest[box])
        # Deposits that overlap fill the same space, and do not add up.
        added[box] = np.where((patch > 0) & (added[box] > 0), np.maximum(patch, added[box]), added[box] + patch)
    touched = np.nonzero(added)
    # A deposit lies in a vessel's wall or other tissue, which takes the place of the fat or lung that was there.
    hu[touched] += added[touched] + (added[touched] / 300).clip(0, 0.8) * (20 - hu[touched]).clip(0)
    return owner, added


def add_motion_rims(hu: np.ndarray, affine: np.ndarray, near_mm: np.ndarray, rng: np.random.Generator) -> None:
    """Where the heart's edge moves against lung, draw a bright rim inside it and a dark patch outside, in place."""
    spacing = spacing_of(affine)[1:]
    for z, *centre in np.rint(transform(np.linalg.inv(affine), near_mm)).astype(int):
        box = tuple(
            slice(max(at - reach, 0), max(at + reach, 0))
            for at, reach in zip(centre, (18 / spacing).astype(int), strict=True)
        )
        if not 0 <= z < len(hu) or min(hu[z][box].shape) < 8:
            continue
        patch = hu[z][box]
        lung = patch < -400
        if not 0.03 < lung.mean() < 0.8:
            continue
        depth = ndimage.distance_transform_edt(~lung, spacing) - ndimage.distance_transform_edt(lung, spacing)
        # Rims are brightest in the corners, where lung is wedged between two structures.
        edge = np.argwhere((depth > 0) & (depth < 1.5))
        liking = np.exp(-8 * ndimage.gaussian_filter(lung * 1.0, 3 / spacing)[tuple(edge.T)])
        away = (np.indices(patch.shape).T - edge[rng.choice(len(edge), p=liking / liking.sum())]).T * spacing[
            :, None, None
        ]
        along = np.exp(-0.5 * np.sum(away**2, axis=0) / rng.uniform(1.5, 6) ** 2)
        height, width = np.exp(rng.uniform(np.log(120), np.log(800))), rng.uniform(1.2, 4.5)
        rim = np.exp(-(((depth - 0.7).clip(0) / width) ** 1.5)) * (depth > 0) - rng.uniform(0.4, 1.2) * np.exp(
            depth.clip(max=0) / 5
        ) * (depth < 0)
        patch += height * along * ndimage.gaussian_filter(rim, 0.5 / spacing)


def sharpen(hu: np.ndarray, spacing: np.ndarray, amount: float, reach_mm: float) -> None:
    """As a sharper kernel would, in place."""
    hu += np.float32(amount) * (hu - ndimage.gaussian_filter(hu, (0, *reach_mm / spacing[1:]), truncate=3))


def noise(
    shape: tuple[int, ...], spacing: np.ndarray, grain_mm: float, rng: np.random.Generator, ramp: float = 0.5
) -> np.ndarray:
    """Noise of unit spread, independent between slices.

    A `ramp` of 0.5 gives the band-pass grain of filtered back-projection, and 0 the blotches of iterative methods.
    """
    from scipy import fft

    size = [fft.next_fast_len(side, real=True) for side in shape[1:]]
    frequency = np.hypot(fft.fftfreq(size[0], spacing[1])[:, None], fft.rfftfreq(size[1], spacing[2]))
    response = (frequency**ramp * np.exp(-2 * (np.pi * grain_mm * frequency) ** 2)).astype(np.float32)
    white = rng.standard_normal((shape[0], *response.shape, 2), np.float32).view(np.complex64)[..., 0]
    field = fft.irfft2(white * response, size)[:, : shape[1], : shape[2]]
    return field / field[0].std()
