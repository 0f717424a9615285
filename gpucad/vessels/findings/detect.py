"""From the classifiers' opinions to findings: aneurysms first, since no healthy reference may lie in one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpucad.backends import Backend
from gpucad.geometry import norm
from gpucad.learn.features import Features
from gpucad.vessels.findings.features import Evidence
from gpucad.vessels.findings.finding import FUSIFORM, SACCULAR, Finding
from gpucad.vessels.findings.throats import find_throats, least_diameter
from gpucad.vessels.model import VesselModel, shipped_model

SAME_SAC_RADII, SAME_SAC_MM = 1.3, 1.0
"""Two balls are in one sac if they are within so many of their summed radii, and this much more."""
NECK_RADII, NECK_MM = 1.05, 0.5
"""Sections so near to a sac's middle are of the sac or its neck."""
MAY_BE_FUSIFORM = 0.2
"""What passes for a sac, but has this probability of being a spindle, is measured as one."""
MILD_PERCENT, MILD_CUT = 37.0, 0.4
"""Missing a milder stenosis costs little more than a false alarm does."""
MIN_LONG_MM, MIN_LONG_WIDTHS, MIN_LONG_RELIABLE = 8.0, 2.0, 0.6
OUT_OF_STEP = 1.3
"""A narrowed branch is this much thinner than one that it feeds, and a widened one wider than its parent."""
LONG_KINDS = {"long_narrowing": 1.6, "long_widening": 0.6}
"""With the size that such a branch would usually have if it were healthy, against its own."""


@dataclass(frozen=True)
class Judgement:
    findings: list[Finding]
    near_misses: list[Finding]
    """Aneurysms and stenoses under the model's cuts, down to the share of those that was asked for."""
    sections: np.ndarray
    """The probability that each reliable section is stenotic, and 0 for the others."""


def judged_branches(evidence: Evidence) -> np.ndarray:
    """Those beside a measured junction that are long enough, and clear enough of others, for their mean to be true."""
    lines, beside_junction = evidence.lines, (evidence.branches["has_parent"] + evidence.branches["has_children"]) > 0
    is_clear = np.bincount(lines.branch, evidence.routes.reliable) > MIN_LONG_RELIABLE * np.diff(lines.starts)
    return (
        beside_junction & is_clear & (lines.length > np.maximum(MIN_LONG_MM, MIN_LONG_WIDTHS * evidence.branch_width))
    )


def _likeliest_first(probability: np.ndarray, least: float) -> list[int]:
    return list(np.argsort(-probability, kind="stable")[: np.sum(probability >= least)].tolist())


