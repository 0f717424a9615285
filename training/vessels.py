"""Rebuild the shipped vessel model, and make every figure of its model card.

    python -m training.vessels DATA

Cases and models are kept in the work folder, and are not made again while they are there.
"""

from pathlib import Path
from typing import Annotated, Any

import typer

import gpucad.vessels
from gpucad.io.output import json_text, write_whole
from gpucad.vessels.model import VesselModel
from training import vessel_checks as checks
from training.fetch import GITHUB, fetch
from training.grading import grading_figures
from training.phantoms import STATES
from training.processes import in_processes
from training.vessel_cases import FOLDS, make_cases
from training.vessel_fit import fit_models
from training.vessel_poses import pose_figures

CACHE = Path(__file__).parent / "cache"
MODEL = Path(gpucad.vessels.__file__).parent / "models" / "vessels.h5"
FORMS = ("surface", "volume", "mask", "rough", *dict.fromkeys(STATES))
VOLUNTEERS = "risc-mi/cerebral-artery-annotation", "58fdad1", "data/Dataset600_IXI/labelsTr", "*-Guys-*-MRA.nii.gz"
"""Their terms are unclear, so they only measure false findings. Nothing is trained on them."""


def _models(work: Path) -> tuple[list[VesselModel], list[VesselModel]]:
    paths = [
        work / "models" / f"{name}-{k}.h5"
        for name, count in (("paper", FOLDS), ("ours", FOLDS + 1))
        for k in range(count)
    ]
    if not paths[-1].exists():
        ours, papers = fit_models(work / "cases")
        for path, model in zip(paths, [*papers, *ours], strict=True):
            write_whole(path, model.to_bytes())
    models = [VesselModel.load(path) for path in paths]
    return models[FOLDS:], models[:FOLDS]


def _figures(data: Path, work: Path, ours: list[VesselModel], papers: list[VesselModel]) -> dict[str, Any]:
    cases = work / "cases"
    by_form = in_processes(checks.form_figures, [(cases, form, ours) for form in FORMS])
    sections = in_processes(checks.paper_figures, [(cases, ours), (cases, papers)])
    return {
        "intra": checks.intra_figures(data, ours, is_coarse=False),
        "intra_as_coarse_masks": checks.intra_figures(data, ours, is_coarse=True),
        "real_lesions": checks.lesion_figures(data, ours[-1]),
        "volunteers": checks.volunteer_figures(work / "volunteers", ours[-1]),
        "forms": dict(zip(FORMS, by_form, strict=True)),
        "sections": dict(zip(("our_features", "paper_features"), sections, strict=True)),
        "poses": pose_figures(data, ours),
        "measurement": grading_figures(ours[-1]),
    }


def main(
    data: Annotated[Path, typer.Argument(help="The reference folder, with vessels/.")],
    work: Path = CACHE / "vessels",
    mirror: Annotated[str, typer.Option(help="Where git finds a repository, with {} for its name.")] = GITHUB,
) -> None:
    if not (work / "volunteers").exists():
        repository, commit, path, pattern = VOLUNTEERS
        fetch(mirror.format(repository), commit, path, work / "volunteers", pattern)
    make_cases(data, work / "cases")
    ours, papers = _models(work)
    write_whole(MODEL, ours[-1].to_bytes())
    write_whole(work / "validation.json", json_text(_figures(data, work, ours, papers)))
    typer.echo(f"Model written to {MODEL}, and its figures to {work / 'validation.json'}")


if __name__ == "__main__":
    typer.run(main)
