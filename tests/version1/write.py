"""Writes the files beside this one, from simulated data. It runs only on commit 498dce8, whose formats they freeze.

    python write.py OUT

It works in /data, so that the paths in the journals are plain.
"""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from gpucad.calcium.cases import Case as CalciumCase
from gpucad.vessels.cases import Case as VesselCase
from gpucad.vessels.survey import Survey
from inputs import CHESTS, TREES, noisy

from gpucad import Scan, analyze_vessels, read_scan, score_calcium
from gpucad.backends import get_backend
from gpucad.calcium.model import NAMES, CalciumModel, shipped_model
from gpucad.calcium.training import Samples
from gpucad.calcium.training import train_model as train_calcium
from gpucad.io.volumes import nifti_bytes
from gpucad.learn.classifiers import Networks, Scaler, logistic
from gpucad.simulate.chest import simulate_chest
from gpucad.simulate.vessels import angiogram, diseased_tree, lumen_share
from gpucad.vessels import model as vessel_model
from gpucad.vessels.training import train_model as train_vessels
from gpucad.vessels.tree import measure_tree
from training.narrowed import phantom
from training.vessels import LONG_FACTORS, _long_detector

CPU, OUT, WORK = get_backend("cpu"), Path(sys.argv[1]).absolute(), Path("/data")
# The paper's 64 features keep the larger classifiers small.
STRATEGIES = {
    "network": "paper",
    "1nn": "paper",
    "sffs-1nn": "ours",
    "two-stage-knn": "ours",
    "two-stage-svm": "ours",
    "ldc": "paper",
    "qdc": "paper",
}


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def write_inputs():
    chest = simulate_chest(1, (46, 210, 210), field_mm=197, noise_hu=0)[0]
    tree = angiogram(lumen_share(diseased_tree(generations=2)[0], (0.5, 0.5, 0.5)), np.random.default_rng(0), noise=0)
    for name, scan in (("chest", chest), ("tree", tree)):
        save(OUT / f"{name}.nii.gz", nifti_bytes(scan.voxels // 8 * 8, scan.affine))  # Coarse values pack smaller.
    chest, tree = (read_scan(OUT / f"{name}.nii.gz") for name in ("chest", "tree"))
    return [{name: noisy(scan, sd) for name, sd in levels.items()} for scan, levels in ((chest, CHESTS), (tree, TREES))]


def calcium_models():
    cases = []
    for seed in range(10, 16):
        scan, truth = simulate_chest(seed, (46, 200, 200), field_mm=210, noise_hu=14 + 6 * (seed % 3))
        cases.append(CalciumCase.of(str(seed), str(seed), score_calcium(scan, backend=CPU).detail.survey, truth))
    samples = Samples.of(cases)
    names, x = samples.columns("ours")
    name = np.array([0, 1, 2, 3, 1, 4, 5])[samples.kind]
    name[0] = len(NAMES) - 1
    scaler = Scaler.of(x)
    networks = Networks.fit(scaler.apply(x), name, hidden=(8, 8), members=2, steps=3000, decay=0.03, blur=0.25)
    base = replace(shipped_model(), namer_feature_names=names, namer=replace(scaler, inner=networks))
    for strategy, features in STRATEGIES.items():
        save(OUT / f"models/calcium-{strategy}.h5", train_calcium(cases, strategy, features, base, CPU).to_bytes())
    models = {name: CalciumModel.load(OUT / f"models/calcium-{name}.h5") for name in STRATEGIES}
    return models | {"shipped": shipped_model()}


def vessel_models():
    cases = []
    for number in range(40):
        _, scan, marks = phantom(np.random.default_rng(number), "phantom")
        cases.append(VesselCase(f"phantom-{number}", str(number), Survey.of(measure_tree(scan, CPU)), marks))
    base = vessel_model.VesselModel({kind: _long_detector(cases, kind) for kind in LONG_FACTORS})
    methods = {"rbf": {}, "linear": {"linear": True}, "paper": {"paper_features": True}}
    for name, method in methods.items():
        save(OUT / f"models/vessels-{name}.h5", train_vessels(cases, base, CPU, **method).to_bytes())
    models = {name: vessel_model.VesselModel.load(OUT / f"models/vessels-{name}.h5") for name in methods}
    return models | {"shipped": vessel_model.shipped_model()}


def golden_calcium(scan, models):
    found = score_calcium(scan, backend=CPU).detail.survey
    anatomy, candidates = found.anatomy, found.candidates
    first = np.unique(candidates.part, return_index=True)[1]
    golden = {"names": np.array(found.features.names), "features": found.features.values}
    golden |= {"first_voxel": candidates.index[first], "shape": anatomy.shape}
    for name in ("ascending", "descending"):
        golden |= {f"{name}_{key}": value for key, value in vars(getattr(anatomy, name)).items()}
    for name, model in models.items():
        golden[f"probability_{name}"] = logistic(model.log_odds(found.features, CPU))
        golden[f"logits_{name}"] = model.name_logits(found.features).astype(np.float32)
        golden[f"agatston_{name}"] = score_calcium(scan, model=model, backend=CPU).agatston
    return golden


def golden_vessels(scan, models):
    survey, golden = analyze_vessels(scan, backend=CPU).detail.survey, {}
    branches = survey.branches
    tables = {"stenosis": survey.sections, "aneurysm": survey.sacs.features}
    for kind, table in (tables | {"long_narrowing": branches, "long_widening": branches}).items():
        golden |= {f"names_{kind}": np.array(table.names), f"features_{kind}": table.values}
        for name, model in models.items():
            every = np.ones(len(table.values), bool)
            golden[f"probability_{kind}_{name}"] = model.detectors[kind].probability(table, every, CPU)
    return golden


def gpucad(*arguments):
    subprocess.run([sys.executable, "-m", "gpucad", *arguments, "--backend", "cpu"], check=False)


def write_results(chests, trees):
    scans = {f"archive/{name}": scan for name, scan in chests.items()} | {f"trees/{n}": s for n, s in trees.items()}
    scans["archive/offset"] = Scan(chests["quiet"].voxels + 1024, chests["quiet"].affine)
    for name, scan in scans.items():
        save(WORK / f"{name}.nii.gz", nifti_bytes(scan.voxels, scan.affine))
    os.chdir(WORK)
    # A reader who rejects the largest lesion and moves the next to the left main, in the columns that reports save.
    lesions = score_calcium(chests["quiet"], backend=CPU).lesions
    labels = ["rejected", "LM", *(lesion.label for lesion in lesions[2:])]
    rows = [
        f"quiet.nii.gz,{x},{y},{z},{label}\n"
        for lesion, label in zip(lesions, labels, strict=True)
        for x, y, z in lesion.marks_mm
    ]
    Path("marks.csv").write_text("scan,x_mm,y_mm,z_mm,label\n" + "".join(rows))
    gpucad("calcium", "score", "archive/quiet.nii.gz", "-o", "calcium", "--outputs", "json", "--mass-factor", "0.8")
    gpucad("calcium", "score", "archive/quiet.nii.gz", "-o", "marked", "--outputs", "json,mask", "--marks", "marks.csv")
    gpucad("vessels", "analyze", "trees/quiet.nii.gz", "-o", "vessels", "--outputs", "json,sections")
    gpucad("batch", "calcium", "archive", "-o", "calcium-cohort", "--marks", "marks.csv")
    gpucad("batch", "vessels", "trees", "-o", "vessel-cohort")
    shutil.copy("marks.csv", OUT)
    for name in ("calcium", "marked", "vessels", "calcium-cohort", "vessel-cohort"):
        shutil.copytree(name, OUT / name, ignore=shutil.ignore_patterns("report.html", "scans"), dirs_exist_ok=True)


chests, trees = write_inputs()
(OUT / "golden").mkdir(exist_ok=True)
for kind, scans, golden, models in (
    ("calcium", chests, golden_calcium, calcium_models()),
    ("vessels", trees, golden_vessels, vessel_models()),
):
    for name, scan in scans.items():
        np.savez_compressed(OUT / f"golden/{kind}-{name}.npz", **golden(scan, models))
write_results(chests, trees)