class _Judge:
    def __init__(self, evidence: Evidence, model: VesselModel, backend: Backend, share_of_cuts: float) -> None:
        self.evidence, self.model, self.backend, self.share = evidence, model, backend, share_of_cuts
        self.findings: list[Finding] = []
        self.near_misses: list[Finding] = []
        self.in_aneurysm = np.zeros(len(evidence.blur_mm), bool)

    def opinion(self, name: str, features: Features, rows: np.ndarray | None = None) -> tuple[np.ndarray, float]:
        """A detector's probabilities and its cut. A model of release 0.2 or earlier has none for fusiform aneurysms."""
        model = self.model if name in self.model.detectors else shipped_model()
        rows = np.ones(len(features.values), bool) if rows is None else rows
        return model.detectors[name].probability(features, rows, self.backend), model.cut(name)

    def is_found(self, finding: Finding, probability: float, cut: float) -> bool:
        (self.findings if probability >= cut else self.near_misses).append(finding)
        return probability >= cut

    def _fusiform(self, i: int, probability: float, cut: float) -> None:
        spindles, row = self.evidence.spindles, int(self.evidence.spindles.rows[i])
        figures = {name: column[i] for name, column in spindles.figures.items()}
        finding = Finding.at(self.evidence.lines, row, "aneurysm", probability, figures, shape=FUSIFORM)
        if not self.in_aneurysm[row] and self.is_found(finding, probability, cut):
            rows = self.evidence.routes.stretch(row, spindles.reach_mm[:, i])
            self.in_aneurysm[rows] |= self.evidence.routes.calibre[rows] > figures["reference_diameter_mm"]

    def fusiform_aneurysms(self) -> np.ndarray:
        """Gives each spindle's probability."""
        probability, cut = self.opinion("fusiform", self.evidence.spindles.features)
        for i in _likeliest_first(probability, self.share * cut):
            self._fusiform(i, probability[i], cut)
        return probability

    def sacs(self, by_spindle: np.ndarray) -> None:
        """Each with the size of its ball, until `outlined` measures it."""
        sacs, lines = self.evidence.sacs, self.evidence.lines
        probability, cut = self.opinion("aneurysm", sacs.features)
        in_section = norm(sacs.points - lines.points[sacs.nearest]) < self.evidence.routes.widest[sacs.nearest] / 2
        is_free = np.ones(len(probability), bool)
        for first in _likeliest_first(probability, self.share * cut):
            is_free &= ~(in_section & self.in_aneurysm[sacs.nearest])
            if not is_free[first]:
                continue
            apart = norm(sacs.points - sacs.points[first])
            same = is_free & (apart < SAME_SAC_RADII * (sacs.radius + sacs.radius[first]) + SAME_SAC_MM)
            middle = np.flatnonzero(same)[(sacs.radius * probability)[same].argmax()]
            point, radius, row = sacs.points[middle], sacs.radius[middle], sacs.nearest[middle]
            is_free &= ~same & (norm(sacs.points - point) > 2 * radius)
            sac = Finding.at(lines, row, "aneurysm", probability[first], {"size_mm": 2 * radius}, point, shape=SACCULAR)
            is_spindle = (by_spindle > MAY_BE_FUSIFORM) & (
                norm(lines.points[self.evidence.spindles.rows] - point) < radius
            )
            if is_spindle.any():
                self._fusiform(int(is_spindle.argmax()), probability[first], cut)
            elif self.is_found(sac, probability[first], cut):
                self.in_aneurysm |= norm(lines.points - point) < NECK_RADII * radius + NECK_MM

    def stenoses(self, by_section: np.ndarray, section_cut: float) -> None:
        """A model with no detector of whole lesions judges each by its likeliest section, as Mualla et al. do."""
        lines, throats = (
            self.evidence.lines,
            find_throats(self.evidence.routes, self.evidence.blur_mm, self.in_aneurysm),
        )
        probability, cuts = by_section[throats.core].max(axis=1), np.full(len(throats.rows), section_cut)
        if "throat" in self.model.detectors:
            probability, cut = self.opinion("throat", throats.features)
            cuts = np.where(throats.figures["percent_stenosis"] < MILD_PERCENT, max(cut, MILD_CUT), cut)
        is_taken = np.zeros(len(by_section), bool)
        for i in np.argsort(throats.figures["min_diameter_mm"], kind="stable"):
            if probability[i] >= self.share * cuts[i] and not is_taken[throats.rows[i]]:
                figures = {name: column[i] for name, column in throats.figures.items()}
                found = Finding.at(lines, throats.rows[i], "stenosis", probability[i], figures)
                found = replace(found, is_measured=bool(throats.is_measured[i]))
                is_taken[throats.core[i]] |= self.is_found(found, probability[i], cuts[i])

    def _long_changes(self) -> Iterator[tuple[float, int, str]]:
        evidence, judged = self.evidence, judged_branches(self.evidence)
        steps = {
            "long_narrowing": -evidence.branches["to_widest_child"],
            "long_widening": evidence.branches["to_parent"],
        }
        for kind, healthy in LONG_KINDS.items():
            probability, cut = self.opinion(kind, evidence.branches, judged & (steps[kind] > np.log(OUT_OF_STEP)))
            is_wide = healthy * np.nan_to_num(evidence.branch_diameter) >= least_diameter(evidence.routes.voxel_mm)
            yield from ((probability[branch], branch, kind) for branch in _likeliest_first(probability * is_wide, cut))

    def long_changes(self) -> None:
        """A branch that is too wide makes its neighbours look too narrow, so a junction yields one culprit only."""
        lines = self.evidence.lines
        explained = {int(node) for finding in self.findings for node in lines.nodes[finding.branch]}
        for probability, branch, kind in sorted(self._long_changes(), reverse=True):
            if explained.isdisjoint(nodes := lines.nodes[branch].tolist()):
                explained.update(nodes)
                figures = {"mean_diameter_mm": self.evidence.branch_diameter[branch], "length_mm": lines.length[branch]}
                self.findings.append(Finding.at(lines, lines.ends[branch].sum() // 2, kind, probability, figures))


def judge(evidence: Evidence, model: VesselModel, backend: Backend, share_of_cuts: float = 1.0) -> Judgement:
    one = _Judge(evidence, model, backend, share_of_cuts)
    by_section, section_cut = one.opinion("stenosis", evidence.sections, evidence.routes.reliable)
    one.sacs(one.fusiform_aneurysms())
    one.stenoses(by_section, section_cut)
    one.long_changes()
    return Judgement(one.findings, one.near_misses, by_section)
