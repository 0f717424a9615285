"""Everything that the classifiers judge, as plain arrays. Analysis and training both start here."""

from dataclasses import dataclass

import numpy as np

from gpucad.learn.features import Features
from gpucad.learn.store import Stored
from gpucad.vessels.centreline.polylines import Lines
from gpucad.vessels.findings.sacs import Sacs, find_sacs
from gpucad.vessels.measure.junctions import branch_features, junctions_of
from gpucad.vessels.measure.profiles import Profile, section_features
from gpucad.vessels.tree import Tree, widths

SAMPLING_BLUR = 0.5
"""In voxels: what a voxel's own extent and linear interpolation add up to."""


@dataclass(frozen=True)
class Evidence:
    profile: Profile
    sections: Features
    blur_mm: np.ndarray
    """Along the vessel, at each section."""
    voxel_mm: float
    sacs: Sacs
    branch_diameter: np.ndarray
    branches: Features

    @classmethod
    def of(cls, tree: Tree) -> "Evidence":
        lines, image, width = tree.lines, tree.image, widths(tree.lines, tree.sections)
        profile = Profile(lines, tree.sections.diameter, tree.sections.reliable, width)
        seen = tree.sections.blur_mm[np.isfinite(tree.sections.blur_mm)] / image.voxel_mm
        blur = SAMPLING_BLUR if image.kind != "volume" else float(np.percentile(seen, 30)) if len(seen) else 0.9
        along = np.linalg.norm(lines.tangents @ image.to_index[:3, :3].T * image.spacing_mm**2, axis=1)
        diameter = tree.diameters[:, 2]
        return cls(
            profile,
            section_features(profile, tree.sections, image.voxel_mm),
            np.clip(blur, SAMPLING_BLUR, 2) * along,
            image.voxel_mm,
            find_sacs(tree, profile),
            diameter,
            branch_features(junctions_of(lines, width), diameter, lines.length),
        )

    def to_stored(self) -> Stored:
        lines = {name: getattr(self.profile.lines, name) for name in ("points", "radius", "starts", "nodes")}
        profile = {name: getattr(self.profile, name) for name in ("diameter", "reliable", "width")}
        tables = {
            "sections": self.sections.to_stored(),
            "branches": self.branches.to_stored(),
            "sacs": vars(self.sacs) | {"features": self.sacs.features.to_stored()},
        }
        return vars(self) | tables | {"profile": profile | {"lines": lines}}

    @classmethod
    def from_stored(cls, stored: Stored) -> "Evidence":
        profile = Profile(**stored["profile"] | {"lines": Lines(**stored["profile"]["lines"])})
        sacs = Sacs(**stored["sacs"] | {"features": Features.from_stored(stored["sacs"]["features"])})
        sections, branches = (Features.from_stored(stored[name]) for name in ("sections", "branches"))
        return cls(profile, sections, stored["blur_mm"], stored["voxel_mm"], sacs, stored["branch_diameter"], branches)
