import json
import plistlib
from dataclasses import replace

import h5py
import numpy as np
import pytest
import SimpleITK as sitk
from skimage.measure import find_contours

from gpucad import RefusedError, Scan, score_calcium
from gpucad.calcium.features.derivatives import NAMES, derivative_boxes
from gpucad.calcium.model import CalciumModel, shipped_model
from gpucad.calcium.training import dataset
from gpucad.calcium.training.evaluation import compare
from gpucad.calcium.training.figures import summarise
from gpucad.simulate.chest import simulate_chest

HEADER = "x_mm,y_mm,z_mm,label\n"


def marks_text(result):
    return HEADER + "".join(f"{','.join(map(str, lesion.point_mm))},{lesion.label}\n" for lesion in result.lesions)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory, write_nifti):
    folder = tmp_path_factory.mktemp("cohort")
    for seed in range(4):
        scan, _ = simulate_chest(seed, (46, 200, 200), field_mm=210)
        write_nifti(scan, folder / f"{seed}.nii.gz")
        (folder / f"{seed}.csv").write_text(marks_text(score_calcium(scan, backend="cpu")))
    (folder / "manifest.csv").write_text(
        "scan,reference\n" + "".join(f"{seed}.nii.gz,{seed}.csv\n" for seed in range(4))
    )
    return folder


def test_train_then_score_then_evaluate_from_the_cache(cli, cohort, tmp_path, chest, scored, monkeypatch):
    assert (
        cli("calcium", "train", cohort / "manifest.csv", "-o", tmp_path / "m.h5", "--strategy", "two-stage-svm")[0] == 0
    )
    result = score_calcium(chest[0], model=tmp_path / "m.h5", backend="cpu")
    assert result.agatston == pytest.approx(scored.agatston, rel=0.15)
    assert result.provenance["model_sha256"] != scored.provenance["model_sha256"]
    monkeypatch.setattr(dataset, "survey", None)
    status, out, _ = cli(
        "calcium", "evaluate", cohort / "manifest.csv", "-o", tmp_path / "e", "--folds", "2", "--strategy", "1nn"
    )
    figures = json.loads((tmp_path / "e/evaluation.json").read_text())["figures"]
    assert status == 0 and "lesion_sensitivity" in out
    volume = figures["volume_sensitivity"]  # It has no interval if every resample gives the same value.
    assert 0.7 < (volume["value"] if volume["low"] is None else volume["low"]) <= volume["value"]
    assert 0.7 < figures["lesion_sensitivity"]["low"] <= figures["lesion_sensitivity"]["value"]
    assert all((tmp_path / "e" / name).read_bytes()[:4] == b"\x89PNG" for name in ("froc.png", "bland-altman.png"))


