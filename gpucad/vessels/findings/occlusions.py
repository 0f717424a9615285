"""Vessels that stop and resume in line."""

from collections.abc import Iterator

import numpy as np

from gpucad.geometry import norm
from gpucad.vessels.findings.balls import nearest_of
from gpucad.vessels.findings.finding import Finding
from gpucad.vessels.findings.throats import least_diameter
from gpucad.vessels.tree import Tree

MIN_FIT = 0.75
"""The cosine of the worse aim of the two stumps at each other, less a little for their distance."""
BETWEEN = np.linspace(0.4, 0.6, 5)[:, None]
MIN_STUMP_WIDTHS, MIN_WIDTH = 2.0, 1.3
"""The second is against the least diameter that is judged, since a thinner vessel may only have faded."""


def occlusions(tree: Tree) -> Iterator[Finding]:
    """The probability of one is a score of its alignment, and is not calibrated."""
    lines, tips = tree.lines, tree.lines.ends[tree.lines.degree == 1]
    apart, nearest = nearest_of(lines.points[tips], tree.gaps.ends.reshape(-1, 3))
    for gap in np.flatnonzero(tree.gaps.fit >= MIN_FIT) if len(tips) else ():
        stumps = tips[nearest[2 * gap : 2 * gap + 2]]
        points, width = lines.points[stumps], tree.diameters[:, 2][lines.branch[stumps]]
        # Neither of its pieces was dropped as a speck.
        is_present = stumps[0] != stumps[1] and np.all(apart[2 * gap : 2 * gap + 2] < 2 * width + 2)
        is_long = lines.length[lines.branch[stumps]].min() > MIN_STUMP_WIDTHS * width.min()
        is_wide = width.min() >= MIN_WIDTH * least_diameter(tree.image.voxel_mm)
        is_empty = tree.image.at(points[0] + BETWEEN * (points[1] - points[0])).max() < tree.image.levels.at(0.3)
        if is_present and is_long and is_wide and is_empty and tree.image.room(points).min() >= tree.image.voxel_mm:
            figures = {"length_mm": norm(points[0] - points[1]), "reference_diameter_mm": width.mean()}
            yield Finding.at(
                lines, stumps[width.argmax()], "occlusion", tree.gaps.fit[gap], figures, points.mean(axis=0)
            )
