"""Fitting the shipped vessel model, and one more for each fold that leaves its patients out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import gpucad
from gpucad.backends import HOST
from gpucad.geometry import norm
from gpucad.learn.calibration import fit_sigmoid
from gpucad.learn.classifiers import Classifier, Networks, Scaler
from gpucad.learn.detector import Detector
from gpucad.learn.features import Features
from gpucad.vessels.findings.balls import FIRST_BALL_FEATURE
from gpucad.vessels.findings.detect import judged_branches
from gpucad.vessels.findings.finding import FUSIFORM, SACCULAR
from gpucad.vessels.measure.junctions import branch_features, junctions_of
from gpucad.vessels.measure.profiles import MUALLA_FEATURES
from gpucad.vessels.model import VesselModel
from gpucad.vessels.training.cases import UNSURE, Case, extent_of
from gpucad.vessels.training.fit import Samples, cuts_of, sac_samples, section_samples, throat_samples, train_detector
from training.processes import in_processes
from training.vessel_cases import FOLDS, fold_of, form_of, load_cases

NETWORKS = {
    "aneurysm": {"hidden": (64, 32), "members": 7, "steps": 6000, "decay": 0.03, "blur": 0.33},
    "throat": {"hidden": (48, 24), "members": 5, "steps": 2400, "decay": 0.05, "blur": 0.3},
    "fusiform": {"hidden": (24, 12), "members": 5, "steps": 1200, "decay": 0.1, "blur": 0.3},
}
PILOT = {"hidden": (32, 16), "members": 1, "steps": 900, "decay": 0.03, "blur": 0.25}
EASY_BELOW, EASY_KEPT = -5.0, 0.15
"""Most bulges are plainly no sac. Of those that a small pilot scores so low, only this share is trained on."""
AORTA_REPEATS = 5
"""Healthy aortas are few among the cases, so each of their rows is shown this often."""
SAC_REPEATS, REAL_SAC_REPEATS = 1, 2
"""Further copies of each sac among the rows, and of each real one again, since under 2% of the rows are sacs."""
AS_THEY_CAME = ("real", "coarse", "rough")
"""The forms with no inserted disease. Sacs are calibrated on these, which have about one a tree."""
STENOSIS_WEIGHT = 0.3
"""Brings the inserted stenoses down to about one a tree."""
FOR_SECTIONS = ("real", "surface", "volume", "mask", "phantom", "healthy", "touching")
FOR_BRANCHES = ("real", "rough", "healthy", "phantom")
LONG_FACTORS = {"long_narrowing": (0.35, 0.6), "long_widening": (1.55, 2.4)}
LONG_WEIGHT = 0.15
"""Every branch is altered once for training. Few are in life, and the sigmoid is fitted to that."""
Table = tuple[Samples, np.ndarray, np.ndarray]
"""With how often each row is shown in training, and its weight in calibration."""


def _long_detector(cases: list[Case], kind: str) -> Detector:
    """A whole branch's diameter is scaled in the table of measurements, which is all that these features read."""
    rng, tables, targets = np.random.default_rng(0), [], []
    patients: list[str] = []
    for case in cases:
        evidence, judged = case.evidence, judged_branches(case.evidence)
        lines = evidence.lines
        junctions = junctions_of(lines, evidence.branch_width)
        tables.append(evidence.branches)
        targets.append(np.where(judged, 0, -1))
        # A narrow side branch with nothing beyond it is normal, so only a branch that feeds others can be too narrow.
        telling = judged & ((evidence.branches["has_children"] > 0) | (kind == "long_widening"))
        for branch in rng.permutation(np.flatnonzero(telling & (evidence.branch_width > 1.4)))[:12]:
            diameter = evidence.branch_diameter.copy()
            diameter[branch] *= rng.uniform(*LONG_FACTORS[kind])
            tables.append(
                branch_features([j for j in junctions if branch in (j.parent, *j.children)], diameter, lines.length)
            )
            targets.append(np.where(np.arange(len(diameter)) == branch, 1, -1))
        patients += [case.patient] * (len(tables) - len(patients))
    return train_detector(Samples.of(tables, targets, patients), HOST, positive_weight=LONG_WEIGHT)


def _repeats(case: Case, y: np.ndarray) -> np.ndarray:
    return np.where(~y & (form_of(case) == "trunk" or case.patient == "coronaries"), AORTA_REPEATS, 1)


def _sacs(case: Case) -> Table:
    """Fusiform aneurysms count neither way. The features of balls are left out: they hang on spurs and roots."""

    def samples(*doubted: str) -> Samples:
        return sac_samples(
            [replace(case, marks=[replace(m, certain=m.certain and m.origin not in doubted) for m in case.marks])]
        )

    every, real = samples(FUSIFORM), samples(FUSIFORM, SACCULAR)
    names = every.features.names[: every.features.names.index(FIRST_BALL_FEATURE)]
    values = np.vstack([every.features.select(names), real.features.select(names)[real.y]])
    y = np.append(every.y, real.y[real.y])
    shown = np.append(_repeats(case, every.y) + SAC_REPEATS * every.y, np.full(real.y.sum(), REAL_SAC_REPEATS))
    weight = (form_of(case) in AS_THEY_CAME) * (np.arange(len(y)) < len(every.y))
    return Samples(Features(names, values), y, np.full(len(y), case.patient)), shown, weight


