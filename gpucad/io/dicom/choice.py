"""Which of a study's series suits a job best, and why."""

import re

import numpy as np

from gpucad.errors import RefusedError
from gpucad.io.dicom.content import (
    MATERIAL_REMOVED,
    has_contrast,
    is_capture,
    is_derived,
    is_lossy,
    is_monoenergetic,
    is_subtraction,
    kev,
    signs,
    why_unfit,
)
from gpucad.io.dicom.stack import FEW_SLICES, MIN_HEART_LENGTH_MM, Stack
from gpucad.scan import STANDARD_KV, THICK_MM

DIASTOLE_PERCENT = 72
UNKNOWN_PHASE_ERROR = 15
"""A series with no phase comes after those in diastole, and before those in systole."""
SCORING_MM, TOO_THICK_MM = 3, 5.01
ADJOINING_SHARE = 0.85
"""Slices thinner than this share of their increment have gaps between them. It allows for a tilted gantry."""
LIKE_120_KV_KEV, NEAR_KEV = 70, 5
"""Calcium is about as bright at this energy as at 120 kV."""
MIN_VESSEL_SLICES, THICK_FOR_VESSELS_MM = 16, 2.5
# Siemens kernels carry a sharpness number; the other makers' have names or letters.
SHARP_KERNEL = re.compile(r"^[A-Z][a-z]?[5-9]\d|LUNG|BONE|EDGE|SHARP|^FC(3|5|8)\d|^(D|E|L|Y[A-F])$")
MADE_FOR_SCORING = re.compile(r"(?<![A-Z])(CA|CALC|CALCIUM|SMART)[\W_]?SC(OR|SEQ|(?![A-Z]))|(?<![A-Z])CACS?(?![A-Z])")
ANGIOGRAM = re.compile(r"TOF|ANGIO|[CM][TR]A\b|DSA")
Rank = tuple[tuple[bool, ...], tuple[float, ...]]
"""A stack's kind, and its faults from the gravest down. Less is better."""


def cardiac_phase(stack: Stack) -> float | None:
    """Percent of the R-R interval, from its tag or from the text where scanners write it."""
    tags = stack.tags
    if stated := tags.numbers("NominalPercentageOfCardiacPhase"):
        return stated[0]
    text = " ".join(tags[keyword] for keyword in ("ScanOptions", "ImageComments", "SeriesDescription"))
    found = re.search(r"(?<![\d.])(\d{1,3}(?:\.\d+)?)\s*%|TP(\d{1,3})PC", text)
    return float(found[1] or found[2]) if found else None


def seen_share(stack: Stack) -> float:
    """How much of the stack's length lies within its slices."""
    is_gapped = stack.thickness_mm < ADJOINING_SHARE * stack.increment_mm
    return stack.thickness_mm / stack.increment_mm if is_gapped else 1.0


def kev_error(stack: Stack) -> float:
    """How far a monoenergetic image is from the energy that scores as 120 kV does."""
    stated = kev(stack.tags)
    return NEAR_KEV * is_monoenergetic(stack.tags) if stated is None else abs(stated - LIKE_120_KV_KEV)


def _is_axial(stack: Stack) -> bool:
    return bool(np.abs(stack.normal).argmax() == 2)


def _is_sharp(stack: Stack) -> bool:
    kernels = (stack.tags[keyword].split("\\")[0] for keyword in ("ConvolutionKernel", "ConvolutionKernelGroup"))
    return any(map(SHARP_KERNEL.search, kernels))


def _is_second_hand(stack: Stack) -> bool:
    return is_derived(stack.tags) or is_capture(stack.tags)


def has_lossy_frames(stack: Stack) -> bool:
    return any(map(is_lossy, stack.frames))


def _calcium_rank(stack: Stack) -> Rank:
    tags, phase, increment = stack.tags, cardiac_phase(stack), stack.increment_mm
    kind = (
        tags["Modality"] != "CT",
        stack.length_mm < MIN_HEART_LENGTH_MM,
        not _is_axial(stack),
        increment > TOO_THICK_MM,
    )
    return kind, (
        has_contrast(tags),
        max(kev_error(stack), NEAR_KEV),
        stack.thickness_mm > TOO_THICK_MM,
        _is_second_hand(stack),
        # Thin slices can be averaged to 3 mm. Thick ones cannot be undone, nor gaps filled.
        max(increment, stack.thickness_mm) > THICK_MM or seen_share(stack) < 1,
        _is_sharp(stack),
        has_lossy_frames(stack),
        not MADE_FOR_SCORING.search(tags["SeriesDescription"].upper()),
        is_monoenergetic(tags),
        round(abs(increment - SCORING_MM), 1),
        round(abs(stack.thickness_mm - increment), 1),
        kev_error(stack) if is_monoenergetic(tags) else abs(tags.number("KVP", STANDARD_KV) - STANDARD_KV),
        UNKNOWN_PHASE_ERROR if phase is None else abs(phase - DIASTOLE_PERCENT),
        tags.number("PixelSpacing"),
        -round(stack.length_mm),
    )


