"""From an image to the voxels of the lumen."""

from dataclasses import replace

import numpy as np

from gpucad.backends import HOST, Backend
from gpucad.backends.tables import FACES, Labels
from gpucad.errors import RefusedError
from gpucad.scan import Scan, regrid
from gpucad.vessels.lumen.frame import MARGIN, OwnVolume, own_box, own_volume
from gpucad.vessels.lumen.image import Image, Levels, smoothed, whole_numbers
from gpucad.vessels.lumen.masks import mask_background, with_margins
from gpucad.vessels.lumen.seeds import Seeds, find_seeds, is_plain_ct, noise_of, vessel_seeds
from gpucad.vessels.lumen.sparse import Voxels
from gpucad.vessels.lumen.voxelise import FULL, Raster

FAINT, FAINT_IN_SURFACE, BONE = 0.3, 0.12, 1.6
"""Shares of the contrast: the dimmest vessel that is followed, and where bone is looked for."""
SEGMENT_SMOOTHED_FROM, MEASURE_SMOOTHED_FROM = 0.02, 0.045
"""Noise, as a share of the contrast."""
BONE_ABOVE_HU = 220
MIN_TUBULAR_SHARE, MAX_LUMEN_SHARE = 0.09, 0.35
MIN_BONE_MM3, BONE_RIM_VOXELS = 300.0, 3
MIN_PIECE_VOXELS, MAX_LUMEN_VOXELS = 12, 6_000_000
LEVEL_SET_STEPS, SMOOTHING, ATTRACTION = 4, 0.06, 0.1
MASK_VALUE = 100
NOT_VASCULAR = (
    "no vessels are in view: {}. Give a contrast or flow angiogram with bright vessels, a mask of them, or --threshold."
)


class Pieces(Labels):
    @classmethod
    def above(cls, image: Image, threshold: float) -> "Pieces":
        runs = image.backend.label(image.on_device, int(np.clip(np.ceil(threshold), -32767, 32767)))
        return cls.of(runs, image.backend).moved(HOST)

    def total(self, seeds: Seeds, values: np.ndarray) -> np.ndarray:
        """The sum of `values` over each object's seeds."""
        return np.bincount(self.at(seeds.index) + 1, values, self.objects + 1)[1:]

    def tubular(self, seeds: Seeds, image: Image, least: float = MIN_TUBULAR_SHARE) -> np.ndarray:
        """Whether enough of each object is the middle of a tube. Plates and lumps have next to none."""
        return self.total(seeds, seeds.mm3) > least * self.sizes * image.spacing_mm.prod()


def _listed(pieces: Pieces, kept: np.ndarray, image: Image) -> Voxels:
    kept = kept & (pieces.sizes >= MIN_PIECE_VOXELS)
    if (count := int(pieces.sizes[kept].sum())) > MAX_LUMEN_VOXELS:
        raise RefusedError(
            f"the lumen has {count:,} voxels, past the limit of {MAX_LUMEN_VOXELS:,}. Crop or coarsen the volume."
        )
    if not count or (image.kind == "volume" and count > MAX_LUMEN_SHARE * image.values.size):
        raise RefusedError(NOT_VASCULAR.format("nothing in it is shaped like a tube"))
    return Voxels(pieces.voxels(kept)[0], image.values.shape)


def _without_bone(image: Image, seeds: Seeds) -> tuple[Image, np.ndarray]:
    """Blank whatever is large, brighter than blood and, except in CT, not a tube, with its blurred rim.

    Gives the blanked voxels too.
    """
    levels, is_ct = image.levels, is_plain_ct(image.values)
    pieces = Pieces.above(image, min(levels.at(BONE), levels.lumen + BONE_ABOVE_HU) if is_ct else levels.at(BONE))
    bone = (~pieces.tubular(seeds, image) | is_ct) & (pieces.sizes * image.spacing_mm.prod() > MIN_BONE_MM3)
    blank = np.zeros(image.values.shape, bool)
    if not bone.any():
        return image, blank
    blank.ravel()[pieces.voxels(bone)[0]] = True
    for step in range(BONE_RIM_VOXELS):
        source = (
            blank.copy() if step else blank
        )  # The first step is a cube and the others crosses, which is nearly round.
        for axis in range(3):
            into, old = blank.swapaxes(0, axis), source.swapaxes(0, axis)
            into[1:] |= old[:-1]
            into[:-1] |= old[1:]
    return replace(image, values=np.where(blank, image.values.dtype.type(image.levels.background), image.values)), blank


