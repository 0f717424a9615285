"""Masks: telling one from an angiogram, and telling where its box cuts vessels from where it only touches them."""

from itertools import product

import numpy as np
from scipy import ndimage

from gpucad.scan import regrid, spacing_of

MAX_SAMPLED = 30_000
OUTSIDE = -1
FEW_LABELS, SPARSE, FLAT = 128, 0.3, 0.7
"""So few values, in so small a share of the volume and so often equal to the next, are no angiogram's."""
RAMP_VOXELS, MAX_CLIMB = 6, 0.04
"""Within so many voxels of the background, the share of walks inwards that first go up, less those that go down.
Labels change either way alike, and give about 0. A speckled DSA with each voxel repeated gives twice this.
"""
CUT_WIDTH, CUT_LAYERS = 0.9, 3
"""Where a box cuts a vessel, it is this share as wide as in the next layers. Two layers under a wall that the box only
touches, the lumen is up to 1.7 times as wide, and more under a dome.
"""
LAYERS_APART_MM = 1e4
"""So that one distance transform measures several layers, each by itself."""
MIN_CUT_STEPS = 2.0
"""A lumen whose radius is fewer steps between layers than this may only seem not to widen."""


def _sampled(values: np.ndarray) -> tuple[int, np.ndarray, float]:
    """The least value, the flat indices of a sample of the other voxels, and their share of the volume."""
    every, width = 1 + 2 * (values.size >> 22), values.shape[2]
    rows = values.reshape(-1, width)[::every]
    low = int(rows.min())
    on = np.flatnonzero(rows != low)
    # Every nth voxel would fall in step with the rows of a straight vessel.
    some = np.random.default_rng(0).choice(on, MAX_SAMPLED) if len(on) > MAX_SAMPLED else on
    row, column = np.divmod(some, width)
    return low, row * every * width + column, len(on) / rows.size


def _along(values: np.ndarray, index: np.ndarray, axis: int, steps: int) -> np.ndarray:
    """The values so many steps along an axis from some voxels. Beyond the volume they are OUTSIDE."""
    stride = values.strides[axis] // values.itemsize
    place = index // stride % values.shape[axis] + steps
    found = values.ravel().take(index + steps * stride, mode="clip").astype(np.int16)
    return np.where((place >= 0) & (place < values.shape[axis]), found, OUTSIDE)


def _flatness(values: np.ndarray, index: np.ndarray) -> float:
    """How often a voxel equals the next, where that is not background, along the middle axis by this measure.

    Labels may change with every slice, and an angiogram may repeat its slices, so no one axis decides.
    """
    own, shares = values.ravel().take(index), []
    for axis in range(3):
        after = _along(values, index, axis, 1)
        shares.append(1 - np.sum((after > 0) & (after != own)) / max(np.sum(after > 0), 1))
    return float(np.median(shares))


def _is_sheer(values: np.ndarray, index: np.ndarray, labels: int) -> bool:
    """Whether the values are labels that reach the background, as against brightness that fades or hides from it.

    An angiogram clipped at both ends is flat, but climbs from the background. A phantom with no noise is flat and does
    not climb, but its vessels lie inside a tissue.
    """
    rims, climbs = [], []
    for axis, inwards in product(range(3), (1, -1)):
        rim = index[_along(values, index, axis, -inwards) == 0]
        own = values.ravel().take(rim)
        inner = np.array([_along(values, rim, axis, inwards * steps) for steps in range(1, RAMP_VOXELS + 1)])
        first_other = inner[np.argmax(inner != own, axis=0), np.arange(len(rim))]
        rims.append(own)
        climbs.append(np.sum(np.sign(first_other - own) * (first_other > 0)) / max(len(rim), 1))
    from_both_sides = np.median(np.reshape(climbs, (3, 2)).min(axis=1))
    rim_labels = len(np.unique(np.concatenate(rims)))
    return bool(from_both_sides < MAX_CLIMB and rim_labels > min(labels / 2, FEW_LABELS))


def mask_background(values: np.ndarray) -> int | None:
    """The value outside the vessels if this contiguous volume is a mask, of one label or of many. Otherwise None."""
    low, index, share = _sampled(values)
    labels = len(np.unique(values.ravel().take(index)))
    if labels <= 1:
        return low
    if low != 0 or _flatness(values, index) <= FLAT:
        return None
    return 0 if (labels <= FEW_LABELS and share < SPARSE) or _is_sheer(values, index, labels) else None


def _widest_discs_mm(layers: np.ndarray, patch: np.ndarray, pixel_mm: np.ndarray) -> list[float]:
    """The radius of the widest disc in each layer's lumen that reaches over some of a patch."""
    framed = np.zeros((len(layers), patch.shape[0] + 2, patch.shape[1] + 2), bool)
    framed[:, 1:-1, 1:-1] = layers
    inside = ndimage.distance_transform_edt(framed, (LAYERS_APART_MM, *pixel_mm))[:, 1:-1, 1:-1]
    to_patch = ndimage.distance_transform_edt(~patch, pixel_mm)
    return list(np.max(inside * (to_patch < inside), axis=(1, 2)))


def _is_cut(layers: np.ndarray, step_mm: float, pixel_mm: np.ndarray) -> bool:
    """Whether the first layer of a mask cuts through some vessel."""
    patches = ndimage.label(layers[0], np.ones((3, 3)))[0]
    for number, place in enumerate(ndimage.find_objects(patches), 1):
        reach = min(side.stop - side.start for side in place) // 2 + 2  # Room for a disc twice as wide.
        window = tuple(slice(max(side.start - reach, 0), side.stop + reach) for side in place)
        patch, under = patches[window] == number, layers[:, *window]
        radius_mm, *inner_mm = _widest_discs_mm(under[: CUT_LAYERS + 1], patch, pixel_mm)
        if radius_mm < CUT_WIDTH * max(inner_mm, default=0):
            continue
        # A vessel that lay along the face would have ended within its own width.
        beyond = int(np.ceil(2 * radius_mm / step_mm)) + 1
        if beyond < len(layers) and (radius_mm >= MIN_CUT_STEPS * step_mm or under[: beyond + 1, patch].all(0).any()):
            return True
    return False


def with_margins(box: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The box round a mask's lumen with a margin where it needs one, its affine, and which faces cut vessels.

    A face of the box that cuts vessels is where the field of view ended, and nothing is known beyond it. Beyond a face
    that only touches their walls there is background, whether the file was cropped there or not.
    """
    spacing = spacing_of(affine)
    cuts = np.zeros((2, 3), bool)
    for axis in range(3):
        layers = np.moveaxis(box, axis, 0)
        cuts[:, axis] = [_is_cut(layers[::way], spacing[axis], np.delete(spacing, axis)) for way in (1, -1)]
    margins = (~cuts).astype(int)
    return np.pad(box, margins.T), regrid(affine, -margins[0]), cuts
