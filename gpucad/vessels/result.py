"""The result of analysing one vessel tree."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gpucad.flag import Flag
from gpucad.geometry import norm
from gpucad.results import Seconds, Tabulated, millimetres
from gpucad.scan import Scan
from gpucad.vessels.findings.detect import KINDS, Finding
from gpucad.vessels.findings.features import Evidence
from gpucad.vessels.measure.junctions import junctions_of
from gpucad.vessels.tree import Tree

FORMAT_VERSION = 1
COLUMNS = ("length_mm", "branches", *KINDS, "max_percent_stenosis")
FINDING_COLUMNS = (
    "kind",
    "probability",
    "branch",
    "percent_stenosis",
    "min_diameter_mm",
    "reference_diameter_mm",
    "length_mm",
    "percent_wasid",
    "percent_nascet",
    "size_mm",
    "mean_diameter_mm",
)
DIAMETERS = ("max", "min", "mean")


@dataclass(frozen=True)
class Detail:
    """What writers need beyond the figures. `scan` is the input, or a surface's raster."""

    scan: Scan
    tree: Tree
    evidence: Evidence
    probability: np.ndarray


def _figure(value: float) -> float | None:
    return round(float(value), 4) if np.isfinite(value) else None


@dataclass(frozen=True)
class VesselResult:
    """A measured vessel tree.

    Attributes:
        findings: Each with `kind`, `point_mm`, `probability`, `branch`, `section`, and its measures in `figures`.
        flags: Each with `code`, `message` and `review`.
        backend: "cpu" or "cuda": where it was computed.
        seconds: `read`, `compute` and `write`.
        provenance: The release, the model, the series, and how the input was taken.
        detail: What writers need. It may change between releases.
    """

    findings: list[Finding]
    flags: list[Flag]
    backend: str
    seconds: Seconds
    provenance: dict[str, Any]
    detail: Detail = field(repr=False, compare=False)

    @property
    def scan(self) -> Scan:
        """The volume that was measured: the input, or the voxels that a surface was turned into."""
        return self.detail.scan

    @property
    def inputs(self) -> tuple[str, ...]:
        """The files that it was made from."""
        return (self.scan.info.source,)

    @property
    def length_mm(self) -> float:
        return float(self.detail.tree.lines.length.sum())

    @property
    def needs_review(self) -> bool:
        return any(flag.review for flag in self.flags)

    @cached_property
    def branches(self) -> list[dict[str, Any]]:
        """Widest first. Each runs from `nodes[0]`, on its root's side. Tortuosity is length over chord."""
        lines, diameters = self.detail.tree.lines, self.detail.tree.diameters
        ends = lines.points[lines.ends]
        chords = norm(ends[:, 1] - ends[:, 0])
        return [
            {
                "id": i,
                "nodes": lines.nodes[i].tolist(),
                "ends_mm": millimetres(ends[i]),
                "length_mm": _figure(lines.length[i]),
                **{f"{name}_diameter_mm": _figure(value) for name, value in zip(DIAMETERS, diameters[i], strict=True)},
                "tortuosity": _figure(lines.length[i] / chords[i]) if chords[i] > 1e-6 else None,
            }
            for i in range(len(chords))
        ]

    @cached_property
    def bifurcations(self) -> list[dict[str, Any]]:
        """`branches` has the parent first."""
        tree = self.detail.tree
        return [
            {
                "point_mm": millimetres(junction.point),
                "branches": [junction.parent, *junction.children],
                "on_loop": junction.on_loop,
                **{
                    name: junction.exponent(column).to_json()
                    for name, column in zip(DIAMETERS, tree.diameters.T, strict=True)
                },
            }
            for junction in junctions_of(tree.lines, self.detail.evidence.profile.width)
        ]

    def sections(self) -> dict[str, np.ndarray]:
        """The columns of sections.csv. Features and probability are NaN where a section is not reliable."""
        lines, sections, features = self.detail.tree.lines, self.detail.tree.sections, self.detail.evidence.sections
        judged = np.where(
            sections.reliable[:, None], np.column_stack([features.values, self.detail.probability]), np.nan
        )
        return {
            "branch": lines.branch,
            "s_mm": lines.s,
            **dict(zip(("x_mm", "y_mm", "z_mm"), lines.points.T, strict=True)),
            "area_mm2": sections.area,
            "circumference_mm": sections.circumference,
            "max_diameter_mm": sections.max_diameter,
            "min_diameter_mm": sections.min_diameter,
            "reliable": sections.reliable.astype(int),
            **dict(zip((*features.names, "probability"), judged.T, strict=True)),
        }

    def mask(self) -> np.ndarray:
        """The lumen as a uint8 volume on the input's own grid."""
        scan = self.detail.scan
        canonical = np.zeros(self.detail.tree.image.values.shape, np.uint8)
        canonical.ravel()[self.detail.tree.lumen] = 1
        return scan.orientation.undo(canonical)

    def tabulated(self) -> Tabulated:
        grades = [finding.figures["percent_stenosis"] for finding in self.findings if finding.kind == "stenosis"]
        figures = {
            "length_mm": self.length_mm,
            "branches": len(self.branches),
            **{kind: sum(finding.kind == kind for finding in self.findings) for kind in KINDS},
            "max_percent_stenosis": max(grades, default=None),
        }
        table, rows = self.detail.evidence.sections, [finding.section for finding in self.findings]
        return Tabulated(figures, [finding.to_json() for finding in self.findings], table.names, table.values[rows])

    def to_json(self) -> dict[str, Any]:
        """The content of result.json."""
        tree = self.detail.tree
        return {
            "format_version": FORMAT_VERSION,
            "length_mm": self.length_mm,
            "findings": [finding.to_json() for finding in self.findings],
            "roots": tree.roots.tolist(),
            "branches": self.branches,
            "bifurcations": self.bifurcations,
            "flags": [flag.to_json() for flag in self.flags],
            "backend": self.backend,
            "seconds": self.seconds.to_json(),
            "provenance": self.provenance,
        }
