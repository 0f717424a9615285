"""Vessel trees as version 1 measured them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from version1.inputs import TREES, noisy

from gpucad import read_scan
from gpucad.backends import HOST
from gpucad.backends.tables import ray_directions
from gpucad.vessels.centreline.polylines import Lines
from gpucad.vessels.centreline.tips import EndKind, Ends
from gpucad.vessels.lumen.image import Image, Levels, smoothed
from gpucad.vessels.tree import Balls, measure_tree

HERE = Path(__file__).parent
LEVELS = {"quiet": Levels(39, 437.75, 8.386852), "noisy": Levels(39, 449.75, 6.552228)}


def tree_of_version_1(name):
    """The image, lines, sections and balls that version 1 found in a tree. Features are measured against those."""
    old, scan = np.load(HERE / f"golden/tree-{name}.npz"), noisy(read_scan(HERE / "tree.nii.gz"), TREES[name])
    found = measure_tree(scan, HOST)
    sizes = {key: old[key] for key in ("area", "circumference", "max_diameter", "min_diameter", "reliable")}
    outline, is_whole = old["contour"][..., None] * ray_directions(24), np.ones(len(old["area"]), bool)
    sections = replace(found.sections, outline=outline, is_round=old["reliable"], is_whole=is_whole, **sizes)
    lines = Lines(*(old[key] for key in ("points", "radius", "starts", "nodes")))
    ends = Ends(np.where(old["domes"], EndKind.dome, EndKind.flat), old["domes"], np.zeros(len(old["domes"]), bool))
    scan = scan.canonical()
    values = smoothed(scan.voxels) if name == "noisy" else np.ascontiguousarray(scan.voxels)
    image = Image(values, scan.affine, "volume", LEVELS[name], HOST)
    return replace(found, image=image, lines=lines, sections=sections, roots=old["roots"], ends=ends), Balls(
        old["summits"], old["summit_radius"]
    )