def _throats(case: Case) -> Table:
    samples = throat_samples([case])
    return samples, np.ones(len(samples.y), int), np.where(samples.y, STENOSIS_WEIGHT, 1) * (form_of(case) != "crop")


def _spindles(case: Case) -> Table:
    """A sac that widens its vessel's sections is a negative, and that is how the two shapes are told apart."""
    spindles = case.evidence.spindles
    points, target = case.evidence.lines.points[spindles.rows], np.zeros(len(spindles.rows), int)
    for mark in (mark for mark in case.marks if mark.origin == FUSIFORM):
        inside = norm(points - mark.point_mm) < extent_of(mark) / 2
        target[inside] = UNSURE
        if mark.certain and inside.any():
            target[np.argmax(inside * spindles.figures["size_mm"])] = 1
    samples = Samples.of([spindles.features], [target], [case.patient])
    return samples, _repeats(case, samples.y), np.full(len(samples.y), form_of(case) != "crop")


TABLES = {"aneurysm": _sacs, "throat": _throats, "fusiform": _spindles}


def _networks(name: str, x: np.ndarray, y: np.ndarray) -> Classifier:
    scaler = Scaler.of(x)
    x = scaler.apply(x)
    if name == "aneurysm":
        is_easy = ~y & (Networks.fit(x, y, **PILOT).score(x, HOST) < EASY_BELOW)  # type: ignore[arg-type]
        kept = ~is_easy | (np.random.default_rng(0).random(len(y)) < EASY_KEPT)
        x, y = x[kept], y[kept]
    return replace(scaler, inner=Networks.fit(x, y, **NETWORKS[name]))  # type: ignore[arg-type]


def lesion_detectors(name: str, cases: Sequence[Case]) -> list[Detector]:
    """One for each fold, and last one of all patients. Each is calibrated on other folds' patients, as left out."""
    samples, shown, weight = zip(*map(TABLES[name], cases), strict=True)
    x, y = np.vstack([each.features.values for each in samples]), np.concatenate([each.y for each in samples])
    fold = np.repeat([fold_of(case.patient) for case in cases], [len(each.y) for each in samples])
    rows, weights = np.repeat(np.arange(len(y)), np.concatenate(shown)), np.concatenate(weight).astype(float)
    trained = [rows[fold[rows] != k] for k in range(FOLDS + 1)]
    classifiers, score = in_processes(_networks, [(name, x[each], y[each]) for each in trained]), np.zeros(len(y))
    for k in range(FOLDS):
        score[fold == k] = classifiers[k].score(x[fold == k], HOST)
    names = samples[0].features.names
    return [Detector(names, one, fit_sigmoid(score, y, weights * (fold != k))) for k, one in enumerate(classifiers)]


def _svms(folder: Path, left_out: int) -> dict[str, Detector]:
    """With `paper`, the sections' SVM on Mualla's five features alone, which is only for comparison."""
    cases = [case for case in load_cases(folder, (*FOR_SECTIONS, *FOR_BRANCHES)) if fold_of(case.patient) != left_out]
    sections = section_samples([case for case in cases if form_of(case) in FOR_SECTIONS])
    branches = [case for case in cases if form_of(case) in FOR_BRANCHES]
    paper = {"paper": train_detector(sections, HOST, names=MUALLA_FEATURES)} if left_out < FOLDS else {}
    long = {kind: _long_detector(branches, kind) for kind in LONG_FACTORS}
    return {"stenosis": train_detector(sections, HOST, gated=True), **long, **paper}


def fit_models(folder: Path) -> tuple[list[VesselModel], list[VesselModel]]:
    """A model for each fold, and last the shipped one. And for each fold, one with only Mualla's SVM for stenoses."""
    cases = load_cases(folder)
    lesions = {name: lesion_detectors(name, cases) for name in TABLES}
    provenance = {"version": gpucad.__version__, "trees": len(cases)}
    del cases
    models, papers = [], []
    for k, svms in enumerate(in_processes(_svms, [(folder, k) for k in range(FOLDS + 1)])):
        paper, detectors = svms.pop("paper", None), svms | {name: each[k] for name, each in lesions.items()}
        models.append(VesselModel(detectors, provenance, cuts=cuts_of(detectors)))
        if paper:
            others = {name: detector for name, detector in detectors.items() if name != "throat"}
            papers.append(replace(models[-1], detectors=others | {"stenosis": paper}))
    return models, papers
