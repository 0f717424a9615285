import json
from dataclasses import replace

import numpy as np
import pytest

from gpucad import Scan, analyze_vessels
from gpucad.scan import transform
from gpucad.simulate.vessels import angiogram, ball, branching, curved, diseased_tree, lumen_share, narrowed, oblique

FINE, COARSE = (0.3, 0.3, 0.3), (0.8, 0.5, 0.5)


def analysed(vessels, spacing, seed=0):
    rng = np.random.default_rng(seed)
    vessels = oblique(vessels, rng)
    return vessels, analyze_vessels(angiogram(lumen_share(vessels, spacing, 2), rng), backend="cpu")


@pytest.mark.parametrize("percent", [30, 55, 80])
@pytest.mark.parametrize(
    ("diameter", "length", "eccentricity", "spacing", "points"),
    [
        (2, 6, 0, FINE, 2),
        (4, 4, 0, FINE, 2),
        (4, 16, 1, FINE, 2),
        (4, 6, 0, COARSE, 4),
        (4, 9, 1, COARSE, 4),
        (8, 16, 0.5, COARSE, 4),
    ],
)
def test_grades(percent, diameter, length, eccentricity, spacing, points):
    middle = 18 + 2 * diameter
    (vessel,), result = analysed(
        [narrowed(curved(2 * middle, diameter, 0.9 * diameter), middle, percent, length, eccentricity)],
        spacing,
        percent,
    )
    (finding,) = result.findings
    figures = finding.figures
    assert (finding.kind, figures["percent_stenosis"]) == ("stenosis", pytest.approx(percent, abs=points))
    # The vessel tapers, so its proximal side is the wider.
    assert figures["percent_wasid"] > figures["percent_nascet"]
    assert (figures["percent_wasid"] + figures["percent_nascet"]) / 2 == pytest.approx(percent, abs=points)
    assert figures["length_mm"] == pytest.approx(length, abs=3)
    assert np.linalg.norm(finding.point_mm - vessel.at(middle)) < 2


@pytest.mark.parametrize("seed", range(3))
def test_findings_do_not_change_with_rotation(seed):
    _, result = analysed(diseased_tree(generations=1)[0], (0.4, 0.4, 0.4), seed)
    stenosis, aneurysm = result.findings
    assert (stenosis.figures["percent_stenosis"], aneurysm.figures["size_mm"]) == (
        pytest.approx(60, abs=2),
        pytest.approx(6, abs=1.2),
    )


@pytest.mark.parametrize("seed", range(1001, 1005))
def test_healthy_trees_have_no_findings(seed):
    rng = np.random.default_rng(seed)
    assert (
        analysed(branching(rng, rng.uniform(3, 6), rng.uniform(2, 3), taper=0.12, length=5), COARSE, seed)[1].findings
        == []
    )


@pytest.mark.parametrize("as_mask", [False, True])
def test_an_occlusion(as_mask):
    whole = curved(70, 4, bend_mm=50)
    parts = [
        replace(whole, points=whole.points[part], radius=whole.radius[part]) for part in (slice(600), slice(780, None))
    ]
    share = lumen_share(parts, (0.5, 0.5, 0.5))
    (finding,) = analyze_vessels(
        replace(share, voxels=share.voxels > 0.5) if as_mask else angiogram(share, np.random.default_rng(0)),
        backend="cpu",
    ).findings
    assert (finding.kind, finding.figures["length_mm"]) == ("occlusion", pytest.approx(9, abs=1))


@pytest.mark.parametrize(("kind", "factor"), [("long_narrowing", 0.45), ("long_widening", 1.8)])
def test_a_change_as_long_as_a_branch(kind, factor):
    vessels = branching(np.random.default_rng(5), 4, 3, length=9)
    vessels[1] = replace(vessels[1], radius=vessels[1].radius * factor)
    vessels, result = analysed(vessels, (0.5, 0.5, 0.5))
    (finding,) = (finding for finding in result.findings if finding.kind == kind)
    assert np.linalg.norm(vessels[1].points - finding.point_mm, axis=1).min() < 1


