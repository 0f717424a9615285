"""Rebuild the shipped anatomy and calcium models, and validate them by leaving out whole patients.

    python -m training.calcium DATA

Each step keeps its files in the work folder, and a step whose files are there is not run again.
"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import gpucad.calcium
from gpucad.calcium.model import CalciumModel
from gpucad.io.output import json_text, write_whole
from training import calcium_checks as checks
from training.anatomy import train_atlases
from training.anatomy_check import check_anatomy
from training.calcium_changes import change_figures
from training.calcium_fit import fit_models
from training.cases import load_cases, make_cases
from training.patients import FOLDS, load_patients

CACHE = Path(__file__).parent / "cache"
MODELS = Path(gpucad.calcium.__file__).parent / "models"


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
    if not detectors[-1].exists():
        for path, model in zip(detectors, fit_models(work, fold), strict=True):
            write_whole(path, model.to_bytes())
    write_whole(MODELS / "anatomy.h5", atlases[-1].read_bytes())
    write_whole(MODELS / "calcium.h5", detectors[-1].read_bytes())

    models, real, test = list(map(CalciumModel.load, detectors)), load_cases(work, "real"), load_cases(work, "test")
    model_for = {patient: models[k] for patient, k in fold.items()}.__getitem__
    validation: dict[str, Any] = {
        "anatomy": check_anatomy(patients, atlases, data),
        "real": checks.real_figures(real, model_for),
        "inserted": checks.inserted_figures(test, model_for),
        "changed": change_figures(patients, atlases, models),
        "at_a_site": checks.site_figures(real, test, fold, model_for),
        "simulated_scans_refused": json.loads((work / "refusals.json").read_text(encoding="utf-8")),
    }
    write_whole(work / "validation.json", json_text(validation))
    typer.echo(f"Models written to {MODELS}, and their validation to {work / 'validation.json'}")


if __name__ == "__main__":
    typer.run(main)
