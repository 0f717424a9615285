"""Comparing what a vessel model finds with marks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucad.backends import Backend
from gpucad.geometry import norm
from gpucad.learn.metrics import Figures, ratio, with_intervals
from gpucad.vessels.findings.detect import classified_findings, opinions
from gpucad.vessels.model import VesselModel
from gpucad.vessels.training.cases import UNSURE, Case, extent_of

MATCH_MM, LOWEST_CUT = 3.0, 0.1
EVALUATED = ("stenosis", "aneurysm")
MUALLA_WEIGHTS = ((1, 1), (2, 1), (10, 1))


@dataclass(frozen=True)
class Outcome:
    id: str
    patient: str
    stenotic: np.ndarray  # [sections that count]
    probability: np.ndarray
    branch: np.ndarray
    found_at: dict[str, np.ndarray]
    """By kind, the probability of the best finding at each mark, or 0."""
    false_at: dict[str, np.ndarray]
    false_severe: int
    """Unmarked stenoses of 50% or more."""


def compare(case: Case, model: VesselModel, backend: Backend) -> Outcome:
    """A finding matches within 3 mm of a stenosis's mark, and within half an aneurysm's size, or 3
    mm if that is more.
    """
    said, target = opinions(case.evidence, model, backend), case.section_targets()
    findings = classified_findings(case.evidence, said)
    findings += [
        finding for finding in classified_findings(case.evidence, said, LOWEST_CUT) if finding.probability < 0.5
    ]
    found_at, false_at, severe = {}, {}, 0
    for kind in EVALUATED:
        marks, mine = [mark for mark in case.marks if mark.label == kind], [f for f in findings if f.kind == kind]
        apart = norm(
            np.reshape([m.point_mm for m in marks], (-1, 1, 3)) - np.reshape([f.point_mm for f in mine], (-1, 3))
        )
        within = np.maximum(np.array([extent_of(mark) / 2 for mark in marks]), MATCH_MM)[:, None]
        probability = np.array([finding.probability for finding in mine])
        matches = apart <= (MATCH_MM if kind == "stenosis" else within)
        found_at[kind] = (matches * probability).max(axis=1, initial=0)[
            np.array([mark.certain for mark in marks], bool)
        ]
        false = ~np.any(apart <= within, axis=0)
        false_at[kind] = probability[false]
        severe += sum(
            bool(wrong) and f.probability >= 0.5 and f.figures.get("percent_stenosis", 0) >= 50
            for f, wrong in zip(mine, false, strict=True)
        )
    sure = target != UNSURE
    return Outcome(
        case.id,
        case.patient,
        target[sure] == 1,
        said.sections[sure],
        case.evidence.profile.lines.branch[sure],
        found_at,
        false_at,
        severe,
    )


def _counts(outcome: Outcome) -> dict[str, float]:
    said, truth = outcome.probability >= 0.5, outcome.stenotic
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
        found, false = outcome.found_at[kind], outcome.false_at[kind]
        counts |= {
            f"{kind}_marks": len(found),
            f"{kind}_found": np.sum(found >= 0.5),
            f"{kind}_false": np.sum(false >= 0.5),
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
