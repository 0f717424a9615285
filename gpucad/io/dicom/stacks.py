"""Sorting frames into stacks: parallel slices, each position once."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpucad.errors import RefusedError
from gpucad.io.dicom.headers import PHASE_TAGS, Frame, Tags
from gpucad.io.dicom.pixels import pixel_digest
from gpucad.scan import check_size

SAME_POSITION_MM = 0.01
MAX_MISSING_SHARE = 0.1


def grouped(frames: Iterable[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())


def _normal(frame: Frame) -> np.ndarray:
    normal = np.cross(*np.reshape(frame.tags.numbers("ImageOrientationPatient"), (2, 3)))
    return normal / np.linalg.norm(normal)


def _positions(frames: list[Frame]) -> np.ndarray:
    return np.array([frame.tags.numbers("ImagePositionPatient") for frame in frames])


@dataclass(frozen=True, eq=False)
class Stack:
    frames: list[Frame]
    """In rising order along the normal."""
    phase: int = 0
    """Counts from 1 where a series holds several volumes."""

    @property
    def tags(self) -> Tags:
        return self.frames[len(self.frames) // 2].tags

    @cached_property
    def normal(self) -> np.ndarray:
        return _normal(self.frames[0])

    @cached_property
    def heights(self) -> np.ndarray:
        return _positions(self.frames) @ self.normal

    @cached_property
    def increment_mm(self) -> float:
        """The usual distance between slices: the lower median, which a missing slice cannot raise."""
        steps = np.sort(np.diff(self.heights))
        return float(steps[(len(steps) - 1) // 2]) if len(steps) else 0.0

    def geometry(self) -> tuple[np.ndarray, np.ndarray]:
        """The affine, sheared if the gantry was tilted, and each frame's index along axis 0."""
        count, positions = len(self.frames), _positions(self.frames)
        if count == 1:
            raise RefusedError("it holds a single slice, not a volume. Give the folder of the whole series.")
        steps = np.diff(self.heights)
        if steps.min() < SAME_POSITION_MM:
            raise RefusedError(
                f"it is not a volume: different images share the position z = {positions[steps.argmin(), 2]:.1f} mm. "
                "Give a series with one image at each position."
            )
        index = np.cumsum([0, *np.maximum(np.rint(steps / self.increment_mm), 1)]).astype(int)
        missing = int(index[-1]) + 1 - count
        worst = int(np.abs(steps - self.increment_mm).argmax())
        where = f"between z = {positions[worst, 2]:.1f} and {positions[worst + 1, 2]:.1f} mm"
        step = (positions[-1] - positions[0]) / index[-1]
        stray = np.linalg.norm(positions[0] + index[:, None] * step - positions, axis=1)
        if missing > MAX_MISSING_SHARE * count:
            raise RefusedError(
                f"{missing} {'slice is' if missing == 1 else 'slices are'} missing: there is a gap of "
                f"{steps[worst]:.4g} mm {where}, in slices {self.increment_mm:.4g} mm apart. Export the whole series."
            )
        if stray.max() > max(0.2 * self.increment_mm, 0.06):
            raise RefusedError(
                f"the slices are unevenly placed: {steps[worst]:.4g} mm apart {where}, and {self.increment_mm:.4g} mm "
                "elsewhere. Give a reconstruction with one increment."
            )
        check_size((int(index[-1]) + 1, *self.frames[0].shape))
        along_row, down_column = np.reshape(self.tags.numbers("ImageOrientationPatient"), (2, 3))
        between_rows, between_columns = self.tags.numbers("PixelSpacing")
        affine = np.eye(4)
        affine[:3] = np.column_stack([step, down_column * between_rows, along_row * between_columns, positions[0]])
        return affine, index


def _is_slice(frame: Frame) -> bool:
    tags = frame.tags
    cosines, spacing = tags.numbers("ImageOrientationPatient"), tags.numbers("PixelSpacing")
    if (len(cosines), len(spacing), len(tags.numbers("ImagePositionPatient"))) != (6, 2, 3):
        return False
    square = (
        abs(sum(c * c for c in cosines) - 2) < 0.1 and abs(sum(cosines[i] * cosines[i + 3] for i in range(3))) < 0.1
    )
    return (
        square and min(spacing) > 0 and "LOCALIZER" not in tags["ImageType"] and tags.number("SamplesPerPixel", 1) == 1
    )


def _parallel(frames: list[Frame]) -> list[list[Frame]]:
    """Groups with one matrix, pixel size and orientation, allowing for rounding that varies by slice."""
    groups: list[tuple[np.ndarray, list[Frame]]] = []
    for same in grouped(frames, lambda f: (f.shape, f.tags["PixelSpacing"], f.tags["ImageOrientationPatient"])):
        tags = same[0].tags
        grid = np.array([*same[0].shape, *tags.numbers("PixelSpacing"), *tags.numbers("ImageOrientationPatient")])
        match = next((members for known, members in groups if np.abs(known - grid).max() < 1e-3), None)
        if match is None:
            groups.append((grid, same))
        else:
            match += same
    return [members for _, members in groups]


def _by_position(frames: list[Frame]) -> list[list[Frame]]:
    heights = _positions(frames) @ _normal(frames[0])
    order = np.argsort(heights, kind="stable")
    breaks = np.flatnonzero(np.diff(heights[order]) >= SAME_POSITION_MM) + 1
    return [[frames[i] for i in part] for part in np.split(order, breaks)]


def _volumes(frames: list[Frame]) -> list[list[Frame]]:
    """Part frames whose positions repeat into phases, and drop copies."""
    places = _by_position(frames)
    if len(places) == len(frames):
        return [[frame for (frame,) in places]]
    for keyword in PHASE_TAGS:
        parts = [_by_position(part) for part in grouped(frames, lambda frame, k=keyword: frame.tags[k])]  # type: ignore[misc]
        if all(len(part) > max(len(places) / 2, 1) and max(map(len, part)) == 1 for part in parts):
            return [[frame for (frame,) in part] for part in parts]
    places = [[copies[0] for copies in grouped(place, pixel_digest)] if len(place) > 1 else place for place in places]
    if len(places) > 1 and len(set(map(len, places))) == 1:
        in_order = [
            sorted(place, key=lambda frame: (frame.tags.number("InstanceNumber"), frame.index)) for place in places
        ]
        return [list(phase) for phase in zip(*in_order, strict=True)]
    return [[frame for place in places for frame in place]]


def stacks_of(frames: list[Frame]) -> list[Stack]:
    """Every stack among a study's frames. Localisers, screenshots and copies of a file are left out."""
    copies = grouped(
        filter(_is_slice, frames),
        lambda f: (
            f.tags["SeriesInstanceUID"],
            f.tags["SOPInstanceUID"] or f.source,
            f.tags["ImagePositionPatient"],
            f.index,
        ),
    )
    stacks = []
    for series in grouped((same[0] for same in copies), lambda frame: frame.tags["SeriesInstanceUID"]):
        for parallel in _parallel(series):
            volumes = _volumes(parallel)
            stacks += [Stack(volume, phase * (len(volumes) > 1)) for phase, volume in enumerate(volumes, 1)]
    return stacks
