"""Rebuild the shipped vessel model, and validate it by leaving out whole trees.

    python -m training.vessels DATA

The cases are kept in the work folder, and are not made again while they are there.
"""

import zlib
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import gpucad.vessels
from gpucad import RefusedError, Scan
from gpucad.backends import get_backend
from gpucad.choices import FeatureSet, Kernel
from gpucad.io.marks import Mark, read_marks
from gpucad.io.meshes import read_mesh
from gpucad.io.output import json_text, write_whole
from gpucad.learn.detector import Detector
from gpucad.vessels.findings.detect import classified_findings, judged_branches, opinions
from gpucad.vessels.findings.features import Evidence
from gpucad.vessels.measure.junctions import branch_features, junctions_of
from gpucad.vessels.model import VesselModel
from gpucad.vessels.pipeline import tree_of
from gpucad.vessels.training.cases import Case
from gpucad.vessels.training.evaluation import compare, summarise
from gpucad.vessels.training.fit import Samples, train_detector, train_model
from gpucad.vessels.tree import measure_tree
from training import narrowed
from training.processes import in_processes

CACHE = Path(__file__).parent / "cache"
MODEL = Path(gpucad.vessels.__file__).parent / "models" / "vessels.h5"
CPU = get_backend("cpu")
FOLDS, PHANTOMS = 3, 240
LONG_FACTORS = {"long_narrowing": (0.35, 0.6), "long_widening": (1.55, 2.4)}
LONG_WEIGHT = 0.15
"""Every branch is altered once for training. Few are in life, and the sigmoid is fitted to that."""


def _save(work: Path, name: str, patient: str, kind: str, scan: Scan, marks: list[Mark]) -> None:
    try:
        evidence = Evidence.of(measure_tree(scan, CPU, kind if kind == "surface" else None))
        write_whole(work / f"{name}.h5", Case(name, patient, evidence, marks).to_bytes())
    except RefusedError as error:
        write_whole(work / f"{name}.refused", str(error))


def _real(path: Path, marks: list[Mark], work: Path) -> None:
    mesh, rng = read_mesh(path), np.random.default_rng(zlib.crc32(path.name.encode()))
    _, tree = tree_of(mesh, CPU)
    write_whole(
        work / f"real-{path.stem}.h5", Case(f"real-{path.stem}", path.stem, Evidence.of(tree), marks).to_bytes()
    )
    for number, (kind, scan, more) in enumerate(narrowed.variants(mesh, tree, marks, rng)):
        _save(work, f"{kind}-{path.stem}-{number}", path.stem, kind, scan, more)


def _phantom(number: int, work: Path) -> None:
    state = {0: "healthy", 4: "touching"}.get(number % 8, "phantom")
    _save(work, f"{state}-{number:03}", f"{number:03}", *narrowed.phantom(np.random.default_rng(number), state))


def _long_detector(cases: list[Case], kind: str) -> Detector:
    """A whole branch's diameter is scaled in the table of measurements, which is all that these features read."""
    rng, tables, targets = np.random.default_rng(0), [], []
    patients: list[str] = []
    for case in (case for case in cases if case.id.startswith(("real", "healthy", "phantom"))):
        evidence, judged = case.evidence, judged_branches(case.evidence)
        lines = evidence.profile.lines
        junctions = junctions_of(lines, evidence.profile.width)
        tables.append(evidence.branches)
        targets.append(np.where(judged, 0, -1))
        # A narrow side branch with nothing beyond it is normal, so only a branch that feeds others can be too narrow.
        telling = judged & ((evidence.branches["has_children"] > 0) | (kind == "long_widening"))
        for branch in rng.permutation(np.flatnonzero(telling & (evidence.profile.width > 1.4)))[:12]:
            diameter = evidence.branch_diameter.copy()
            diameter[branch] *= rng.uniform(*LONG_FACTORS[kind])
            tables.append(
                branch_features([j for j in junctions if branch in (j.parent, *j.children)], diameter, lines.length)
            )
            targets.append(np.where(np.arange(len(diameter)) == branch, 1, -1))
        patients += [case.patient] * (len(tables) - len(patients))
    return train_detector(Samples.of(tables, targets, patients), CPU, positive_weight=LONG_WEIGHT)