def _threshold(image: Image, seeds: Seeds) -> tuple[Image, Pieces, np.ndarray]:
    """The levels that the tubes give. Ridges of bone that pass for tubes are dropped, and the levels found again."""
    for _ in range(4):
        if not len(seeds.index):
            break
        trial, blank = _without_bone(replace(image, levels=seeds.levels(image.levels.noise)), seeds)
        levels, clear = trial.levels, seeds.where(~blank.ravel()[seeds.index])
        pieces = Pieces.above(trial, max(levels.at(FAINT), levels.background + 4 * levels.noise))
        tubular = pieces.tubular(clear, trial)
        owner = pieces.at(clear.index)
        strong = pieces.total(clear, clear.value - clear.around > FAINT * levels.contrast) > 0
        in_lumps = np.append(~tubular, False)[owner]
        weight = clear.mm3 * (clear.value - clear.around)
        if weight[np.append(tubular, False)[owner]].sum() > weight[in_lumps].sum():
            return trial, pieces, tubular & strong
        # The tubes lie mostly on something that is not one. Vessels may be dimmer than it, or brighter.
        brighter = _above(trial, clear)
        if brighter:
            return brighter
        seeds = clear.where(~in_lumps)
    raise RefusedError(
        NOT_VASCULAR.format("nothing in it is shaped like a tube, or the vessels cannot be parted from bone or tissue")
    )


def _above(image: Image, seeds: Seeds) -> tuple[Image, Pieces, np.ndarray] | None:
    """The lowest higher threshold at which most of the tubes come free of the tissue that they touch."""
    weight = seeds.mm3 * (seeds.value - seeds.around).clip(0) ** 2
    for share in (0.45, 0.6, 0.75):
        pieces = Pieces.above(image, image.levels.at(share))
        if (
            weight[np.append(pieces.tubular(seeds, image, 2 * MIN_TUBULAR_SHARE), False)[pieces.at(seeds.index)]].sum()
            > weight.sum() / 2
        ):
            return image, pieces, pieces.tubular(seeds, image)
    return None


def _refined(band: Voxels, image: Image) -> Voxels:
    """A level set in the band above the threshold.

    It starts at half of the nearby peak, so that bright and faint vessels are cut alike. It then moves under a pull
    back to that start, a little smoothing, and an attraction to where the gradient is steepest.
    """
    levels = image.levels
    value = ((image.values.ravel().take(band.index) - levels.background) / levels.contrast).astype(np.float32)
    peak = band.spread(value) if image.kind == "surface" else band.spread(band.spread(value))
    start = value / np.maximum(peak, 1e-3).clip(max=1.5) - 0.5
    if image.kind == "surface":  # Its voids are often filled next, and inherited neighbours would be wasted.
        return Voxels(band.index[start >= 0], band.shape)
    faces = band.neighbours[FACES, :-1]

    def laplacian(field: np.ndarray, outside: float) -> np.ndarray:
        return np.append(field, np.float32(outside)).take(faces).sum(axis=0) - 6 * field

    pull, level_set = start - ATTRACTION * laplacian(start, -0.35), start
    for _ in range(LEVEL_SET_STEPS):
        level_set = level_set + 0.5 * (pull - level_set + SMOOTHING * laplacian(level_set, -0.35))
    return band.where(level_set >= 0)


def _from_mask(on: np.ndarray, affine: np.ndarray, backend: Backend) -> tuple[Image, Voxels]:
    whole = Image(np.ascontiguousarray(on).view(np.uint8), affine, "mask", Levels(0, MASK_VALUE), backend)
    pieces = Pieces.above(whole, 1)
    box, affine, cuts = with_margins(*own_box(_listed(pieces, pieces.sizes > 0, whole).index, on.shape, affine))
    image = replace(whole, values=box * np.uint8(MASK_VALUE), affine=affine, cuts=cuts)
    return image, Voxels(np.flatnonzero(box), box.shape)


