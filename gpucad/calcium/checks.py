"""Reasons to refuse a scan. One that cannot be scored must never score 0."""

from collections.abc import Sequence

import numpy as np

from gpucad.backends import Backend
from gpucad.calcium.anatomy import Anatomy
from gpucad.calcium.anatomy.landmarks import COURSES, ROWS, centre_of
from gpucad.calcium.anatomy.pyramid import UNSEEN
from gpucad.errors import RefusedError
from gpucad.geometry import sphere_directions
from gpucad.scan import Scan, transform

MIN_LIKENESS = 0.55
MIN_SHARE_IN_VIEW = 0.65
MAX_BLOOD_HU, MAX_CHAMBER_HU, MIN_BLOOD_HU = 90, 130, 0
COURSE_ROWS = np.r_[tuple(ROWS[name] for name in COURSES)]
PROXIMAL_ROWS = np.concatenate([np.r_[ROWS[name]][:3] for name in ("LM", "LAD", "LCX", "RCA")])
NOT_HU = "the values are not Hounsfield units: {}. Give the CT as acquired, with its rescale applied and no windowing."


def check_units(scan: Scan, backend: Backend, *, is_chest: bool) -> None:
    """A phantom or a crop that is scored from marks need not show air, as a chest must."""
    info, voxels = scan.info, scan.canonical().voxels
    if info.modality not in (None, "CT"):
        raise RefusedError(NOT_HU.format(f"the modality is {info.modality}"))
    sample = backend.to_host(voxels[tuple(slice(None, None, max(side // 48, 1)) for side in voxels.shape)])
    low, high = float(sample.min()), float(sample.max())
    if high < 400:
        high = float(voxels.max())
    # Some scanners call HU "unspecified", so the tag counts only where the values fail to show lung and bone.
    is_named_hu = (info.rescale_type or "HU").upper().startswith(("HU", "H.U", "HOUNS"))
    if not is_named_hu and (high < 400 or np.mean(np.abs(sample + 800.0) < 150) < 0.02):
        raise RefusedError(NOT_HU.format(f"their rescale type is {info.rescale_type}"))
    span = f"they run from about {low:.4g} to {high:.4g}"
    if voxels.dtype.itemsize == 1 or high < 20 or np.mean(sample >= 300) > 0.4:
        raise RefusedError(NOT_HU.format(span))
    # Padding has one value, or a few where it was resampled. Lung has many, and shows whether the scale is right.
    values, counts = np.unique(np.rint(sample), return_counts=True)
    varied = counts * (counts < counts[values < -500].max(initial=0))
    as_lung, too_dark = (
        varied[(values >= a) & (values < b)].sum() / sample.size for a, b in ((-1020, -780), (-9000, -1300))
    )
    if too_dark > 0.04 and np.count_nonzero(values < -1300) > 100 and too_dark > as_lung:
        raise RefusedError(NOT_HU.format(f"{span}, and much that is not padding is darker than air"))
    if is_chest and as_lung < 5e-4 and not np.any((values[counts.argmax()] > -1000) & (values[counts.argmax()] < -780)):
        raise RefusedError(NOT_HU.format(f"{span}, and no lung shows near -800"))
    if is_chest and high < 400 and np.mean(sample == high) > 1e-3:
        raise RefusedError(NOT_HU.format(f"they are cut off at {high:.4g}"))


def interior(anatomy: Anatomy) -> np.ndarray:
    """Points spread through the chambers, clear of the fat round them."""
    centre = centre_of(anatomy.shape)
    reach = (anatomy.heart.box[1] - anatomy.heart.box[0]) / 2
    count = 3000
    depth = np.cbrt((np.arange(count) * 0.7548776662) % 1)[:, None]
    return centre + 0.55 * reach * depth * sphere_directions(count)


def share_in_view(anatomy: Anatomy, rows: np.ndarray = COURSE_ROWS) -> float:
    """How much of the coronary courses the scan shows. Padding round a circular field of view shows nothing."""
    hu = anatomy.pyramid.finest.at(anatomy.shape[rows])
    return float(np.mean((hu != UNSEEN) & (hu > -990)))


def heart_fault(anatomy: Anatomy) -> str | None:
    """Why the fitted shape cannot be taken for a heart, if it cannot."""
    if anatomy.likeness < MIN_LIKENESS:
        return (
            "no heart is in view. Give a chest or cardiac CT, check its orientation, or score a phantom with --marks."
        )
    if (share := share_in_view(anatomy)) < MIN_SHARE_IN_VIEW:
        return (
            f"no whole heart is in view: the scan would show about {share:.0%} of the coronary arteries. "
            "Give one that covers the heart, or score it with --marks."
        )
    if share_in_view(anatomy, PROXIMAL_ROWS) < MIN_SHARE_IN_VIEW:
        return (
            "no whole heart is in view: the scan lacks the start of the coronary arteries, where most calcium lies. "
            "Give one that covers the heart, or score it with --marks."
        )
    return None


def check_blank_slices(scan: Scan, box_lps: np.ndarray, backend: Backend) -> None:
    """Refuse a scan in which a slice through `box_lps` holds one value, as converters leave for a lost one."""
    canonical = scan.canonical()
    sample = backend.to_host(canonical.voxels[:, :: max(canonical.voxels.shape[1] // 12, 1), ::4])
    blank = np.flatnonzero(sample.min(axis=(1, 2)) == sample.max(axis=(1, 2)))
    _refuse_within(canonical, blank.tolist(), box_lps, "blank")


def check_blood(anatomy: Anatomy) -> None:
    """Contrast is judged by the blood itself, since its tag is often empty."""
    level = anatomy.pyramid.levels[4]

    def percentile(points: np.ndarray, percent: int) -> float:
        hu = level.at(points)
        return float(np.percentile(hu[hu != UNSEEN], percent)) if np.any(hu != UNSEEN) else 40.0

    # Heavy calcium or metal can brighten one aorta or a corner of the heart. Contrast fills both, or whole chambers.
    aorta = min(percentile(tube.centres, 50) for tube in (anatomy.ascending, anatomy.descending))
    blood, brightest = percentile(interior(anatomy), 50), percentile(interior(anatomy), 72)
    if max(aorta, blood) > MAX_BLOOD_HU or brightest > MAX_CHAMBER_HU:
        raise RefusedError(
            f"it is a contrast scan: the blood measures {max(aorta, brightest):.0f} HU, and calcium cannot be "
            "told from "
            "it. Give the non-contrast series."
        )
    if blood < MIN_BLOOD_HU:
        raise RefusedError(NOT_HU.format(f"the heart measures {blood:.0f}, and blood would be near 40"))


def check_slices(scan: Scan, box_lps: np.ndarray) -> None:
    """Refuse a series that lacks a slice through `box_lps`."""
    _refuse_within(scan, scan.info.missing_slices, box_lps, "missing")


def _refuse_within(scan: Scan, slices: Sequence[int], box_lps: np.ndarray, fault: str) -> None:
    corners = transform(np.linalg.inv(scan.affine), np.array(np.meshgrid(*box_lps.T)).reshape(3, -1).T)
    for index in slices:
        if corners[:, 0].min() - 1 <= index <= corners[:, 0].max() + 1:
            z = transform(scan.affine, np.array([index, *corners[:, 1:].mean(axis=0)]))[2]
            raise RefusedError(f"the slice at z = {z:.1f} mm, through the heart, is {fault}. Export the whole series.")
