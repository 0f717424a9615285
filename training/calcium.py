"""Rebuild the shipped anatomy and calcium models, and validate them by leaving out whole patients.

    python -m training.calcium DATA

Each step keeps its files in the work folder, and a step whose files are there is not run again.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import gpucad.calcium
from gpucad import Rule
from gpucad.calcium.anatomy.atlas import Atlas
from gpucad.calcium.model import CalciumModel, conditions
from gpucad.calcium.training.evaluation import compare, summarise
from gpucad.calcium.training.fit import Samples, provenance, train_detector, train_namer
from gpucad.choices import FeatureSet, Strategy
from gpucad.io.marks import read_manifest
from gpucad.io.output import json_text, write_whole
from gpucad.learn.classifiers import fit_sigmoid
from training.anatomy import train_atlases
from training.anatomy_check import check_anatomy
from training.cases import load_cases, make_cases
from training.patients import FOLDS, load_patients
from training.processes import in_processes
from training.variants import CPU

CACHE = Path(__file__).parent / "cache"
MODELS = Path(gpucad.calcium.__file__).parent / "models"


def _train(work: Path, left_out: set[str], path: Path) -> None:
    samples = Samples.of(
        [case for use in ("train", "real") for case in load_cases(work, use) if case.patient not in left_out]
    )
    method = Strategy.network, FeatureSet.ours, CPU
    # Each case was made with an atlas that left its patient out. They all stand in for the one that is shipped.
    trained_with = conditions(Atlas.load(work / f"anatomy-{FOLDS}.h5"), Rule())
    model = CalciumModel(
        train_detector(samples, *method), train_namer(samples), trained_with, provenance(samples, *method)
    )
    write_whole(path, model.to_bytes())


def calibrated(models: list[CalciumModel], fold: dict[str, int], work: Path) -> list[CalciumModel]:
    """Each model's sigmoid comes from its own training patients, as scored by the models that left them out."""
    cases = load_cases(work, "train")
    sure = [case.targets() >= 0 for case in cases]
    score = np.concatenate(
        [models[fold[c.patient]].detector.log_odds(c.features, CPU)[kept] for c, kept in zip(cases, sure, strict=True)]
    )
    coronary = np.concatenate([Samples.of([case]).coronary for case in cases])
    folds = np.repeat([fold[case.patient] for case in cases], [kept.sum() for kept in sure])
    return [
        replace(model, detector=replace(model.detector, sigmoid=fit_sigmoid(score[folds != k], coronary[folds != k])))
        for k, model in enumerate(models)
    ]


def main(
    data: Annotated[Path, typer.Argument(help="The reference folder, with SOURCES.csv and ct/.")],
    series: Annotated[Path, typer.Option(help="Where whole series are kept; missing ones are fetched.")] = CACHE
    / "series",
    work: Path = CACHE / "calcium",
    mirror: Annotated[
        str, typer.Option(help="Git address of a repository, with {} for owner/name.")
    ] = "https://github.com/{}.git",
) -> None:
    patients = load_patients(data, series, mirror)
    fold = {patient.id: patient.fold for patient in patients}
    atlases, detectors = ([work / f"{kind}-{k}.h5" for k in range(FOLDS + 1)] for kind in ("anatomy", "calcium"))
    if not atlases[-1].exists():
        for path, atlas in zip(atlases, train_atlases(patients), strict=True):
            write_whole(path, atlas.to_bytes())
    if not (work / "refusals.json").exists():
        write_whole(work / "refusals.json", json_text(make_cases(patients, atlases, work)))
    left_out = [{name for name in fold if fold[name] == k} for k in range(FOLDS + 1)]
    in_processes(
        _train, [(work, names, path) for names, path in zip(left_out, detectors, strict=True) if not path.exists()]
    )
    models = calibrated([CalciumModel.load(path) for path in detectors], fold, work)
    write_whole(MODELS / "anatomy.h5", atlases[-1].read_bytes())
    write_whole(MODELS / "calcium.h5", models[-1].to_bytes())

    real, inserted = (
        [compare(case, models[fold[case.patient]], CPU) for case in load_cases(work, use)] for use in ("real", "test")
    )
    listed = {entry.id for entry in read_manifest(data / "ct" / "manifest.csv")}
    validation: dict[str, Any] = {
        "anatomy": check_anatomy(patients, atlases, data),
        "real": summarise([outcome for outcome in real if outcome.id in listed]),
        "real_scores": {o.id: {"reference": round(o.true_agatston, 1), "scored": round(o.agatston, 1)} for o in real},
        "inserted": summarise([outcome.of_inserted() for outcome in inserted]),
        "simulated_scans_refused": json.loads((work / "refusals.json").read_text(encoding="utf-8")),
    }
    write_whole(work / "validation.json", json_text(validation))
    typer.echo(f"Models written to {MODELS}, and their validation to {work / 'validation.json'}")


if __name__ == "__main__":
    typer.run(main)
