"""Flags for what a series' headers say that bears on its result."""

from collections.abc import Iterator

from gpucad.flag import Flag
from gpucad.io.dicom.choice import LIKE_120_KV_KEV, NEAR_KEV, TOO_THICK_MM, has_lossy_frames, kev_error, seen_share
from gpucad.io.dicom.content import is_capture, is_derived, is_monoenergetic, kev, signs
from gpucad.io.dicom.headers import Frame
from gpucad.io.dicom.repeats import tied_levels
from gpucad.io.dicom.stack import Stack, normal_of
from gpucad.io.dicom.stacks import LOCALISER, SCREENSHOT, why_no_slice
from gpucad.scan import THICK_MM

HALF_SEEN = 0.5
PARALLEL_COSINE = 0.99
MAX_TIED_LEVELS = 2
"""A level or two is imaged twice where table steps meet, and either image will do."""


def _could_belong(frame: Frame, stack: Stack) -> bool:
    """Whether an image that does not fit the stack was meant as a slice of it, unlike a localiser or a reformat."""
    if fault := why_no_slice(frame):
        return fault not in (LOCALISER, SCREENSHOT)
    is_parallel = abs(normal_of(frame) @ stack.normal) > PARALLEL_COSINE
    return is_parallel and not is_capture(frame.tags) and not signs(frame.tags)


def _left_out(stack: Stack) -> Iterator[Flag]:
    if frames := [*stack.left_out, *(frame for frame in stack.unlike if _could_belong(frame, stack))]:
        yield Flag(
            "slices_left_out",
            f"{len(frames)} image(s) of the series, such as {frames[0].source.name}, were left out: they repeat a "
            "level, lie apart from the rest, or do not fit its grid.",
        )
    if (levels := tied_levels(stack)) > MAX_TIED_LEVELS:
        message = f"{levels} levels have two images that no tag or number parts, so acquisitions may be mixed."
        yield Flag("acquisitions_mixed", message, review=True)


def _of_thickness(stack: Stack, purpose: str) -> Iterator[Flag]:
    sizes = f"Slices are {stack.thickness_mm:.3g} mm thick and {stack.increment_mm:.3g} mm apart"
    if (share := seen_share(stack)) < 1:
        message = f"{sizes}, so what lies between them is unseen."
        yield Flag("gaps_between_slices", message, review=share <= HALF_SEEN)
    elif purpose == "calcium" and stack.thickness_mm > max(THICK_MM, round(stack.increment_mm, 2)):
        message = f"{sizes}, not 3 mm. Small lesions are blurred away."
        yield Flag("thick_slices", message, review=stack.thickness_mm > TOO_THICK_MM)


def _of_energy(stack: Stack) -> Iterator[Flag]:
    if is_monoenergetic(stack.tags):
        energy = "an unstated energy" if (stated := kev(stack.tags)) is None else f"{stated:g} keV"
        message = (
            f"The images are monoenergetic, at {energy}. The threshold and weights suit about {LIKE_120_KV_KEV} keV: "
            "calcium scores higher below it, and lower above."
        )
        yield Flag("monoenergetic", message, review=stated is None or kev_error(stack) > NEAR_KEV)


def flags_of(stack: Stack, purpose: str) -> Iterator[Flag]:
    yield from _left_out(stack)
    yield from _of_thickness(stack, purpose)
    if has_lossy_frames(stack):
        yield Flag("lossy_compression", "The images were compressed with loss, which changes small, bright details.")
    if purpose == "calcium":
        yield from _of_energy(stack)
        if is_derived(stack.tags):
            yield Flag("derived_series", "The series was made from other images, and may be smoother than they are.")