def _vessel_rank(stack: Stack) -> Rank:
    tags = stack.tags
    is_plain_ct = tags["Modality"] == "CT" and not has_contrast(tags)
    is_made_as_angiogram = tags["Modality"] != "CT" and is_subtraction(tags)  # Its originals may have no contrast.
    depth_mm = max(stack.increment_mm, stack.thickness_mm)
    voxel_mm3 = depth_mm * np.prod(tags.numbers("PixelSpacing"))
    return (len(stack.frames) < MIN_VESSEL_SLICES,), (
        tags["Modality"] == "SEG" or MATERIAL_REMOVED in signs(tags),  # What was taken out may be the iodine.
        not ANGIOGRAM.search(tags["SeriesDescription"].upper()),
        is_plain_ct,
        depth_mm > THICK_FOR_VESSELS_MM,
        _is_second_hand(stack) and not is_made_as_angiogram,
        has_lossy_frames(stack),
        round(voxel_mm3, 4),
        not is_made_as_angiogram,
        stack.increment_mm,
        -len(stack.frames),
    )


def name_of(stack: Stack) -> str:
    """What `--series` takes to choose this stack."""
    number = stack.tags["SeriesNumber"] or stack.tags["SeriesInstanceUID"]
    return f"{number}:{stack.phase}" if stack.phase else number


def describe(stack: Stack) -> str:
    tags = stack.tags
    phase, energy, kernel = cardiac_phase(stack), kev(tags), tags["ConvolutionKernel"].split("\\")[0]
    facts = [
        f"{len(stack.frames)} {'axial' if _is_axial(stack) else 'non-axial'} slices {stack.increment_mm:.3g} mm apart",
        f"{stack.thickness_mm:.3g} mm thick" if abs(stack.thickness_mm - stack.increment_mm) > 0.05 else "",
        "derived" if is_derived(tags) else "",
        "lossy" if has_lossy_frames(stack) else "",
        "" if energy is None else f"{energy:g} keV",
        "contrast tag" if has_contrast(tags) else "no contrast tag",
        kernel and f"{'sharp' if _is_sharp(stack) else 'soft'} kernel {kernel}",
        "" if phase is None else f"phase {phase:g}%",
    ]
    return f"series {name_of(stack)} ({', '.join(filter(None, facts))})"


def named(stacks: list[Stack], series: str) -> list[Stack]:
    """The stacks that `--series` means."""
    found = [
        stack
        for stack in stacks
        if series.casefold() == stack.tags["SeriesDescription"].casefold()
        or series in (name_of(stack), stack.tags["SeriesNumber"])
        or any(series == frame.tags["SeriesInstanceUID"] for frame in stack.frames)
    ]
    if not found:
        raise RefusedError(f"it has no series {series!r}. Choose from: {'; '.join(map(describe, stacks))}.")
    return found


def ranked(stacks: list[Stack], purpose: str) -> list[Stack]:
    """The stacks worth trying, best first. One of a worse kind than the best, such as a reformat, is left out."""
    rank = {"calcium": _calcium_rank, "vessels": _vessel_rank}[purpose]
    ranks = {stack: rank(stack) for stack in stacks}
    order = sorted(stacks, key=lambda s: (len(s.frames) < 2, ranks[s], s.tags["SeriesInstanceUID"], s.phase))
    fit = [stack for stack in order if not why_unfit(stack.tags, purpose)]
    if not fit or len(fit[0].frames) < FEW_SLICES <= len(order[0].frames):
        advice = "Give the plain axial reconstruction" if purpose == "calcium" else "Give the slices it was made from"
        raise RefusedError(f"series {name_of(order[0])} is {why_unfit(order[0].tags, purpose)}. {advice}.")
    return [stack for stack in fit if ranks[stack][0] == ranks[fit[0]][0]]
