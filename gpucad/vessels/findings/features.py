"""Everything that the classifiers judge, as plain arrays. Analysis and training both start here."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from gpucad.learn.features import Features
from gpucad.learn.store import Stored
from gpucad.vessels.centreline.polylines import Lines
from gpucad.vessels.findings.balls import FIRST_BALL_FEATURE
from gpucad.vessels.findings.sacs import Sacs, find_sacs
from gpucad.vessels.findings.spindles import Spindles, find_spindles
from gpucad.vessels.measure.junctions import branch_features, junctions_of
from gpucad.vessels.measure.profiles import Profile, section_features
from gpucad.vessels.measure.routes import Routes
from gpucad.vessels.model import VesselModel
from gpucad.vessels.tree import Tree, widths


def _fields(record: Any) -> Stored:
    return {field.name: getattr(record, field.name) for field in fields(record)}


@dataclass(frozen=True)
class Evidence:
    routes: Routes
    blur_mm: np.ndarray
    """Along the vessel, at each section."""
    off_axis_mm: np.ndarray
    """From each section's middle to the healthy tube's."""
    sections: Features
    sacs: Sacs
    branch_width: np.ndarray
    branch_diameter: np.ndarray
    """NaN where a branch has no reliable section."""
    branches: Features

    @classmethod
    def of(cls, tree: Tree, model: VesselModel | None = None) -> "Evidence":
        """With a `model`, it may lack features that only other models read."""
        reads_balls = model is None or FIRST_BALL_FEATURE in model.detectors["aneurysm"].feature_names
        lines, width, diameter = tree.lines, widths(tree.lines, tree.sections), tree.diameters[:, 2]
        profile = Profile(lines, tree.sections.diameter, tree.sections.reliable, width)
        sections = section_features(profile, tree.sections, tree.image.voxel_mm)
        branches = branch_features(junctions_of(lines, width), diameter, lines.length)
        return cls(
            tree.routes,
            tree.blur_mm,
            tree.tubes.off_axis_mm(tree.routes),
            sections,
            find_sacs(tree, profile if reads_balls else None),
            width,
            diameter,
            branches,
        )

    @property
    def lines(self) -> Lines:
        return self.routes.lines

    @cached_property
    def spindles(self) -> Spindles:
        return find_spindles(self.routes, self.off_axis_mm)

    def to_stored(self) -> Stored:
        return _fields(self) | {
            "routes": _fields(self.routes) | {"lines": _fields(self.lines)},
            "sections": self.sections.to_stored(),
            "branches": self.branches.to_stored(),
            "sacs": _fields(self.sacs) | {"features": self.sacs.features.to_stored()},
        }

    @classmethod
    def from_stored(cls, stored: Stored) -> "Evidence":
        routes = Routes(**stored["routes"] | {"lines": Lines(**stored["routes"]["lines"])})
        sacs = Sacs(**stored["sacs"] | {"features": Features.from_stored(stored["sacs"]["features"])})
        tables: Stored = {name: Features.from_stored(stored[name]) for name in ("sections", "branches")}
        tables |= {"routes": routes, "sacs": sacs}
        return cls(**stored | tables)
