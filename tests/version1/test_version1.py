"""What users stored with format version 1 opens whole, and means what it meant. Never rewrite these files."""

import csv
import json
import shutil
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from version1.frozen import tree_of_version_1
from version1.inputs import CHESTS, TREES, noisy

from gpucad import Scan, analyze_vessels, read_scan, score_calcium
from gpucad.batch.cohort import write_cohort
from gpucad.batch.journal import open_journal
from gpucad.calcium import outline
from gpucad.calcium.anatomy import Surface, Tube, find_anatomy, heart_rings
from gpucad.calcium.model import CalciumModel
from gpucad.calcium.volume.slabs import Slabs
from gpucad.learn.classifiers import logistic
from gpucad.learn.features import Features
from gpucad.vessels import model as vessel_model
from gpucad.vessels.findings.balls import ball_features
from gpucad.vessels.findings.features import Evidence
from gpucad.vessels.measure.profiles import Profile
from gpucad.vessels.tree import widths

HERE = Path(__file__).parent
CALCIUM_MODELS = ("network", "1nn", "sffs-1nn", "two-stage-knn", "two-stage-svm", "ldc", "qdc", "shipped")
VESSEL_MODELS = ("rbf", "linear", "paper", "shipped")
VESSEL_KINDS = ("stenosis", "aneurysm", "long_narrowing", "long_widening")
FLOAT32 = {"rtol": 1e-4, "atol": 1e-4}
"""Features and networks are float32, and libraries sum in different orders."""
OF_THE_RUN = ("seconds", "version")


@cache
def chest(name):
    return noisy(read_scan(HERE / "chest.nii.gz"), CHESTS[name])


@cache
def tree(name):
    return noisy(read_scan(HERE / "tree.nii.gz"), TREES[name])


@cache
def golden(name):
    return dict(np.load(HERE / f"golden/{name}.npz"))


def calcium_model(name):
    return CalciumModel.load(HERE / f"models/calcium-{name}.h5")


