"""The result of analysing one vessel tree."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gpucad.flag import Flag
from gpucad.geometry import norm
from gpucad.results import Seconds, Tabulated, millimetres
from gpucad.scan import Scan, transform
from gpucad.vessels.centreline.tips import EndKind
from gpucad.vessels.findings.features import Evidence
from gpucad.vessels.findings.finding import KINDS, Finding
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
    "min_width_mm",
    "shape",
    "neck_mm",
    "height_mm",
    "aspect_ratio",
    "volume_mm3",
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
        ends, kinds = lines.points[lines.ends], self.detail.tree.ends.kind[lines.nodes].tolist()
        chords = norm(ends[:, 1] - ends[:, 0])
        return [
            {
                "id": i,
                "nodes": lines.nodes[i].tolist(),
                "ends_mm": millimetres(ends[i]),
                "end_kinds": [EndKind(kind).name for kind in kinds[i]],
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
            for junction in junctions_of(tree.lines, self.detail.evidence.branch_width)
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
        scan, tree = self.detail.scan, self.detail.tree
        places = transform(np.linalg.inv(scan.affine), tree.image.position(tree.lumen))
        mask = np.zeros(scan.voxels.shape, np.uint8)
        mask[tuple(np.rint(places).astype(int).clip(0, np.array(mask.shape) - 1).T)] = 1
        return mask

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
