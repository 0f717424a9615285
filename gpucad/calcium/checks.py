"""Reasons to refuse a scan. One that cannot be scored must never score 0."""

from collections.abc import Sequence

import numpy as np

from gpucad.backends import Backend
from gpucad.backends.tables import Array
from gpucad.calcium.anatomy import Anatomy
from gpucad.calcium.anatomy.landmarks import COURSE_ROWS, ROWS
from gpucad.calcium.anatomy.pyramid import UNSEEN
from gpucad.calcium.volume.search_box import USUAL_BLOOD_HU, Noise
from gpucad.errors import RefusedError
from gpucad.geometry import percentiles
from gpucad.scan import MISSING, Scan, index_range, transform

MIN_LIKENESS, DOUBTFUL_LIKENESS = 0.55, 0.66
MIN_SHARE_IN_VIEW = 0.65
MAX_BLOOD_HU, MAX_CHAMBER_HU, MIN_BLOOD_HU = 90, 130, 0
CHAMBER_PERCENTILE = 72
"""Contrast on one side of the heart fills more than the rest of its chambers."""
PADDING_HU = -990
PROXIMAL_ROWS = np.concatenate([np.r_[ROWS[name]][:3] for name in ("LM", "LAD", "LCX", "RCA")])
SAMPLES_A_SIDE = 48
MAX_NOISE_HU, MAX_SMOOTHED_NOISE_HU = 100, 36
"""Past either, over a fifth of lesions are lost among clumps of noise. The second is the stricter for blotchy noise."""
BLANK = "blank"
MIRRORED = (
    "left and right are exchanged: the heart and the aorta lie as in a mirror. Check how the scan was converted. "
    "If the patient has dextrocardia, score it with --marks."
)
NOT_HU = "the values are not Hounsfield units: {}. Give the CT as acquired, with its rescale applied and no windowing."


