"""From the classifiers' opinions to findings."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.geometry import norm
from gpucad.results import millimetres
from gpucad.vessels.findings.features import Survey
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
        return {name: value for name, value in vars(self).items() if name != "figures"} | self.figures


@dataclass(frozen=True)
class Opinions:
    sections: np.ndarray
    sacs: np.ndarray
    long_narrowing: np.ndarray
    long_widening: np.ndarray


def _least_diameter(survey: Survey) -> float:
    return max(MIN_DIAMETER_MM, MIN_DIAMETER_VOXELS * survey.voxel_mm)


def judged_branches(survey: Survey) -> np.ndarray:
    beside_junction = (survey.branches["has_parent"] + survey.branches["has_children"]) > 0
    return beside_junction & (survey.profile.lines.length > np.maximum(MIN_LONG_MM, 1.5 * survey.profile.width))


def opinions(survey: Survey, model: VesselModel, backend: Backend) -> Opinions:
    detectors, branches = model.detectors, judged_branches(survey)
    return Opinions(
        detectors["stenosis"].probability(survey.sections, survey.profile.reliable, backend),
        detectors["aneurysm"].probability(survey.sacs.features, np.ones(len(survey.sacs.radius), bool), backend),
        *(
            detectors[kind].probability(survey.branches, branches, backend)
            for kind in ("long_narrowing", "long_widening")
        ),
    )


def _at(
    survey: Survey, kind: str, row: int, probability: float, figures: dict[str, float], point: np.ndarray | None = None
) -> Finding:
    lines = survey.profile.lines
    place = millimetres(lines.points[row] if point is None else point)
    return Finding(
        kind,
        place,
        round(float(probability), 4),
        int(lines.branch[row]),
        {k: round(float(v), 3) for k, v in figures.items()},
        int(row),
    )


def _aneurysms(survey: Survey, probability: np.ndarray, cut: float) -> Iterator[Finding]:
    sacs, open_ = survey.sacs, probability >= cut
    for first in np.argsort(-probability, kind="stable")[: open_.sum()]:
        if open_[first]:
            same = open_ & (norm(sacs.points - sacs.points[first]) < 1.5 * (sacs.radius + sacs.radius[first]) + 1)
            middle = np.flatnonzero(same)[(sacs.radius * probability)[same].argmax()]
            open_ &= ~same & (norm(sacs.points - sacs.points[middle]) > sacs.size_mm[middle])
            yield _at(
                survey,
                "aneurysm",
                sacs.nearest[middle],
                probability[first],
                {"size_mm": sacs.size_mm[middle]},
                sacs.points[middle],
            )


def _stenoses(survey: Survey, probability: np.ndarray, cut: float, aneurysms: list[Finding]) -> Iterator[Finding]:
    profile, open_ = survey.profile, probability >= cut
    for sac in aneurysms:  # A sac's neck is narrower than the sac, and is no stenosis.
        open_ &= norm(profile.lines.points - sac.point_mm) > 0.5 * sac.figures["size_mm"] + 1.5
    candidates = np.flatnonzero(open_)
    for first in candidates[np.argsort(profile.diameter[candidates], kind="stable")].tolist():
        if not open_[first]:
            continue
        near = profile.lines.ends[profile.lines.branch[first]].clip(first - NEAR, first + NEAR)
        throat = int(near[0] + profile.even[near[0] : near[1] + 1].argmin())
        open_[first] = False
        found = grade(profile, throat, float(survey.blur_mm[throat]), _least_diameter(survey))
        open_[found.rows] = False
        percent = found.percent(found.reference_diameter_mm)
        if percent >= MIN_PERCENT and found.reference_diameter_mm >= _least_diameter(survey):
            figures = {
                "percent_stenosis": percent,
                "min_diameter_mm": found.min_diameter_mm,
                "reference_diameter_mm": found.reference_diameter_mm,
                "length_mm": found.length_mm,
                "percent_wasid": found.percent(found.proximal_mm),
                "percent_nascet": found.percent(found.distal_mm),
            }
            yield _at(survey, "stenosis", throat, max(probability[first], probability[found.rows].max()), figures)


def _long_changes(survey: Survey, said: Opinions, cut: float, others: list[Finding]) -> Iterator[Finding]:
    """A branch that is too wide makes its neighbours look too narrow, so each junction yields its
    likeliest culprit only.
    """
    lines, both = survey.profile.lines, np.array([said.long_narrowing, said.long_widening])
    explained = {int(node) for finding in others for node in lines.nodes[finding.branch]}
    for branch in np.argsort(-both.max(axis=0), kind="stable").tolist():
        side, nodes = int(both[:, branch].argmax()), set(lines.nodes[branch].tolist())
        if both[side, branch] < cut:
            return
        healthy = survey.branch_diameter[branch] * (0.6 if side else 1.6)
        if not nodes & explained and healthy >= _least_diameter(survey):
            explained |= nodes
            figures = {"mean_diameter_mm": survey.branch_diameter[branch], "length_mm": lines.length[branch]}
            yield _at(survey, KINDS[3 + side], lines.ends[branch].sum() // 2, both[side, branch], figures)


def classified_findings(survey: Survey, said: Opinions, cut: float = 0.5) -> list[Finding]:
    aneurysms = list(_aneurysms(survey, said.sacs, cut))
    focal = [*_stenoses(survey, said.sections, cut, [sac for sac in aneurysms if sac.probability >= 0.9]), *aneurysms]
    return [*focal, *_long_changes(survey, said, cut, focal)]


def occlusions(tree: Tree, survey: Survey) -> Iterator[Finding]:
    """A vessel that stops and resumes in line. Its probability is a score of that alignment, and is not calibrated."""
    lines = tree.lines
    tips = lines.ends[lines.degree == 1]
    for gap in tree.gaps if len(tips) else ():
        apart = norm(lines.points[tips] - np.array([end.point for end in gap.ends])[:, None])
        a, b = tips[apart.argmin(axis=1)]
        width = survey.profile.width[lines.branch[[a, b]]]
        is_present = (
            np.all(apart.min(axis=1) < 2 * width + 2) and lines.length[lines.branch[[a, b]]].min() > 1.5 * width.min()
        )
        is_cut = tree.image.room(lines.points[[a, b]]).min() < tree.image.voxel_mm
        if gap.fit >= 0.75 and is_present and not is_cut and width.min() >= 1.2 * _least_diameter(survey):
            figures = {"length_mm": norm(lines.points[a] - lines.points[b]), "reference_diameter_mm": width.mean()}
            yield _at(
                survey,
                "occlusion",
                a if width[0] >= width[1] else b,
                gap.fit,
                figures,
                lines.points[[a, b]].mean(axis=0),
            )
