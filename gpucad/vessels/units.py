"""Telling a surface in millimetres from one in centimetres, where its file does not say.

Most surfaces in centimetres are too small to pass for millimetres. A long aorta is not: it reads as a vessel 2 to 3 mm
wide and 50 mm long. So we ask whether the tree, read as centimetres, could be a person's. The sizes here are generous
ones for an adult, since a refusal costs an option, and a wrong unit makes every figure ten times too small.
"""

import numpy as np
from scipy.spatial.distance import cdist

from gpucad.io.meshes import Mesh
from gpucad.scan import Scan
from gpucad.vessels.lumen.voxelise import MM_PER_UNIT, unclear_unit
from gpucad.vessels.tree import Tree

BODY_CM = (200.0, 50.0, 30.0)
"""Height, breadth and depth."""
AORTIC_WIDTH_CM, LIMB_WIDTH_CM = 1.7, 1.2
"""The aorta is wider than the first and its branches narrower. Arteries of the limbs are narrower than the second."""
WHOLE_AORTA_CM, AORTA_BELOW_ARCH_CM = (85.0, 4.5), (55.0, 3.5)
"""The most length of aorta, and the greatest median width, of a tree with the aortic arch and of one without."""
ARCH_SPAN_CM, ARCH_COSINE = 12.0, -0.7
"""The arch's two limbs pass within this distance of each other, in directions more than 135 degrees apart."""


def _sides(points: np.ndarray) -> np.ndarray:
    """The extents along the principal axes, longest first, so that turning a surface changes nothing."""
    axes = np.linalg.eigh(np.cov(points.T))[1]
    return np.sort(np.ptp(points @ axes, axis=0))[::-1]


def _turns_back(points: np.ndarray, tangents: np.ndarray) -> bool:
    return bool(np.any((cdist(points, points) < ARCH_SPAN_CM) & (tangents @ tangents.T < ARCH_COSINE)))


def refuse_centimetres(tree: Tree) -> None:
    """Refuse a tree that was measured as millimetres, if its numbers would also fit a body as centimetres."""
    lines, widths = tree.lines, tree.sections.diameter
    sides, width = _sides(lines.points), float(np.median(widths))
    step = (lines.length / np.diff(lines.starts))[lines.branch]
    is_aortic = widths > AORTIC_WIDTH_CM
    # The length that could only be aorta: all that is as wide as it, or one long branch too wide for a limb.
    length = max(step[is_aortic].sum(), np.bincount(lines.branch, step * (widths > LIMB_WIDTH_CM)).max())
    if np.any(sides > BODY_CM) or length > WHOLE_AORTA_CM[0]:
        return
    has_arch = _turns_back(lines.points[is_aortic], lines.tangents[is_aortic])
    max_length, max_width = WHOLE_AORTA_CM if has_arch else AORTA_BELOW_ARCH_CM
    if length <= max_length and width <= max_width:
        raise unclear_unit(None, sides[0], width, "perhaps centimetres")


def unit_name(source: Scan | Mesh) -> str:
    """The unit that an input is taken in where the user names none."""
    size = (source.mm_per_unit if isinstance(source, Mesh) else None) or 1.0
    return next((name for name, mm in MM_PER_UNIT.items() if np.isclose(mm, size)), f"{size:g} mm")
