"""Reasons for a person to look at a scored scan."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpucad.calcium.anatomy.faults import strays
from gpucad.calcium.checks import DOUBTFUL_LIKENESS, PROXIMAL_ROWS, share_in_view
from gpucad.calcium.result import Lesion, Survey
from gpucad.calcium.scoring import CORONARY, cac_drs, risk_category
from gpucad.flag import Flag
from gpucad.scan import MISSING, STANDARD_KV, THICK_MM, Scan

METAL_HU = 2500
HIGH_NOISE_HU = 35
WIDE_SHARE, WIDE_POINTS = 0.25, 12
"""A range is wide if it reaches further from the score than both."""
WHOLLY_IN_VIEW, EDGE_MM = 0.93, 6.0


def range_fault(total: float, low: float, high: float) -> str | None:
    """Why a score with this range needs a reader, if it does.

    >>> range_fault(200, 185, 230), range_fault(0, 0, 11)
    (None, 'spans two categories')
    """
    if (risk_category(low), cac_drs(low, None)) != (risk_category(high), cac_drs(high, None)):
        return "spans two categories"
    return "is wide" if max(total - low, high - total) > max(WIDE_SHARE * total, WIDE_POINTS) else None


def of_range(total: float, low: float, high: float) -> Iterator[Flag]:
    if fault := range_fault(total, low, high):
        message = (
            f"Doubtful objects or the scan's quality put the score between {low:.0f} and {high:.0f}, which {fault}."
        )
        yield Flag("uncertain_lesion", message, review=True)


def _of_anatomy(found: Survey, lesions: list[Lesion], marked: bool) -> Iterator[Flag]:
    if found.anatomy is None or found.features is None:
        return
    in_heart = (found.features["max_hu"] >= METAL_HU) & (found.features["heart_distance"] < 0)
    counted = any(lesion.peak_hu >= METAL_HU and lesion.label in CORONARY for lesion in lesions)
    if counted or in_heart.any():
        message = (
            "There is metal in the heart, such as a stent, lead or valve. It and its streaks can pass for calcium."
        )
        yield Flag("metal", message, review=not marked)
    share, starts = share_in_view(found.anatomy), found.slabs.index(found.anatomy.shape[PROXIMAL_ROWS])[:, 0]
    at_edge = (len(found.slabs.hu) - 0.5 - starts.max()) * found.slabs.increment_mm < EDGE_MM
    if share < WHOLLY_IN_VIEW or at_edge:
        part = f"About {1 - share:.0%}" if share < WHOLLY_IN_VIEW else "The top"
        message = f"{part} of the coronary arteries may lie outside the scan, so the score may be too low."
        yield Flag("heart_partly_out_of_view", message, review=not marked)
    if found.anatomy.likeness < DOUBTFUL_LIKENESS:
        yield Flag(
            "unusual_anatomy", "The heart is unlike those the model knows. Check its outline.", review=not marked
        )
    elif strays(found.anatomy):
        yield Flag("unusual_anatomy", "The heart's outline runs into the chest wall or the air.", review=not marked)


def of_model(trained_with: Mapping[str, object], used_with: Mapping[str, object]) -> Iterator[Flag]:
    if changed := [name for name in used_with if trained_with.get(name) != used_with[name]]:
        message = f"The model was trained with another {' and '.join(changed)}, so its probabilities may be off."
        yield Flag("model_trained_otherwise", message)


def flags_of(scan: Scan, found: Survey, lesions: list[Lesion], *, marked: bool) -> list[Flag]:
    of_files = (replace(flag, review=flag.review and not marked) for flag in scan.info.flags)
    flags = [*of_files, *_of_anatomy(found, lesions, marked)]
    if found.quality.noise.sd > HIGH_NOISE_HU:
        message = (
            f"Noise is {found.quality.noise.sd:.0f} HU. Small lesions can be missed, and the scores of others inflated."
        )
        flags.append(Flag("high_noise", message))
    noticed = {flag.code for flag in scan.info.flags}
    if round(found.slabs.increment_mm, 2) > THICK_MM and "thick_slices" not in noticed:
        message = f"Slices are {found.slabs.increment_mm:.3g} mm apart, not 3 mm. Small lesions are blurred away."
        flags.append(Flag("thick_slices", message))
    if scan.info.kvp not in (None, STANDARD_KV) and "monoenergetic" not in noticed:
        message = f"The tube voltage is {scan.info.kvp:g} kV. The threshold and weights are made for {STANDARD_KV} kV."
        flags.append(Flag("unusual_voltage", message))
    if scan.info.missing_slices:
        code = "missing_slice" if scan.info.gap_cause == MISSING else "unusable_slice"
        message = f"{len(scan.info.missing_slices)} slice(s), none through the heart, are {scan.info.gap_cause}."
        flags.append(Flag(code, message))
    flags += [
        Flag("mark_missed", f"{hit.mark.origin}: this {hit.label} mark hits no calcium, and was passed over.")
        for hit in found.hits
        if hit.object < 0
    ]
    return flags
