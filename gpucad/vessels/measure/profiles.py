"""The diameter along the tree, through its junctions, and the features of each section."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpucad.geometry import norm
from gpucad.learn.features import Features
from gpucad.vessels.centreline.polylines import Lines
from gpucad.vessels.measure.sections import Sections

MUALLA_SCALE_MM, CONTOUR_SCALE = 1.0, 0.1
MUALLA_FEATURES = (
    "max_diameter_curvature",
    "min_diameter_curvature",
    "area_curvature",
    "circumference_curvature",
    "section_curvature",
)
SIDE = 24
"""Samples on each side of a section: together at least 19 mm, or six diameters."""


@dataclass(frozen=True, eq=False)
class Profile:
    lines: Lines
    diameter: np.ndarray
    reliable: np.ndarray
    width: np.ndarray  # [branches]

    @cached_property
    def step_mm(self) -> float:
        return float(self.lines.length.sum() / max(len(self.diameter) - len(self.width), 1))

    @cached_property
    def onward(self) -> np.ndarray:
        """[2, n]: each point's neighbour upstream and downstream.

        At a junction the way goes on in the widest branch.
        """
        lines = self.lines
        pointers = np.array([lines.shifted(-1), lines.shifted(1)])
        order = np.argsort(self.width, kind="stable")
        for side in (0, 1):
            widest = np.full(lines.nodes.max() + 1, -1)
            widest[lines.nodes[order, 1 - side]] = lines.ends[order, 1 - side]
            beyond = widest[lines.nodes[:, side]]
            pointers[side, lines.ends[:, side]] = np.where(beyond >= 0, beyond, lines.ends[:, side])
        return pointers

    def filled(self, values: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        """`values` with unreliable sections bridged from their own branch's reliable ones, if it has any."""
        lines, known = self.lines, np.flatnonzero(self.reliable)
        if not len(known):
            return otherwise
        first, last = np.searchsorted(known, lines.starts[:-1]), np.searchsorted(known, lines.starts[1:]) - 1
        held = np.arange(len(values)).clip(*known[np.array([first, last]).clip(0, len(known) - 1)][:, lines.branch])
        return np.where((last >= first)[lines.branch], np.interp(held, known, values[known]), otherwise)

    @cached_property
    def even(self) -> np.ndarray:
        return self.filled(self.diameter, 2 * self.lines.radius)

    def walk(self, start: np.ndarray, stride: np.ndarray, count: int) -> np.ndarray:
        """[2, count, ...]: the points met going upstream and downstream, `stride` points at a time."""
        out = np.empty((2, count, *np.shape(start)), np.intp)
        for side, jump in enumerate(self.onward):
            pointer = np.arange(len(jump))
            for bit in range(int(np.max(stride)).bit_length()):
                pointer, jump = np.where(stride >> bit & 1, jump[pointer], pointer), jump[jump]
            place = start
            for k in range(count):
                place = out[side, k] = pointer[place]
        return out


def _curvature(values: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Mualla's second difference over the local mean (its equation 9), before dividing by the scale squared."""
    return 3 * (before - 2 * values + after) / (before + values + after)


def _section_curvature(sections: Sections) -> np.ndarray:
    """How far from a circle each contour is (Mualla's equation 10).

    The rays stand for evenly spaced points of it.
    """
    rays = sections.outline.shape[1]
    shift = 2 * np.cos(2 * np.pi * CONTOUR_SCALE * np.arange(rays // 2 + 1)) - 2
    second = norm(sections.outline) @ np.fft.irfft(np.fft.rfft(np.eye(rays)) * shift, rays)
    return np.abs(second).mean(axis=1) / (CONTOUR_SCALE * sections.circumference)


def section_features(profile: Profile, sections: Sections, voxel_mm: float) -> Features:
    """A row for every section, though only those of reliable ones mean anything."""
    lines, own, d = profile.lines, np.arange(len(profile.diameter)), profile.even

    def either_side(values: np.ndarray, scale_mm: float) -> np.ndarray:
        steps = int(scale_mm / profile.step_mm)
        near, far = (profile.walk(own, np.array(k), 1)[:, 0] for k in (steps, steps + 1))
        return values[near] + (scale_mm / profile.step_mm - steps) * (values[far] - values[near])

    columns = {}
    for name, raw in zip(
        MUALLA_FEATURES,
        (sections.max_diameter, sections.min_diameter, sections.area, sections.circumference),
        strict=False,
    ):
        values = profile.filled(raw, raw)
        columns[name] = _curvature(values, *either_side(values, MUALLA_SCALE_MM)) / MUALLA_SCALE_MM**2
    columns[MUALLA_FEATURES[-1]] = _section_curvature(sections)
    columns |= {f"diameter_curvature_{scale}mm": _curvature(d, *either_side(d, scale)) for scale in (2, 4, 8)}

    stride = np.rint(np.maximum(0.8, profile.width / 4) / profile.step_mm).astype(int).clip(1)[lines.branch]
    met = profile.walk(own, stride, SIDE)
    sides = d.astype(np.float32)[met]
    ordered = np.sort(sides, axis=1)
    levels = {
        "near": sides[:, : SIDE // 4].max(axis=1),
        "mid": sides[:, : SIDE // 2].max(axis=1),
        "high": ordered[:, -3],
        "usual": ordered[:, SIDE // 2],
    }
    for name, level in levels.items():
        columns[f"depth_{name}_less"], columns[f"depth_{name}_more"] = (
            1 - d / level.min(axis=0),
            1 - d / level.max(axis=0),
        )
    reference = levels["high"].min(axis=0)
    columns |= {
        "diameter_against_taper": d / np.sqrt(ordered[:, 3 * SIDE // 4].prod(axis=0)),
        "roughness": np.log(
            np.sort(np.abs(np.diff(sides, 2, axis=1)), axis=1)[:, SIDE // 2].mean(axis=0) / reference + 0.003
        ),
        "reliable_nearby": profile.reliable[met[:, : SIDE // 3]].mean(axis=1).min(axis=0),
        "same_branch_nearby": (lines.branch[met[:, : SIDE // 2]] == lines.branch).mean(axis=1).min(axis=0),
        "to_tip": (lines.to_tip / reference).clip(max=5),
        "flatness": 1 - sections.min_diameter / sections.max_diameter,
        "log_reference_mm": np.log(reference.clip(max=3)),
        "log_reference_voxels": np.log((reference / voxel_mm).clip(max=7)),
    }
    return Features.of(columns)
