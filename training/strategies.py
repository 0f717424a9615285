"""Every strategy side by side, with Išgum's features and with ours, on the cases that `training.calcium` made.

python -m training.strategies
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from gpucad.backends import HOST
from gpucad.calcium.model import shipped_model
from gpucad.calcium.training.evaluation import compare
from gpucad.calcium.training.figures import summarise
from gpucad.calcium.training.fit import Samples, train_detector
from gpucad.choices import FeatureSet, Strategy
from gpucad.learn.calibration import fit_sigmoid
from gpucad.learn.strategies import thinned
from training.calcium import CACHE
from training.cases import load_cases
from training.processes import in_processes

ROWS = 60_000


def _halves(work: Path) -> list[Samples]:
    """The candidates of every other patient, and of the rest, thinned."""
    cases, halves = load_cases(work, "train") + load_cases(work, "real"), []
    patients = sorted({case.patient for case in cases})
    for seen in (patients[::2], patients[1::2]):
        samples = Samples.of([case for case in cases if case.patient in seen])
        scaled = samples.x / samples.x.std(axis=0).clip(1e-6)
        halves.append(samples.where(thinned(scaled, samples.coronary, ROWS, HOST)))
    return halves


def _row(work: Path, halves: list[Samples], strategy: Strategy, feature_set: FeatureSet) -> str:
    """Train on one half and test on the other, both ways round."""
    test, real = load_cases(work, "test"), load_cases(work, "real")
    inserted, natural, seconds = [], [], 0.0
    for samples in halves:
        seen, started = set(samples.patient.tolist()), time.process_time()
        detector = train_detector(samples, strategy, feature_set, HOST)
        seconds += (time.process_time() - started) / 2
        fresh = Samples.of([case for case in test if case.patient in seen][::3])
        sigmoid = fit_sigmoid(detector.classifier.score(fresh.columns(feature_set)[1], HOST), fresh.coronary)
        model = replace(shipped_model(), detector=replace(detector, sigmoid=sigmoid), cut=0.5)
        inserted += [compare(case, model, HOST).of_inserted() for case in test if case.patient not in seen]
        natural += [compare(case, model, HOST) for case in real if case.patient not in seen]
    figures, counts = summarise(inserted)["figures"], summarise(natural)["counts"]
    names = ("lesion_sensitivity", "false_positives_per_scan", "volume_f1", "category_kappa")
    cells = [f"{np.float64(figures[name]['value']):.3f}" for name in names]
    row = " | ".join(
        ["", f"`{strategy}`", feature_set, *cells, str(counts["found"]), str(counts["false"]), f"{seconds:.0f}", ""]
    )
    print(row.strip(), flush=True)
    return row.strip()


def main(work: Path = CACHE / "calcium") -> None:
    halves = _halves(work)
    rows = in_processes(_row, [(work, halves, way, features) for way in Strategy for features in reversed(FeatureSet)])
    (work / "strategies.md").write_text("\n".join(rows) + "\n", encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