@pytest.mark.parametrize("kind", ["marks", "ours", "orcascore", "coca"])
def test_every_kind_of_reference_gives_the_same_truth(kind, chest, scored, tmp_path, write_nifti, cpu):
    scan, labels = chest[0], scored.labels()
    name = {"marks": "r.csv", "ours": "r.nii.gz", "orcascore": "r.mhd", "coca": "r.xml"}[kind]
    if kind == "marks":
        (tmp_path / name).write_text(marks_text(scored))
    elif kind == "coca":
        names = {
            1: "Left Coronary Artery",
            2: "Left Anterior Descending Artery",
            3: "Left Circumflex Artery",
            4: "Right Coronary Artery",
        }
        images = [
            {"ImageIndex": z, "ROIs": [{"Name": "empty", "Point_px": []}] + [
                {"Name": names[code], "Point_px": [f"({x:.6f}, {y:.6f})" for y, x in outline]}
                for code in names for outline in find_contours(plane == code, 0.9, fully_connected="high")]}
            for z, plane in enumerate(labels) if plane.any()
        ]  # fmt: skip
        (tmp_path / name).write_bytes(plistlib.dumps({"Images": images}))
    else:
        mask = write_nifti(
            Scan(labels if kind == "ours" else np.array([0, 1, 1, 2, 3], "u1")[labels], scan.affine),
            tmp_path / "r.nii.gz",
        )
        if kind == "orcascore":
            sitk.WriteImage(sitk.ReadImage(mask), tmp_path / name)
    top_down = scan.affine @ np.array([[-1, 0, 0, len(labels) - 1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    write_nifti(Scan(scan.voxels[::-1], top_down), tmp_path / "s.nii.gz")
    (tmp_path / "m.csv").write_text(f"scan,reference\ns.nii.gz,{name}\n")
    (case,) = dataset.load_cases(tmp_path / "m.csv", tmp_path / "cache", cpu).cases
    outcome = compare(case, shipped_model(), cpu)
    assert outcome.true_agatston == pytest.approx(scored.agatston)
    assert summarise([outcome])["figures"]["RCA_named_right"]["value"] == 1


def test_evaluation_counts_misses_false_positives_and_doubt(chest, scored, tmp_path, write_nifti, cpu):
    coronary = [lesion for lesion in scored.lesions if lesion.probability > 0.5]
    aorta = next(lesion for lesion in scored.lesions if lesion.label == "aorta")
    marked = [(aorta, "yes"), (coronary[0], "no"), *((lesion, "yes") for lesion in coronary[2:])]
    (tmp_path / "r.csv").write_text(
        "x_mm,y_mm,z_mm,label,certain\n" + "".join(f"{str(m.point_mm)[1:-1]},LAD,{sure}\n" for m, sure in marked)
    )
    write_nifti(chest[0], tmp_path / "s.nii.gz")
    (tmp_path / "m.csv").write_text("scan,reference\ns.nii.gz,r.csv\n")
    outcome = compare(dataset.load_cases(tmp_path / "m.csv", tmp_path / "cache", cpu).cases[0], shipped_model(), cpu)
    counts = summarise([outcome])["counts"]
    assert (counts["lesions"], counts["found"], counts["false"]) == (len(coronary) - 1, len(coronary) - 2, 1)
    assert outcome.agatston == pytest.approx(scored.agatston - coronary[0].agatston)


def test_evaluation_gives_exact_intervals_lists_errors_and_counts_refusals(cli, cohort, tmp_path, write_nifti):
    header, missed, *kept = (cohort / "0.csv").read_text().splitlines(keepends=True)
    (tmp_path / "r.csv").write_text(header + "".join(kept))
    write_nifti(Scan(np.zeros((9, 9, 9), np.int16), np.eye(4)), tmp_path / "blank.nii.gz")
    (tmp_path / "m.csv").write_text(f"id,scan,reference\na,{cohort}/0.nii.gz,r.csv\nb,blank.nii.gz,none\n")
    status, out, _ = cli("calcium", "evaluate", tmp_path / "m.csv", "-o", tmp_path / "e")
    summary = json.loads((tmp_path / "e/evaluation.json").read_text())
    assert (status, summary["counts"]["refused"], summary["refused"][0]["id"], "Refused" in out) == (0, 1, "b", True)
    expected = {"value": 1, "low": 0.025 ** (1 / summary["counts"]["lesions"]), "high": 1}
    assert summary["figures"]["lesion_sensitivity"] == pytest.approx(expected)
    assert np.shape(summary["category_table_with_zero"]) == (5, 5)
    (error,) = (tmp_path / "e/errors.csv").read_text().splitlines()[1:]
    assert error.split(",")[:2] == ["a", "false"]
    assert np.array(error.split(",")[3:6], float) == pytest.approx(np.array(missed.split(",")[:3], float), abs=0.002)


def test_training_from_the_shipped_model_keeps_what_it_knew(cli, cohort, tmp_path, chest, scored):
    command = "calcium", "train", cohort / "manifest.csv", "-o", tmp_path / "m.h5", "--from-shipped"
    assert (cli(*command)[0], cli(*command, "--strategy", "1nn")[0]) == (0, 2)
    model = CalciumModel.load(tmp_path / "m.h5")
    assert model.provenance["added_to_sha256"] == shipped_model().sha256 != model.sha256
    assert np.trace(model.precision) > np.trace(shipped_model().precision)
    assert score_calcium(chest[0], model=model, backend="cpu").arteries == scored.arteries


@pytest.mark.parametrize(
    ("rows", "causes"),
    [
        (
            "{c}/0.nii.gz,{c}/0.csv\ngone.nii,{c}/1.csv\n{c}/2.nii.gz,\n",
            ["line 3", "does not exist", "line 4", "no reference"],
        ),
        ("{c}/0.nii.gz,{c}/0.csv\n{c}/1.nii.gz,miss.csv\n", ["line 3", "miss.csv, line 2", "hits no calcium"]),
        ("{c}/0.nii.gz,none.csv\n", ["one class only", "0.nii.gz: 0 coronary"]),
    ],
)
def test_faulty_manifests_are_reported_by_row(cli, cohort, tmp_path, rows, causes):
    (tmp_path / "miss.csv").write_text(HEADER + "0,0,0,LAD\n")
    (tmp_path / "none.csv").write_text(HEADER)
    (tmp_path / "m.csv").write_text("scan,reference\n" + rows.format(c=cohort))
    status, _, error = cli("calcium", "train", tmp_path / "m.csv", "-o", tmp_path / "m.h5")
    assert status == 3 and all(cause in error for cause in causes), error
    assert not (tmp_path / "m.h5").exists()


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("format_version", "99", "format version is 99.* Upgrade gpucad"),
        ("format_version", "0", "no release wrote.* Copy it again"),
        ("format_version", '"2"', "no release wrote"),
        ("format_version", "1", "incomplete"),
        ("kind", "99", "not a gpucad"),
    ],
)
def test_unknown_models_are_refused(tmp_path, key, value, cause):
    (tmp_path / "m.h5").write_bytes(shipped_model().to_bytes())
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file.attrs[key] = value
    with pytest.raises(RefusedError, match=f"m.h5: .*{cause}"):
        CalciumModel.load(tmp_path / "m.h5")


def test_a_model_with_unknown_features_is_refused(chest):
    later = replace(shipped_model(), detector=replace(shipped_model().detector, feature_names=("unheard_of",)))
    with pytest.raises(RefusedError, match=r"features of a later release \(unheard_of\)"):
        score_calcium(chest[0], model=later, backend="cpu")


def test_the_papers_features_come_first_and_derivatives_are_exact_on_a_quadratic(scored, cpu):
    names = scored.detail.survey.features.names
    assert (names[0], names[9], names[13], names[14], names[57], names[63]) == (
        "volume",
        "heart_distance",
        "max_hu",
        "L_1",
        "Lyz_8",
        "Lzz_16",
    )
    z, y, x = np.indices((21, 41, 41)) - np.array([10, 20, 20])[:, None, None, None]
    volume = (3 * x + 2 * z + y * y - 2 * x * z).astype(np.int16)
    values = cpu.box_features(
        cpu.integral_volume(volume), volume.shape, np.array([volume.size // 2]), derivative_boxes((3.0, 1.0, 1.0))
    )
    expected = {"Lx": 3, "Ly": 0, "Lz": 2 / 3, "Lxx": 0, "Lyy": 2, "Lxy": 0, "Lxz": -2 / 3, "Lyz": 0, "Lzz": 0}
    for name, value in zip(NAMES[5:], values[0, 5:], strict=True):
        assert value == pytest.approx(expected[name.split("_")[0]], abs=1e-9), name
