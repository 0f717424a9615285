import json
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from gpucad import Scan
from gpucad.scan import regrid


def test_score_writes_the_documented_files(cli, chest, scored, write_nifti, tmp_path):
    status, out, error = cli(
        "calcium", "score", write_nifti(chest[0], tmp_path / "s.nii.gz"), "-o", tmp_path / "out", "--mass-factor", "0.8"
    )
    result = json.loads((tmp_path / "out/result.json").read_text())
    assert (status, error, f"{scored.agatston:.1f}" in out, "Backend: " in out) == (0, "", True, True)
    assert sorted(path.name for path in tmp_path.glob("out/[!.]*")) == ["labels.nii.gz", "report.html", "result.json"]
    assert result["agatston"] == pytest.approx(sum(artery["agatston"] for artery in result["arteries"].values()))
    assert result["agatston"] == scored.agatston and result["mass_mg"] > 0
    assert {"point_mm", "label", "probability", "agatston", "volume_mm3"} <= set(result["lesions"][0])
    assert np.shape(result["anatomy"]["heart_box_mm"]) == (2, 3) and min(result["seconds"].values()) > 0


def test_masks_overlay_oblique_flipped_thin_input(cli, chest, scored, write_nifti, tmp_path):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("xz", (5, -8), degrees=True).as_matrix()
    voxels = chest[0].voxels.repeat(2, axis=0)[::-1, :, ::-1]
    affine = turn @ regrid(chest[0].affine, (45.25, 0, 255), (-0.5, 1, -1))
    source = write_nifti(Scan(voxels.transpose(2, 0, 1), affine[:, [2, 0, 1, 3]]), tmp_path / "s.nii.gz")
    assert cli("calcium", "score", source, "-o", tmp_path, "--outputs", "mask")[0] == 0
    image, mask = (nibabel.load(path) for path in (source, tmp_path / "labels.nii.gz"))
    np.testing.assert_allclose(mask.affine, image.affine, atol=1e-5)
    assert image.get_fdata()[mask.get_fdata() > 0].min() >= 130
    assert np.count_nonzero(mask.dataobj) == 2 * np.count_nonzero(scored.labels())
    assert sitk.ReadImage(source).IsSameImageGeometryAs(sitk.ReadImage(tmp_path / "labels.nii.gz"))


def test_a_refusal_is_one_line(cli, tmp_path):
    status, _, error = cli("calcium", "score", tmp_path / "go\nne\x1b[2J.nii", "-o", tmp_path)
    assert (status, error.count("\n"), "go\\nne\\x1b[2J.nii: there is no such file" in error) == (3, 1, True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("extra", [("--outputs", "json,pdf"), ("--backend", "tpu"), ("--threshold", "1")])
def test_wrong_usage(cli, tmp_path, extra):
    assert cli("calcium", "score", "s.nii", "-o", tmp_path, *extra)[0] == 2


def test_help_imports_nothing_heavy():
    code = "import sys, gpucad.cli; print(sorted({'numpy', 'scipy', 'pydicom', 'h5py'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_doctor(cli, cpu, monkeypatch):
    status, out, _ = cli("doctor", "--backend", "cpu")
    assert status == 0 and out.count(" ok") >= 3 and "not run" in out
    monkeypatch.setattr(type(cpu), "integral_volume", lambda self, volume: np.zeros((99, 99, 99), np.uint32))
    status, out, _ = cli("doctor", "--backend", "cpu")
    assert status == 1 and "FAILED" in out