class _Histogram:
    """Of an even sample of an int16 volume."""

    def __init__(self, voxels: Array, backend: Backend) -> None:
        sample = voxels[tuple(slice(None, None, max(side // SAMPLES_A_SIDE, 1)) for side in voxels.shape)]
        counts = backend.xp.zeros(1 << 16, np.int32)
        backend.xp.add.at(counts, sample.astype(np.int32) + (1 << 15), np.int32(1))
        counts = backend.to_host(counts)
        present = np.flatnonzero(counts > 0)
        self.values, self.shares = present - (1 << 15), counts[present] / sample.size

    def between(self, low: float, high: float) -> slice:
        """The values from `low` up to `high`."""
        return slice(*self.values.searchsorted([low, high]).tolist())

    def share(self, low: float, high: float = np.inf) -> float:
        return float(self.shares[self.between(low, high)].sum())


def check_units(scan: Scan, volume: Scan, backend: Backend, *, is_chest: bool) -> None:
    """`volume` is the scan's resident copy. A phantom or a crop that is scored from marks need not show air."""
    info = scan.info
    if info.modality not in (None, "CT"):
        raise RefusedError(NOT_HU.format(f"the modality is {info.modality}"))
    sample = _Histogram(volume.voxels, backend)
    low, high = sample.values[[0, -1]].tolist()
    if not (has_bone := high >= 400):
        high = int(volume.voxels.max())
        has_bone = high >= 400
    # Some scanners call HU "unspecified", so the tag counts only where the values fail to show lung and bone.
    is_named_hu = (info.rescale_type or "HU").upper().startswith(("HU", "H.U", "HOUNS"))
    if not is_named_hu and (not has_bone or sample.share(-949, -650) < 0.02):
        raise RefusedError(NOT_HU.format(f"their rescale type is {info.rescale_type}"))
    span = f"they run from about {low} to {high}"
    if scan.voxels.dtype.itemsize == 1 or high < 20 or sample.share(300) > 0.4:
        raise RefusedError(NOT_HU.format(span))
    # Padding has one value, or a few where it was resampled. Lung has many, and shows whether the scale is right.
    padding = sample.shares[sample.between(-np.inf, -500)].max(initial=0)
    varied = sample.shares * (sample.shares < padding)
    as_lung, too_dark = varied[sample.between(-1020, -780)].sum(), varied[sample.between(-9000, -1300)].sum()
    if too_dark > max(0.04, as_lung) and sample.between(-np.inf, -1300).stop > 100:
        raise RefusedError(NOT_HU.format(f"{span}, and much that is not padding is darker than air"))
    if is_chest and as_lung < 5e-4 and not -1000 < sample.values[sample.shares.argmax()] < -780:
        raise RefusedError(NOT_HU.format(f"{span}, and no lung shows near -800"))
    if is_chest and not has_bone and sample.share(high) > 1e-3:
        raise RefusedError(NOT_HU.format(f"they are cut off at {high}"))


def share_in_view(anatomy: Anatomy, rows: np.ndarray | slice = COURSE_ROWS) -> float:
    """How much of the coronary courses the scan shows. Padding round a circular field of view shows nothing."""
    hu = anatomy.hu_at_landmarks[rows]
    return np.count_nonzero((hu != UNSEEN) & (hu > PADDING_HU)) / len(hu)


def heart_fault(anatomy: Anatomy) -> str | None:
    """Why the fitted shape cannot be taken for a heart, if it cannot."""
    share = share_in_view(anatomy)
    if anatomy.likeness < (DOUBTFUL_LIKENESS if share < MIN_SHARE_IN_VIEW / 2 else MIN_LIKENESS):
        return (
            "no heart is in view. Give a chest or cardiac CT, check its orientation, or score a phantom with --marks."
        )
    if share < MIN_SHARE_IN_VIEW:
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


def check_blank_slices(volume: Scan, box_lps: np.ndarray, backend: Backend) -> None:
    """Refuse a resident scan in which a slice through `box_lps` holds one value, as converters leave for a lost one."""
    sample = volume.voxels[:, :: max(volume.voxels.shape[1] // 12, 1), ::4]
    is_blank = backend.to_host(sample.min(axis=(1, 2)) == sample.max(axis=(1, 2)))
    _refuse_within(volume, np.flatnonzero(is_blank).tolist(), box_lps, BLANK)


def check_blood(anatomy: Anatomy) -> None:
    """Contrast is judged by the blood itself, since its tag is often empty."""
    level, ascending = anatomy.pyramid.levels[4], anatomy.ascending.centres

    def levels_of(hu: np.ndarray, *percents: int) -> list[float]:
        return percentiles(seen if len(seen := hu[hu != UNSEEN]) else np.array([USUAL_BLOOD_HU]), *percents)

    # Heavy calcium or metal can brighten one aorta or a corner of the heart. Contrast fills both, or whole chambers.
    tubes = level.at(np.concatenate([ascending, anatomy.descending.centres]))
    aorta = min(*levels_of(tubes[: len(ascending)], 50), *levels_of(tubes[len(ascending) :], 50))
    blood, brightest = levels_of(level.at(anatomy.chambers), 50, CHAMBER_PERCENTILE)
    if max(aorta, blood) > MAX_BLOOD_HU or brightest > MAX_CHAMBER_HU:
        raise RefusedError(
            f"it is a contrast scan: the blood measures {max(aorta, brightest):.0f} HU, and calcium cannot be "
            "told from it. Give the non-contrast series."
        )
    if blood < MIN_BLOOD_HU:
        raise RefusedError(NOT_HU.format(f"the heart measures {blood:.0f}, and blood would be near 40"))


def check_noise(noise: Noise) -> None:
    if noise.sd > MAX_NOISE_HU or noise.smoothed_sd > MAX_SMOOTHED_NOISE_HU:
        raise RefusedError(
            f"it is too noisy: the blood varies by {noise.sd:.0f} HU, and calcium cannot be told from that. "
            "Give a smoother kernel or thicker slices, or score it with --marks."
        )


def check_slices(scan: Scan, box_lps: np.ndarray) -> None:
    """Refuse a series that lacks a slice through `box_lps`."""
    _refuse_within(scan, scan.info.missing_slices, box_lps, scan.info.gap_cause)


def _refuse_within(scan: Scan, slices: Sequence[int], box_lps: np.ndarray, fault: str) -> None:
    for index in slices:
        least, greatest = ends = index_range(np.linalg.inv(scan.affine), box_lps)
        if least[0] - 1 <= index <= greatest[0] + 1:
            z = transform(scan.affine, np.array([index, *ends[:, 1:].mean(axis=0)]))[2]
            advice = "Export the whole series" if fault in (MISSING, BLANK) else "Give one even reconstruction"
            raise RefusedError(f"the slice at z = {z:.1f} mm, through the heart, is {fault}. {advice}.")