def _load(work: Path, prefixes: tuple[str, ...] = ("",)) -> tuple[list[Case], dict[str, int]]:
    """The cases whose names begin so, and each one's fold by patient. A name is its kind, its patient and a number."""
    paths = sorted((work / "cases").glob("*.h5"))
    patients = sorted({path.stem.split("-")[1] for path in paths})
    cases = [Case.load(path) for path in paths if path.name.startswith(prefixes)]
    return cases, {patient: i % FOLDS for i, patient in enumerate(patients)}


def _train(work: Path, left_out: int, feature_set: FeatureSet) -> VesselModel:
    cases, fold = _load(work)
    cases = [case for case in cases if fold[case.patient] != left_out]
    base = VesselModel({kind: _long_detector(cases, kind) for kind in LONG_FACTORS})
    return train_model(cases, Kernel.rbf, feature_set, base, CPU)


def _figures(work: Path, prefixes: tuple[str, ...], models: list[VesselModel], severe_only: bool) -> dict[str, Any]:
    """With `severe_only`, other marks stay as doubtful ones, which count neither way."""

    def counts(mark: Mark) -> bool:
        return not severe_only or (mark.label == "stenosis" and float(mark.origin) >= 50)

    cases, fold = _load(work, prefixes)
    cases = [
        replace(case, marks=[replace(mark, certain=counts(mark)) for mark in case.marks])
        for case in cases
        if case.patient != "coronaries"
    ]
    return summarise([compare(case, models[fold[case.patient]], CPU) for case in cases])


def _count(work: Path, prefix: str, models: list[VesselModel]) -> dict[str, int]:
    cases, fold = _load(work, (prefix,))
    found = [
        f.kind
        for c in cases
        for f in classified_findings(c.evidence, opinions(c.evidence, models[fold[c.patient]], CPU))
    ]
    return {"trees": len(cases), **{kind: found.count(kind) for kind in sorted(set(found))}}


def _validate(work: Path, ours: list[VesselModel], papers: list[VesselModel]) -> dict[str, Any]:
    narrowed_trees = "surface", "volume", "mask"
    studies = {
        "all_in_real_paper_features": (narrowed_trees, papers, False),
        "all_in_real": (narrowed_trees, ours, False),
        "intra": (("real",), ours, False),
        "severe_in_real_surfaces": (("surface",), ours, True),
        "severe_in_real_volumes": (("volume",), ours, True),
        "phantoms": (("phantom",), ours, False),
    }
    figures = in_processes(_figures, [(work, *study) for study in studies.values()])
    counts = {f"findings_on_{prefix}": _count(work, prefix, ours) for prefix in ("healthy", "touching", "real")}
    refused = sorted(path.stem for path in (work / "cases").glob("*.refused"))
    return dict(zip(studies, figures, strict=True)) | counts | {"refused": refused}


def main(
    data: Annotated[Path, typer.Argument(help="The reference folder, with vessels/.")], work: Path = CACHE / "vessels"
) -> None:
    folder, made = data / "vessels", work / "cases"
    if not (made / "done").exists():
        sacs = read_marks(folder / "intra" / "aneurysms.csv")
        meshes = [*sorted((folder / "intra").glob("*.ply")), folder / "coronaries.stl"]
        in_processes(_real, [(path, [sac for sac in sacs if sac.scan == path.name], made) for path in meshes])
        in_processes(_phantom, [(number, made) for number in range(PHANTOMS)])
        write_whole(made / "done", "")
    models = in_processes(
        _train,
        [(work, k, FeatureSet.ours) for k in range(FOLDS + 1)] + [(work, k, FeatureSet.paper) for k in range(FOLDS)],
    )
    for k, model in enumerate(models[: FOLDS + 1]):
        write_whole(work / f"vessels-{k}.h5", model.to_bytes())
    write_whole(MODEL, models[FOLDS].to_bytes())
    write_whole(work / "validation.json", json_text(_validate(work, models[:FOLDS], models[FOLDS + 1 :])))
    typer.echo(f"Model written to {MODEL}, and its validation to {work / 'validation.json'}")


if __name__ == "__main__":
    typer.run(main)
