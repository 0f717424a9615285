"""A volume with its place in the patient, and the geometry that goes with it."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np

from gpucad.errors import RefusedError
from gpucad.flag import Flag

MAX_VOXELS = 1_500_000_000
MAX_SIDE = 16_384
AIR_HU = -1024
"""The lowest value of a 12-bit CT. Anything under it is padding."""
SD_PER_MAD = 1.4826
"""The standard deviation of Gaussian noise, in median absolute deviations."""
STANDARD_KV, THICK_MM = 120, 3.5
"""Calcium scores are defined at this voltage, and on slices no thicker than this."""
MISSING = "missing"
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse a shape that is not a volume or is past the size limit. Call it before taking memory."""
    size = " x ".join(map(str, shape))
    if len(shape) != 3 or min(shape) < 2:
        kind = "a single slice" if sum(side > 1 for side in shape) <= 2 else "several volumes or channels"
        raise RefusedError(f"the image is {size}: {kind}, not one 3D volume. Give one whole volume.")
    if math.prod(shape) > MAX_VOXELS or max(shape) > MAX_SIDE:
        raise RefusedError(
            f"the image is {size}, past the limit of {MAX_VOXELS:,} voxels and {MAX_SIDE:,} a side. "
            "Crop it, or check that its header is not damaged."
        )


def transform(affine: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a 4 x 4 affine to points in the last axis.

    >>> transform(np.diag([2.0, 2.0, 3.0, 1.0]), np.array([1, 2, 3])).tolist()
    [2.0, 4.0, 9.0]
    """
    points = np.asarray(points)
    return (points.reshape(-1, 3) @ affine[:3, :3].T + affine[:3, 3]).reshape(points.shape)


def regrid(affine: np.ndarray, first: Any, step: Any = 1.0) -> np.ndarray:
    """The affine of a grid whose voxel 0 lies at index `first` of this one, with voxels `step` indices apart."""
    out = np.array(affine, np.float64)
    out[:3, 3] += np.dot(out[:3, :3], np.full(3, first))
    out[:3, :3] *= step
    return out


def spacing_of(affine: np.ndarray) -> np.ndarray:
    """Millimetres between neighbouring voxels along each array axis."""
    return np.sqrt(np.square(affine[:3, :3]).sum(axis=0))


def index_range(to_index: np.ndarray, box_mm: np.ndarray) -> np.ndarray:
    """[2, 3]: the least and the greatest index within a box, given by its two opposite corners."""
    ends = to_index[:3, :3] * box_mm[:, None]
    return np.array([ends.min(axis=0), ends.max(axis=0)]).sum(axis=2) + to_index[:3, 3]


def axial_affine(spacing_zyx: Any, origin_lps: Any = (0, 0, 0)) -> np.ndarray:
    """The affine of an array indexed [z, y, x] whose axes run along the patient's."""
    affine = np.eye(4)
    affine[:3, :3] = np.diag(np.broadcast_to(spacing_zyx, 3))[::-1]
    affine[:3, 3] = origin_lps
    return affine


def open_grid(shape: tuple[int, ...], affine: np.ndarray) -> list[np.ndarray]:
    """float32 z, y and x in millimetres, shaped to broadcast, for an affine whose axes run along the patient's."""
    places = np.ix_(*map(np.arange, shape))
    return [(affine[2 - axis, 3] + affine[2 - axis, axis] * i).astype(np.float32) for axis, i in enumerate(places)]


@dataclass(frozen=True)
class ScanInfo:
    """What the files say about a scan. It holds no name or birth date."""

    source: str = "array"
    modality: str | None = None
    study_uid: str | None = None
    series_uid: str | None = None
    description: str | None = None
    series_choice: str | None = None
    kvp: float | None = None
    mass_factor: float | None = None
    rescale_type: str | None = None
    missing_slices: tuple[int, ...] = ()
    """Indices along axis 0 of slices that the series lacks. They hold a copy of a slice nearby."""
    gap_cause: str = MISSING
    """Ends the sentence "The slice is ...", since one that is there but does not fit is not missing."""
    frames: tuple[Any, ...] = field(default=(), repr=False)
    """The DICOM frame behind each index along axis 0."""
    flags: tuple[Flag, ...] = ()
    """What the reader noticed. They pass into the result."""
    unit_mm: float = 1.0
    """The unit of length that the file names. The affine is already in millimetres."""


@dataclass(frozen=True)
class Orientation:
    """The turn from a scan's own axes to canonical ones: [z, y, x], each rising along LPS."""

    axes: tuple[int, ...]
    flips: tuple[slice, ...]

    def apply(self, array: Any) -> Any:
        return array.transpose(self.axes)[self.flips]

    def undo(self, array: Any) -> Any:
        return array[self.flips].transpose(tuple(np.argsort(self.axes).tolist()))


@dataclass(frozen=True, eq=False)
class Scan:
    """A volume, and where it lies in the patient.

    Attributes:
        voxels: A 3D NumPy or CuPy array, in any order and direction of the axes. A CT is in Hounsfield units.
        affine: 4 x 4. `affine @ [i, j, k, 1]` is the position of `voxels[i, j, k]` in LPS millimetres.
        info: What the files said, such as the series UID and the tube voltage. An array needs none.
    """

    voxels: Any
    affine: np.ndarray
    info: ScanInfo = field(default_factory=ScanInfo)

    def __post_init__(self) -> None:
        check_size(self.voxels.shape)
        if self.voxels.dtype.kind not in "biuf":
            raise RefusedError(
                f"the voxels are of type {self.voxels.dtype}, not plain numbers. Give a grey-scale scan."
            )
        affine = np.array(self.affine, np.float64)
        if affine.shape != (4, 4) or not np.isfinite(affine).all() or abs(np.linalg.det(affine[:3, :3])) < 1e-15:
            raise RefusedError("the affine is not an invertible 4 x 4 matrix. Check the voxel size and orientation.")
        object.__setattr__(self, "affine", affine)

    @property
    def spacing_mm(self) -> np.ndarray:
        return spacing_of(self.affine)

    @cached_property
    def orientation(self) -> Orientation:
        cosines = (self.affine[:3, :3] / self.spacing_mm)[::-1].tolist()
        z, y, x = cosines
        axes = max(permutations(range(3)), key=lambda order: abs(z[order[0]]) + abs(y[order[1]]) + abs(x[order[2]]))
        signs = (row[i] for row, i in zip(cosines, axes, strict=True))
        return Orientation(axes, tuple(slice(None, None, -1 if sign < 0 else 1) for sign in signs))

    def canonical(self, voxels: Any = None) -> "Scan":
        """A view in canonical order, so that nothing computed from it depends on how the file was stored.

        `voxels` stand in for the scan's own: a copy of another type, or on another device.
        """
        turn = self.orientation
        voxels = turn.apply(self.voxels if voxels is None else voxels)
        step = np.array([flip.step for flip in turn.flips])
        affine = regrid(self.affine[:, [*turn.axes, 3]], (np.array(voxels.shape) - 1) * (step < 0), step)
        return Scan(voxels, affine, self.info)