def _from_surface(raster: Raster, backend: Backend) -> tuple[Image, Voxels]:
    no_cuts = np.zeros((2, 3), bool)
    image = Image(raster.voxels, raster.affine, "surface", Levels(0, FULL), backend, no_cuts, raster.openings)
    pieces = Pieces.above(image, image.levels.at(FAINT_IN_SURFACE))
    return image, _refined(_listed(pieces, pieces.sizes > 0, image), image)


def _cropped(image: Image, lumen: Voxels) -> tuple[Image, Voxels]:
    """To the lumen and a margin. Only a face that lies within that margin cuts vessels."""
    cells = np.array(np.unravel_index(lumen.index, lumen.shape))
    low, high = cells.min(axis=1) - MARGIN, cells.max(axis=1) + 1 + MARGIN
    cuts, low = np.array([low < 0, high > lumen.shape]), low.clip(0)
    values = image.values[tuple(map(slice, low, high))].copy()
    part = Voxels(np.ravel_multi_index(tuple(cells - low[:, None]), values.shape), values.shape)
    if "neighbours" in vars(lumen):
        vars(part)["neighbours"] = lumen.neighbours
    return replace(image, values=values, affine=regrid(image.affine, low), cuts=cuts), part


def _from_volume(
    volume: OwnVolume, factor: float, threshold: float | None, backend: Backend
) -> tuple[Image, Voxels, float]:
    """`factor` is what the scan's values were multiplied by."""
    values, affine, core = volume
    noise = noise_of(values[core])
    seeds = find_seeds(volume, noise)
    seeds = vessel_seeds(seeds, values) if threshold is None else seeds.where(seeds.value >= threshold * factor)
    if not len(seeds.index):
        raise RefusedError(NOT_VASCULAR.format("nothing in it is shaped like a tube"))
    contrast = seeds.levels(noise).contrast
    image = raw = Image(values, affine, "volume", seeds.levels(noise), backend)
    if noise > SEGMENT_SMOOTHED_FROM * contrast:
        values = smoothed(values)
        image = Image(values, affine, "volume", seeds.levels(max(noise_of(values[core]), noise / 4)), backend)
    if threshold is None:
        image, pieces, kept = _threshold(image, seeds)
        band = _listed(pieces, kept, image)
        lumen, threshold = _refined(band, image), float(image.values.ravel().take(band.index).min()) / factor
    else:
        image, blank = _without_bone(image, seeds)
        pieces = Pieces.above(image, threshold * factor)
        lumen = _listed(pieces, pieces.tubular(seeds.where(~blank.ravel()[seeds.index]), image), image)
    # Sections average over their rays, and so bear more noise than a threshold does. Blur costs them short lesions.
    if SEGMENT_SMOOTHED_FROM * contrast < noise <= MEASURE_SMOOTHED_FROM * image.levels.contrast:
        image = replace(raw, levels=replace(image.levels, noise=noise))
    return *_cropped(image, lumen), threshold


def segment(
    scan: Scan, kind: str | None, threshold: float | None, backend: Backend
) -> tuple[Image, Voxels, float | None]:
    """The image to measure in, the lumen, and the threshold that was used, in the scan's own values."""
    if isinstance(scan, Raster):
        return *_from_surface(scan, backend), None
    scan = scan.canonical()
    values, factor = whole_numbers(scan.voxels)
    outside = None if kind == "volume" or (kind is None and threshold is not None) else mask_background(values)
    if kind == "mask" or outside is not None:
        labels = scan.voxels if factor < 1 and not outside else values  # Scaling down turns small labels into 0.
        on = labels != (outside or 0) if threshold is None else values >= threshold * factor
        return *_from_mask(on, scan.affine, backend), None
    return _from_volume(own_volume(values, scan.affine), factor, threshold, backend)
