"""Which of a study's series suits a job best, and why."""

import re

import numpy as np

from gpucad.errors import RefusedError
from gpucad.io.dicom.stacks import Stack

MIN_HEART_LENGTH_MM = 60
DIASTOLE_PERCENT = 72
# Siemens kernels carry a sharpness number; the other makers' have names or letters.
SHARP_KERNEL = re.compile(r"^[A-Z][a-z]?[5-9]\d|LUNG|BONE|EDGE|SHARP|^FC(3|5|8)\d|^(D|E|L|Y[A-F])$")
NO_AGENT = ("", "no", "none", "n/a", "0")


def cardiac_phase(stack: Stack) -> float | None:
    """Percent of the R-R interval, from its tag or from the text where scanners write it."""
    tags = stack.tags
    if stated := tags.numbers("NominalPercentageOfCardiacPhase"):
        return stated[0]
    text = " ".join(tags[keyword] for keyword in ("ScanOptions", "ImageComments", "SeriesDescription"))
    found = re.search(r"(?<![\d.])(\d{1,3}(?:\.\d+)?)\s*%|TP(\d{1,3})PC", text)
    return float(found[1] or found[2]) if found else None


def _has_contrast(stack: Stack) -> bool:
    return stack.tags["ContrastBolusAgent"].casefold() not in NO_AGENT


def _is_axial(stack: Stack) -> bool:
    return bool(np.abs(stack.normal).argmax() == 2)


def _is_sharp(stack: Stack) -> bool:
    return bool(SHARP_KERNEL.search(stack.tags["ConvolutionKernel"].split("\\")[0]))


def _calcium_rank(stack: Stack) -> tuple[float, ...]:
    phase, increment = cardiac_phase(stack), stack.increment_mm
    return (
        stack.tags["Modality"] != "CT",
        np.ptp(stack.heights) < MIN_HEART_LENGTH_MM,
        not _is_axial(stack) or bool(re.search(r"\b(MIP|MINIP)\b", stack.tags["ImageType"])),
        increment > 5.01,
        _has_contrast(stack),
        increment > 3.5,  # Thin slices can be averaged to 3 mm; thick ones cannot be undone.
        _is_sharp(stack),
        round(abs(increment - 3), 1),
        15 if phase is None else abs(phase - DIASTOLE_PERCENT),
        stack.tags.number("PixelSpacing"),
    )


def _vessel_rank(stack: Stack) -> tuple[float, ...]:
    is_plain_ct = stack.tags["Modality"] == "CT" and not _has_contrast(stack)
    is_angiogram = re.search(r"TOF|ANGIO|[CM][TR]A\b|DSA", stack.tags["SeriesDescription"].upper())
    voxel_mm3 = stack.increment_mm * np.prod(stack.tags.numbers("PixelSpacing"))
    return len(stack.frames) < 16, not is_angiogram, is_plain_ct, round(voxel_mm3, 4), -len(stack.frames)


def name_of(stack: Stack) -> str:
    """What `--series` takes to choose this stack."""
    number = stack.tags["SeriesNumber"] or stack.tags["SeriesInstanceUID"]
    return f"{number}:{stack.phase}" if stack.phase else number


def describe(stack: Stack) -> str:
    phase, kernel = cardiac_phase(stack), stack.tags["ConvolutionKernel"].split("\\")[0]
    facts = [
        f"{len(stack.frames)} {'axial' if _is_axial(stack) else 'non-axial'} slices {stack.increment_mm:.3g} mm apart",
        "contrast tag" if _has_contrast(stack) else "no contrast tag",
        kernel and f"{'sharp' if _is_sharp(stack) else 'soft'} kernel {kernel}",
        "" if phase is None else f"phase {phase:g}%",
    ]
    return f"series {name_of(stack)} ({', '.join(filter(None, facts))})"


def ranked(stacks: list[Stack], series: str | None, purpose: str) -> list[Stack]:
    """The stacks worth trying, best first. One of a worse kind than the best, such as a reformat, is left out."""
    if series is not None:
        named = [
            stack
            for stack in stacks
            if series.casefold() == stack.tags["SeriesDescription"].casefold()
            or series in (name_of(stack), stack.tags["SeriesInstanceUID"], stack.tags["SeriesNumber"])
        ]
        if not named:
            raise RefusedError(f"it has no series {series!r}. Choose from: {'; '.join(map(describe, stacks))}.")
        stacks = named
    rank, kind = {"calcium": (_calcium_rank, 4), "vessels": (_vessel_rank, 1)}[purpose]
    stacks = sorted(stacks, key=lambda s: (len(s.frames) < 2, rank(s), s.tags["SeriesInstanceUID"], s.phase))
    return [stack for stack in stacks if rank(stack)[:kind] == rank(stacks[0])[:kind]]