def assert_holds(new, old, where="result"):
    """Every key of `old` is in `new` with the same value. A later release may add keys."""
    if isinstance(old, dict):
        for key in old.keys() - OF_THE_RUN:
            assert_holds(new[key], old[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for i, pair in enumerate(zip(new, old, strict=True)):
            assert_holds(*pair, f"{where}[{i}]")
    else:
        assert new == (pytest.approx(old, abs=2e-3) if isinstance(old, float) else old), where


def assert_same_features(table, names, values, rows=slice(None)):
    for name, column in zip(names.tolist(), values.T, strict=True):
        assert_allclose(table[name][rows], column, **FLOAT32, err_msg=name)


def dataset_names(file):
    names = []
    file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
    return names


def arrays_in(path):
    with h5py.File(path) as file:
        return [file[name][()].tobytes() for name in dataset_names(file)]


def rows_of(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def anatomy_of(monkeypatch):
    """Makes the pipeline find the outlines that version 1 found in a chest. Features are measured against those."""

    def freeze(name):
        old = golden(f"calcium-{name}")
        tubes = {each: Tube(old[f"{each}_centres"], old[f"{each}_radii"]) for each in ("ascending", "descending")}
        frozen = {"shape": old["shape"], "heart": Surface.of_rings(heart_rings(old["shape"])), **tubes}
        monkeypatch.setattr(outline, "find_anatomy", lambda *given: replace(find_anatomy(*given), **frozen))
        monkeypatch.setattr(Slabs, "phase", np.zeros(3, int))  # It cut large objects along a grid from the first voxel.

    return freeze


@pytest.mark.parametrize("name", CHESTS)
def test_calcium_features_keep_their_meaning(name, backend, anatomy_of):
    anatomy_of(name)
    old, found = golden(f"calcium-{name}"), score_calcium(chest(name), backend=backend).detail.survey
    part = found.candidates.part[np.searchsorted(found.candidates.index, old["first_voxel"])]
    assert sorted(part) == list(range(len(found.features.values)))
    assert_same_features(found.features, old["names"], old["features"], part)


@pytest.mark.parametrize("model", CALCIUM_MODELS)
@pytest.mark.parametrize("name", CHESTS)
def test_calcium_models_give_the_same_probabilities(name, model, backend):
    old, loaded = golden(f"calcium-{name}"), calcium_model(model)
    features = Features(tuple(old["names"].tolist()), old["features"])
    assert_allclose(logistic(loaded.detector.log_odds(features, backend)), old[f"probability_{model}"], atol=1e-3)
    assert_allclose(loaded.namer.logits(features, backend), old[f"logits_{model}"], **FLOAT32)


@pytest.mark.parametrize("model", CALCIUM_MODELS)
def test_calcium_models_give_the_same_scores(model, anatomy_of):
    for name in CHESTS:
        anatomy_of(name)
        result = score_calcium(chest(name), model=calcium_model(model), backend="cpu")
        assert result.agatston == pytest.approx(golden(f"calcium-{name}")[f"agatston_{model}"])


@pytest.mark.parametrize("path", sorted(HERE.glob("models/*.h5")), ids=lambda path: path.stem)
def test_upgraded_models_are_saved_whole(path, tmp_path):
    kind = CalciumModel if path.name.startswith("calcium") else vessel_model.VesselModel
    (tmp_path / "m.h5").write_bytes(kind.load(path).to_bytes())
    np.testing.assert_equal(*(asdict(replace(kind.load(each), sha256="")) for each in (tmp_path / "m.h5", path)))
    assert sorted(arrays_in(tmp_path / "m.h5")) == sorted(arrays_in(path))


def test_an_upgraded_model_says_how_it_was_trained():
    recorded = json.loads((HERE / "calcium/result.json").read_text())["provenance"]
    assert calcium_model("ldc").trained_with == {
        "anatomy_model_sha256": recorded["anatomy_model_sha256"],
        "candidates_version": 1,
        "threshold_hu": recorded["scoring_rule"]["threshold_hu"],
        "min_area_mm2": recorded["scoring_rule"]["min_area_mm2"],
    }


@pytest.mark.parametrize("name", TREES)
def test_vessel_features_keep_their_meaning(name):
    old, (frozen, balls) = golden(f"vessels-{name}"), tree_of_version_1(name)
    found, width = Evidence.of(frozen), widths(frozen.lines, frozen.sections)
    profile = Profile(frozen.lines, frozen.sections.diameter, frozen.sections.reliable, width)
    sacs = Features.of(ball_features(frozen, profile, balls))
    assert set(sacs.names) <= set(found.sacs.features.names)
    for kind, table in zip(VESSEL_KINDS, (found.sections, sacs, found.branches), strict=False):
        assert_same_features(table, old[f"names_{kind}"], old[f"features_{kind}"])


@pytest.mark.parametrize("model", VESSEL_MODELS)
def test_vessel_models_still_find_lesions(model):
    result = analyze_vessels(tree("quiet"), model=HERE / f"models/vessels-{model}.h5", backend="cpu")
    for old in json.loads((HERE / "vessels/result.json").read_text())["findings"]:
        assert (
            min(
                np.linalg.norm(np.subtract(f.point_mm, old["point_mm"]))
                for f in result.findings
                if f.kind == old["kind"]
            )
            < 1.5
        )


@pytest.mark.parametrize("model", VESSEL_MODELS)
@pytest.mark.parametrize("name", TREES)
def test_vessel_models_give_the_same_probabilities(name, model, backend):
    old, path = golden(f"vessels-{name}"), HERE / f"models/vessels-{model}.h5"
    loaded = vessel_model.VesselModel.load(path)
    for kind in VESSEL_KINDS:
        table = Features(tuple(old[f"names_{kind}"].tolist()), old[f"features_{kind}"])
        said = loaded.detectors[kind].probability(table, np.ones(len(table.values), bool), backend)
        assert_allclose(said, old[f"probability_{kind}_{model}"], atol=1e-6)


@pytest.fixture(scope="module")
def archive(tmp_path_factory, write_nifti):
    root = tmp_path_factory.mktemp("version1") / "archive"
    offset = Scan(chest("quiet").voxels + 1024, chest("quiet").affine)
    for name, scan in {"quiet": chest("quiet"), "noisy": chest("noisy"), "offset": offset}.items():
        write_nifti(scan, root / f"{name}.nii.gz")
    return root


@pytest.mark.parametrize(
    ("stored", "options"), [("calcium", ("--mass-factor", 0.8)), ("marked", ("--marks", HERE / "marks.csv"))]
)
def test_calcium_results_and_marks(cli, archive, tmp_path, stored, options):
    assert cli("calcium", "score", archive / "quiet.nii.gz", "-o", tmp_path, "--backend", "cpu", *options)[0] == 0
    new, old = (json.loads((folder / "result.json").read_text()) for folder in (tmp_path, HERE / stored))
    # The shipped models have changed since, and with them the outlines and the list of what is not coronary.
    of_models = ("anatomy", "flags", "provenance", *(("lesions", "aorta") if stored == "calcium" else ()))
    for lesion in (lesion for lesion in old["lesions"] if lesion["label"] != lesion["artery"]):
        del lesion["artery"]
    assert_holds(new, {key: old[key] for key in old.keys() - of_models})
    assert_holds(new["provenance"], {key: said for key, said in old["provenance"].items() if "sha256" not in key})
    assert new["anatomy"].keys() >= old["anatomy"].keys() and new["lesions"][0].keys() >= old["lesions"][0].keys()
    if stored == "marked":
        assert_array_equal(*(read_scan(folder / "labels.nii.gz").voxels for folder in (tmp_path, HERE / stored)))


def test_vessel_results(cli, write_nifti, tmp_path):
    source = write_nifti(tree("quiet"), tmp_path / "quiet.nii.gz")
    assert cli("vessels", "analyze", source, "-o", tmp_path, "--backend", "cpu", "--outputs", "json,sections")[0] == 0
    folders = tmp_path, HERE / "vessels"
    # The method has changed since, so a result has all that it had and says the same, but not to the digit.
    new, old = (json.loads((folder / "result.json").read_text()) for folder in folders)
    assert new.keys() >= old.keys() and new["length_mm"] == pytest.approx(old["length_mm"], rel=0.02)
    for name in ("findings", "branches", "bifurcations"):
        assert all(ours.keys() >= theirs.keys() for ours, theirs in zip(new[name], old[name], strict=False))
    assert [f["kind"] for f in new["findings"]] == [f["kind"] for f in old["findings"]]
    assert new["findings"][0]["percent_stenosis"] == pytest.approx(old["findings"][0]["percent_stenosis"], abs=1)
    assert len({(folder / "sections.csv").read_text().splitlines()[0] for folder in folders}) == 1


@pytest.mark.parametrize(("stored", "pipeline"), [("calcium-cohort", "calcium"), ("vessel-cohort", "vessels")])
def test_a_journal_gives_back_its_whole_cohort(tmp_path, stored, pipeline):
    shutil.copy(HERE / stored / "journal.sqlite", tmp_path)
    old = rows_of(HERE / stored / "results.csv")
    with open_journal(tmp_path, pipeline) as journal:
        write_cohort(tmp_path, pipeline, [journal.record(row["id"]) for row in old])
    assert_holds(rows_of(tmp_path / "results.csv"), old)
    assert_holds(*(json.loads((folder / "summary.json").read_text()) for folder in (tmp_path, HERE / stored)))
    with h5py.File(tmp_path / "cohort.h5") as new, h5py.File(HERE / stored / "cohort.h5") as store:
        names = dataset_names(store)
        assert "lesions/probability" in names and "features" in names
        for name in names:
            assert_array_equal(new[name][()], store[name][()], err_msg=name)
        assert_array_equal(new.attrs["feature_names"], store.attrs["feature_names"])


def test_a_batch_goes_on_from_a_journal_and_keeps_its_corrections(cli, archive, tmp_path):
    out = shutil.copytree(HERE / "calcium-cohort", tmp_path / "out")
    assert cli("batch", "calcium", archive, "-o", out, "--backend", "cpu", "--workers", 1)[0] == 3
    new, old = (rows_of(folder / "results.csv") for folder in (out, HERE / "calcium-cohort"))
    assert [row["corrected"] for row in new] == ["no", "", "yes"]
    assert [row["status"] for row in new[1:]] == ["refused", "ok"]
    for name in ("id", "agatston", "LM", "LCX"):
        assert [row[name] for row in new] == [row[name] for row in old]
