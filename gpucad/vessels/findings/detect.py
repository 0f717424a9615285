"""From the classifiers' opinions to findings."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.geometry import norm
from gpucad.results import millimetres
from gpucad.vessels.findings.features import Evidence
from gpucad.vessels.findings.grading import grade
from gpucad.vessels.model import VesselModel
from gpucad.vessels.tree import Tree

KINDS = ("stenosis", "occlusion", "aneurysm", "long_narrowing", "long_widening")
MIN_PERCENT = 24.0
MIN_DIAMETER_MM, MIN_DIAMETER_VOXELS = 1.4, 2.8
"""A thinner vessel is measured, but gives no finding."""
NEAR = 4
"""The throat is looked for this many sections from the narrowest that the SVM picks."""
MIN_LONG_MM = 6.0


@dataclass(frozen=True)
class Finding:
    kind: str
    point_mm: list[float]
    probability: float
    branch: int
    figures: dict[str, float] = field(default_factory=dict)
    """What this kind adds, under the names of result.json."""
    section: int = 0
    """Its row of sections.csv."""

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "point_mm": self.point_mm,
            "probability": self.probability,
            "branch": self.branch,
            "section": self.section,
            **self.figures,
        }


@dataclass(frozen=True)
class Opinions:
    sections: np.ndarray
    sacs: np.ndarray
    long_narrowing: np.ndarray
    long_widening: np.ndarray


def _least_diameter(evidence: Evidence) -> float:
    return max(MIN_DIAMETER_MM, MIN_DIAMETER_VOXELS * evidence.voxel_mm)


def judged_branches(evidence: Evidence) -> np.ndarray:
    beside_junction = (evidence.branches["has_parent"] + evidence.branches["has_children"]) > 0
    return beside_junction & (evidence.profile.lines.length > np.maximum(MIN_LONG_MM, 1.5 * evidence.profile.width))


def opinions(evidence: Evidence, model: VesselModel, backend: Backend) -> Opinions:
    detectors, branches = model.detectors, judged_branches(evidence)
    return Opinions(
        detectors["stenosis"].probability(evidence.sections, evidence.profile.reliable, backend),
        detectors["aneurysm"].probability(evidence.sacs.features, np.ones(len(evidence.sacs.radius), bool), backend),
        *(
            detectors[kind].probability(evidence.branches, branches, backend)
            for kind in ("long_narrowing", "long_widening")
        ),
    )


def _at(
    evidence: Evidence,
    kind: str,
    row: int,
    probability: float,
    figures: dict[str, float],
    point: np.ndarray | None = None,
) -> Finding:
    lines = evidence.profile.lines
    place = millimetres(lines.points[row] if point is None else point)
    return Finding(
        kind,
        place,
        round(float(probability), 4),
        int(lines.branch[row]),
        {k: round(float(v), 3) for k, v in figures.items()},
        int(row),
    )


def _aneurysms(evidence: Evidence, probability: np.ndarray, cut: float) -> Iterator[Finding]:
    sacs, open_ = evidence.sacs, probability >= cut
    for first in np.argsort(-probability, kind="stable")[: open_.sum()]:
        if open_[first]:
            same = open_ & (norm(sacs.points - sacs.points[first]) < 1.5 * (sacs.radius + sacs.radius[first]) + 1)
            middle = np.flatnonzero(same)[(sacs.radius * probability)[same].argmax()]
            open_ &= ~same & (norm(sacs.points - sacs.points[middle]) > sacs.size_mm[middle])
            yield _at(
                evidence,
                "aneurysm",
                sacs.nearest[middle],
                probability[first],
                {"size_mm": sacs.size_mm[middle]},
                sacs.points[middle],
            )


def _stenoses(evidence: Evidence, probability: np.ndarray, cut: float, aneurysms: list[Finding]) -> Iterator[Finding]:
    profile, open_ = evidence.profile, probability >= cut
    for sac in aneurysms:  # A sac's neck is narrower than the sac, and is no stenosis.
        open_ &= norm(profile.lines.points - sac.point_mm) > 0.5 * sac.figures["size_mm"] + 1.5
    candidates = np.flatnonzero(open_)
    for first in candidates[np.argsort(profile.diameter[candidates], kind="stable")].tolist():
        if not open_[first]:
            continue
        near = profile.lines.ends[profile.lines.branch[first]].clip(first - NEAR, first + NEAR)
        throat = int(near[0] + profile.even[near[0] : near[1] + 1].argmin())
        open_[first] = False
        found = grade(profile, throat, float(evidence.blur_mm[throat]), _least_diameter(evidence))
        open_[found.rows] = False
        percent = found.percent(found.reference_diameter_mm)
        if percent >= MIN_PERCENT and found.reference_diameter_mm >= _least_diameter(evidence):
            figures = {
                "percent_stenosis": percent,
                "min_diameter_mm": found.min_diameter_mm,
                "reference_diameter_mm": found.reference_diameter_mm,
                "length_mm": found.length_mm,
                "percent_wasid": found.percent(found.proximal_mm),
                "percent_nascet": found.percent(found.distal_mm),
            }
            yield _at(evidence, "stenosis", throat, max(probability[first], probability[found.rows].max()), figures)


def _long_changes(evidence: Evidence, said: Opinions, cut: float, others: list[Finding]) -> Iterator[Finding]:
    """A branch that is too wide makes its neighbours look too narrow, so each junction yields its
    likeliest culprit only.
    """
    lines, both = evidence.profile.lines, np.array([said.long_narrowing, said.long_widening])
    explained = {int(node) for finding in others for node in lines.nodes[finding.branch]}
    for branch in np.argsort(-both.max(axis=0), kind="stable").tolist():
        side, nodes = int(both[:, branch].argmax()), set(lines.nodes[branch].tolist())
        if both[side, branch] < cut:
            return
        healthy = evidence.branch_diameter[branch] * (0.6 if side else 1.6)
        if not nodes & explained and healthy >= _least_diameter(evidence):
            explained |= nodes
            figures = {"mean_diameter_mm": evidence.branch_diameter[branch], "length_mm": lines.length[branch]}
            yield _at(evidence, KINDS[3 + side], lines.ends[branch].sum() // 2, both[side, branch], figures)


def classified_findings(evidence: Evidence, said: Opinions, cut: float = 0.5) -> list[Finding]:
    aneurysms = list(_aneurysms(evidence, said.sacs, cut))
    focal = [*_stenoses(evidence, said.sections, cut, [sac for sac in aneurysms if sac.probability >= 0.9]), *aneurysms]
    return [*focal, *_long_changes(evidence, said, cut, focal)]


def occlusions(tree: Tree, evidence: Evidence) -> Iterator[Finding]:
    """A vessel that stops and resumes in line. Its probability is a score of that alignment, and is not calibrated."""
    lines = tree.lines
    tips = lines.ends[lines.degree == 1]
    for gap in tree.gaps if len(tips) else ():
        apart = norm(lines.points[tips] - np.array([end.point for end in gap.ends])[:, None])
        a, b = tips[apart.argmin(axis=1)]
        width = evidence.profile.width[lines.branch[[a, b]]]
        is_present = (
            np.all(apart.min(axis=1) < 2 * width + 2) and lines.length[lines.branch[[a, b]]].min() > 1.5 * width.min()
        )
        is_cut = tree.image.room(lines.points[[a, b]]).min() < tree.image.voxel_mm
        if gap.fit >= 0.75 and is_present and not is_cut and width.min() >= 1.2 * _least_diameter(evidence):
            figures = {"length_mm": norm(lines.points[a] - lines.points[b]), "reference_diameter_mm": width.mean()}
            yield _at(
                evidence,
                "occlusion",
                a if width[0] >= width[1] else b,
                gap.fit,
                figures,
                lines.points[[a, b]].mean(axis=0),
            )