def test_train_and_evaluate(cli, tmp_path, write_nifti):
    rows = []
    for seed in range(4):
        vessel = narrowed(curved(70, 3 + seed / 2), 20, 45 + 10 * seed, 8)
        sac = vessel.at(52) + np.array([0, 0, 4 + seed / 4])
        write_nifti(
            angiogram(lumen_share([vessel, ball(sac, 6.5)], (0.5, 0.5, 0.5)), np.random.default_rng(seed)),
            tmp_path / f"{seed}.nii.gz",
        )
        rows += [
            f"{seed},{','.join(map(str, point))},{label}\n"
            for point, label in ((vessel.at(20), "Stenosis,8"), (sac, "aneurysm,"))
        ]
    (tmp_path / "marks.csv").write_text("scan,x_mm,y_mm,z_mm,label,extent_mm\n" + "".join(rows))
    manifest = tmp_path / "m.csv"
    manifest.write_text("scan,reference\n" + "".join(f"{seed}.nii.gz,marks.csv\n" for seed in range(4)))
    assert (
        "stenosis and aneurysm" in cli("vessels", "train", manifest, "-o", tmp_path / "m.h5", "--kernel", "linear")[1]
    )
    assert {f.kind for f in analyze_vessels(tmp_path / "2.nii.gz", model=tmp_path / "m.h5").findings} == {
        "stenosis",
        "aneurysm",
    }
    for option in (("--folds", 2), ("--model", tmp_path / "m.h5")):
        assert cli("vessels", "evaluate", manifest, "-o", tmp_path / "e", *option)[0] == 0
        figures = json.loads((tmp_path / "e/evaluation.json").read_text())["figures"]
        assert figures["stenosis_sensitivity"]["value"] >= 0.75 and figures["E(1,1)"]["value"] < 0.1
    assert {"roc.png", "froc-stenosis.png", "sammon.png"} <= {path.name for path in (tmp_path / "e").iterdir()}

    status, _, error = cli("calcium", "score", "s.nii", "-o", tmp_path, "--model", tmp_path / "m.h5")
    assert (status, "not a gpucad calcium model" in error) == (3, True)
    for marks, cause in (("1,900,0,0,stenosis\n", "line 3 (1.nii.gz)"), ("", "one class only")):
        (tmp_path / "marks.csv").write_text("scan,x_mm,y_mm,z_mm,label\n" + marks)
        status, _, error = cli("vessels", "train", manifest, "-o", tmp_path / "n.h5")
        assert (status, cause in error) == (3, True), error


def test_a_mask_of_several_labels_is_one_lumen():
    share = lumen_share([curved(40, 4)], (0.4, 0.4, 0.4))
    labels = (share.voxels > 0.5) * (1 + np.arange(share.voxels.shape[2]) // 30 * 5)
    result = analyze_vessels(Scan(labels, share.affine), backend="cpu")
    assert (result.provenance["kind"], result.findings) == ("mask", [])
    assert [branch["mean_diameter_mm"] for branch in result.branches] == pytest.approx([4], abs=0.05)


def test_stenoses_in_tandem():
    _, result = analysed([narrowed(narrowed(curved(50, 4), 20, 70, 7), 29, 60, 7)], FINE)
    assert [finding.figures["percent_stenosis"] for finding in result.findings] == pytest.approx([70, 60], abs=2)


def test_a_dim_vessel_is_kept_and_a_bright_deposit_is_no_aneurysm():
    tube = curved(40, 4, bend_mm=60)
    parts = [
        [tube],
        [replace(tube, points=tube.points + np.array([0, 12, 0]))],
        [ball(tube.at(20) + np.array([0, 0, 2.5]), 3)],
    ]
    share = lumen_share([vessel for part in parts for vessel in part], (0.5, 0.5, 0.5))
    points = transform(share.affine, np.moveaxis(np.indices(share.voxels.shape), 0, -1))
    gain = np.where(
        np.linalg.norm(points - parts[2][0].points, axis=-1) < 1.6, 2.6, np.where(points[..., 1] > 4, 0.4, 1)
    )
    result = analyze_vessels(
        angiogram(replace(share, voxels=share.voxels * gain), np.random.default_rng(0), noise=0.015)
    )
    assert (len(result.branches), result.findings, result.flags[0].code) == (2, [], "bright_deposit")
