"""The image that vessels are measured in, whichever kind of input it came from."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from gpucad.backends import HOST, Backend
from gpucad.backends.tables import Array
from gpucad.errors import RefusedError
from gpucad.geometry import across, norm, spans, trilinear
from gpucad.scan import spacing_of, transform

MAX_VALUE = 16000
DEPOSIT = 1.7
"""What is this many times as bright as the lumen is calcium or metal, and not blood."""


@dataclass(frozen=True)
class Levels:
    background: float
    lumen: float
    """The brightness of a vessel that is wide enough to show all of it."""
    noise: float = 0.0

    @property
    def contrast(self) -> float:
        return self.lumen - self.background

    def at(self, share: float) -> float:
        return self.background + share * self.contrast


@dataclass(frozen=True, eq=False)
class Image:
    """Voxels that are sampled at positions in millimetres. The outermost repeat outwards."""

    values: np.ndarray  # int16 or uint8 [z, y, x], on the host
    affine: np.ndarray
    kind: str
    """volume, mask or surface. The last two have exact levels and no blur."""
    levels: Levels
    backend: Backend
    cuts: np.ndarray = field(default_factory=lambda: np.ones((2, 3), bool))
    """For the first and the last face along each axis: whether vessels may go on beyond it, unseen."""
    openings: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    """A surface's open ends: the middle of each as an index, and its radius in millimetres."""

    @cached_property
    def on_device(self) -> Array:
        return self.backend.upload(self.values)

    @cached_property
    def spacing_mm(self) -> np.ndarray:
        return spacing_of(self.affine)

    @cached_property
    def voxel_mm(self) -> float:
        return float(np.sqrt(np.mean(self.spacing_mm**2)))

    @cached_property
    def to_index(self) -> np.ndarray:
        return np.linalg.inv(self.affine)

    @cached_property
    def frame(self) -> np.ndarray:
        """Rows are the directions of the grid's x, y and z. What is cast along them turns with the tree."""
        left, _, right = np.linalg.svd((self.affine[:3, :3] / self.spacing_mm).T[::-1])
        return np.asarray(left @ right)

    def across(self, directions: np.ndarray) -> np.ndarray:
        """As `geometry.across`, but chosen by the grid's axes, so that they turn with the tree."""
        return np.asarray(across(directions @ self.frame.T) @ self.frame)

    def placed(self, affine: np.ndarray) -> "Image":
        """The same voxels somewhere else, with no second upload."""
        moved = replace(self, affine=affine)
        if "on_device" in vars(self):
            vars(moved)["on_device"] = self.on_device
        return moved

    def position(self, index: np.ndarray) -> np.ndarray:
        return transform(self.affine, np.stack(np.unravel_index(index, self.values.shape), axis=-1))

    def cell(self, points_mm: np.ndarray) -> np.ndarray:
        """The flat index of the nearest voxel."""
        places = np.moveaxis(np.rint(transform(self.to_index, points_mm)).astype(int), -1, 0)
        return np.asarray(np.ravel_multi_index(tuple(places), self.values.shape, mode="clip"))

    def at(self, points_mm: np.ndarray) -> np.ndarray:
        return trilinear(self.values, np.moveaxis(transform(self.to_index, points_mm), -1, 0))

    def room(self, points_mm: np.ndarray) -> np.ndarray:
        """How far each point lies from the nearest face that may cut vessels; negative outside."""
        index = transform(self.to_index, points_mm) + 0.5
        before, after = np.where(self.cuts[0], index, np.inf), np.where(self.cuts[1], self.values.shape - index, np.inf)
        return (np.minimum(before, after) * self.spacing_mm).min(axis=-1)

    def nearest_opening(self, points_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The middle and the radius of the open end nearest to each point. With none, it is infinitely far."""
        if not len(self.openings):
            return np.full(points_mm.shape, np.inf), np.zeros(points_mm.shape[:-1])
        middles = transform(self.affine, self.openings[:, :3])
        nearest = KDTree(middles).query(points_mm)[1]
        return middles[nearest], self.openings[nearest, 3]

    def to_cut(self, points_mm: np.ndarray) -> np.ndarray:
        """About how far each point lies from a face or an open end, beyond which vessels go on."""
        middle, radius = self.nearest_opening(points_mm)
        return np.asarray(np.minimum(self.room(points_mm), (norm(points_mm - middle) - radius).clip(0)))

    def cast(
        self, centres: np.ndarray, axes: np.ndarray, settings: tuple[np.ndarray | float, ...], rays: int
    ) -> np.ndarray:
        """`Backend.sample_sections` in planes given in millimetres. `settings` are level, step, limit and window."""
        planes = np.empty((len(centres), 14), np.float32)
        planes[:, :3] = transform(self.to_index, centres)
        planes[:, 3:9] = (axes.reshape(-1, 3) @ self.to_index[:3, :3].T).reshape(-1, 6)
        level, step, limit, window = settings
        for column, values in enumerate((level, step, 0.7 * self.voxel_mm, limit, window), 9):
            planes[:, column] = values
        samples = self.backend.sample_sections(self.on_device, self.backend.upload(planes), rays)
        return self.backend.to_host(samples).astype(np.float64)


def whole_numbers(voxels: np.ndarray) -> tuple[np.ndarray, float]:
    """The volume as contiguous uint8 or int16, and the factor that its values were multiplied by."""
    low, high = float(voxels.min()), float(voxels.max())
    if not np.isfinite(high - low):
        raise RefusedError("some voxels are NaN or infinite. Give the scan as acquired.")
    if low == high:
        raise RefusedError(
            f"the volume is {'empty' if high == 0 else 'uniform'}: every voxel is {high:g}. Give an angiogram "
            "or a mask."
        )
    if voxels.dtype in (np.uint8, np.int16):
        return np.ascontiguousarray(voxels), 1.0
    if voxels.dtype.kind != "f" and max(-low, high) <= MAX_VALUE:
        return np.ascontiguousarray(voxels, np.uint8 if low >= 0 and high < 256 else np.int16), 1.0
    # Values of the size of Hounsfield units keep that size. Others are scaled by a power of two, which loses nothing.
    fits = high - low > 500 and max(-low, high) <= MAX_VALUE
    out, factor = (
        np.empty(voxels.shape, np.int16),
        1.0 if fits else 2.0 ** int(np.floor(np.log2(MAX_VALUE / max(-low, high)))),
    )
    HOST.map(lambda span: out.__setitem__(span, np.rint(voxels[span] * np.float32(factor))), spans(len(out), 8))
    return out, factor


def smoothed(values: np.ndarray) -> np.ndarray:
    """A [1, 2, 1] filter along each axis, in whole numbers."""
    out = np.empty(values.shape, np.int16)

    def smooth(span: slice) -> None:
        rows = np.arange(span.start - 1, span.stop + 1).clip(0, len(values) - 1)
        part = np.pad(values[rows], ((0, 0), (1, 1), (1, 1)), mode="edge").astype(np.int32)
        for axis in range(3):
            for _ in range(2):
                part = part[(slice(None),) * axis + (slice(1, None),)] + part[(slice(None),) * axis + (slice(-1),)]
        out[span] = (part + 32) >> 6

    HOST.map(smooth, spans(len(values), 8))
    return out
