"""Comparing what a vessel model finds with marks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.geometry import norm
from gpucad.io.marks import Mark
from gpucad.learn.metrics import Figures, ratio, with_intervals
from gpucad.vessels.findings.detect import judge
from gpucad.vessels.findings.finding import Finding
from gpucad.vessels.model import VesselModel
from gpucad.vessels.training.cases import MATCH_MM, UNSURE, Case, extent_of

LOWEST_SHARE_OF_CUTS = 0.2
"""How far down the FROC curve is drawn."""
EVALUATED = ("stenosis", "aneurysm")
MUALLA_WEIGHTS = ((1, 1), (2, 1), (10, 1))


@dataclass(frozen=True)
class Outcome:
    id: str
    patient: str
    stenotic: np.ndarray  # [sections that count]
    probability: np.ndarray
    is_said: np.ndarray
    branch: np.ndarray
    found_at: dict[str, np.ndarray]
    """By kind, the probability of the best finding or near miss at each mark, or 0."""
    false_at: dict[str, np.ndarray]
    found: dict[str, int]
    false: dict[str, int]
    """By kind, at the model's own cuts."""
    false_severe: int
    """Unmarked stenoses of 50% or more."""


def matched(marks: Sequence[Mark], findings: Sequence[Finding], kind: str) -> tuple[np.ndarray, np.ndarray]:
    """[certain marks, findings] of one kind: which finds which. And [findings]: which of that kind lie in no lesion.

    A finding matches within 3 mm of a stenosis's mark, and within half an aneurysm's size, or 3 mm if that is more.
    """
    marks, is_kind = [mark for mark in marks if mark.label == kind], np.array([f.kind == kind for f in findings], bool)
    apart = norm(
        np.reshape([m.point_mm for m in marks], (-1, 1, 3)) - np.reshape([f.point_mm for f in findings], (-1, 3))
    )
    within = np.maximum(np.array([extent_of(mark) / 2 for mark in marks]), MATCH_MM)[:, None]
    matches = is_kind & (apart <= (MATCH_MM if kind == "stenosis" else within))
    return matches[np.array([mark.certain for mark in marks], bool)], is_kind & ~np.any(apart <= within, axis=0)


def compare(case: Case, model: VesselModel, backend: Backend) -> Outcome:
    judged, target = judge(case.evidence, model, backend, LOWEST_SHARE_OF_CUTS), case.section_targets()
    every = [*judged.findings, *judged.near_misses]
    probability, is_reported = np.array([f.probability for f in every]), np.arange(len(every)) < len(judged.findings)
    matches = {kind: matched(case.marks, every, kind) for kind in EVALUATED}
    sure = target != UNSURE
    return Outcome(
        case.id,
        case.patient,
        target[sure] == 1,
        judged.sections[sure],
        judged.sections[sure] >= model.cut("stenosis"),
        case.evidence.lines.branch[sure],
        {kind: (hits * probability).max(axis=1, initial=0) for kind, (hits, _) in matches.items()},
        {kind: probability[false] for kind, (_, false) in matches.items()},
        {kind: int(np.any(hits & is_reported, axis=1).sum()) for kind, (hits, _) in matches.items()},
        {kind: int(np.sum(false & is_reported)) for kind, (_, false) in matches.items()},
        sum(f.is_grave for f, false in zip(judged.findings, matches["stenosis"][1], strict=False) if false),
    )


def _counts(outcome: Outcome) -> dict[str, float]:
    said, truth = outcome.is_said, outcome.stenotic
    _, branch = np.unique(outcome.branch, return_inverse=True)
    error, is_stenotic = np.bincount(branch, said != truth) / np.bincount(branch), np.bincount(branch, truth) > 0
    counts = {
        "stenotic_sections": truth.sum(),
        "healthy_sections": np.sum(~truth),
        "missed_sections": np.sum(truth & ~said),
        "false_sections": np.sum(said & ~truth),
        "stenotic_branches": is_stenotic.sum(),
        "healthy_branches": np.sum(~is_stenotic),
        "stenotic_error": error[is_stenotic].sum(),
        "healthy_error": error[~is_stenotic].sum(),
        "false_severe": outcome.false_severe,
    }
    for kind in EVALUATED:
        counts |= {
            f"{kind}_marks": len(outcome.found_at[kind]),
            f"{kind}_found": outcome.found[kind],
            f"{kind}_false": outcome.false[kind],
        }
    return {name: float(value) for name, value in counts.items()}


def summarise(outcomes: list[Outcome]) -> dict[str, Any]:
    """The figures with 95% intervals over patients.

    E(ws, wh) is Mualla's mean error a branch, weighted by its class.
    """
    rows = [_counts(outcome) for outcome in outcomes]
    table = np.array([list(row.values()) for row in rows])

    def measure(trees: np.ndarray) -> Figures:
        n = dict(zip(rows[0], table[trees].sum(axis=0), strict=True))
        figures = {
            "balanced_error_rate": (
                ratio(n["missed_sections"], n["stenotic_sections"]) + ratio(n["false_sections"], n["healthy_sections"])
            )
            / 2
        }
        for ws, wh in MUALLA_WEIGHTS:
            figures[f"E({ws},{wh})"] = ratio(
                ws * n["stenotic_error"] + wh * n["healthy_error"],
                ws * n["stenotic_branches"] + wh * n["healthy_branches"],
            )
        figures["E_with_classes_equal"] = (
            ratio(n["stenotic_error"], n["stenotic_branches"]) + ratio(n["healthy_error"], n["healthy_branches"])
        ) / 2
        for kind in EVALUATED:
            figures[f"{kind}_sensitivity"] = ratio(n[f"{kind}_found"], n[f"{kind}_marks"])
            figures[f"{kind}_false_alarms_per_tree"] = ratio(n[f"{kind}_false"], len(trees))
        return figures | {"severe_stenosis_false_alarms_per_tree": ratio(n["false_severe"], len(trees))}

    totals = dict(zip(rows[0], table.sum(axis=0), strict=True))
    counts = {name: int(value) for name, value in totals.items() if name.endswith(("_marks", "_found", "_branches"))}
    return {
        "counts": {"trees": len(outcomes), **counts},
        "figures": with_intervals(measure, np.array([outcome.patient for outcome in outcomes])),
    }
