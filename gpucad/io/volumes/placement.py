"""Where a header puts its voxels, and what it leaves unsaid."""

from dataclasses import dataclass

import numpy as np

from gpucad.errors import RefusedError

MM_PER_UNIT = {
    name: mm
    for mm, names in {
        1e-6: ("nm", "nanometer", "nanometre"),
        1e-3: ("um", "µm", "μm", "\udcb5m", "micron", "micrometer", "micrometre"),  # Micro, mu and Latin-1's micro.
        1.0: ("mm", "millimeter", "millimetre"),
        10.0: ("cm", "centimeter", "centimetre"),
        25.4: ("in", "inch", "inche"),
        100.0: ("dm", "decimeter", "decimetre"),
        1000.0: ("m", "meter", "metre"),
    }.items()
    for name in names
}
UNCALIBRATED = ("pixel", "px", "voxel")
MIN_SQUARENESS = 1e-3
"""A voxel's volume over the product of its edges. It is 0.87 at the steepest gantry tilt, and 0 for a flat grid."""


@dataclass(frozen=True)
class Placement:
    affine_xyz: np.ndarray
    """From the file's indices, fastest first, to millimetres."""
    unit_mm: float
    no_orientation: str = ""
    """Why the axes are only the file's own. Empty if they are the patient's, in LPS."""


def no_voxel_size(cause: str) -> RefusedError:
    return RefusedError(
        f"its header gives no voxel size ({cause}). Add it to the header, or convert the scan again from its source."
    )


def unit_name(unit: str) -> str:
    name = unit.strip().lower().removesuffix(".")
    return name if name == "ms" else name.removesuffix("s")  # Plurals, but not milliseconds.


def mm_per(unit: str) -> float:
    """Millimetres in a unit that a header names. With none named, medical formats mean millimetres.

    >>> [mm_per(unit) for unit in ("cm", "Microns", "")]
    [10.0, 0.001, 1.0]
    """
    if not unit.strip("? "):
        return 1.0
    if unit_name(unit) in UNCALIBRATED:
        raise no_voxel_size(f"its unit is {unit!r}")
    if unit_name(unit) not in MM_PER_UNIT:
        raise RefusedError(f"its header's unit, {unit!r}, is not a length that is known here. Write mm, cm, m or um.")
    return MM_PER_UNIT[unit_name(unit)]


def is_solid(steps: np.ndarray) -> bool:
    """Whether the columns of a 3 x 3 matrix are the edges of a voxel with a volume."""
    if not np.isfinite(steps).all():
        return False
    return bool(abs(np.linalg.det(steps)) > MIN_SQUARENESS * np.linalg.norm(steps, axis=0).prod())


def affine_of(steps: np.ndarray, origin: np.ndarray, field: str) -> np.ndarray:
    """From the step along each axis, as columns, and the first voxel's centre. `field` is where the steps are from."""
    if not is_solid(steps):
        raise no_voxel_size(f"by {field}, a voxel has no volume")
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = steps, origin
    return affine
