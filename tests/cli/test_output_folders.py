"""An output folder is one true result, and costs its owner no file."""

import json
import shutil
from pathlib import Path

import nibabel
import pytest
from dicom_writer import save, slices

from gpucad import RefusedError, Scan, analyze_vessels, write_calcium, write_vessels
from gpucad.io.output import OutputFolder, written_by_us
from gpucad.io.ownership import LEDGER, Kind
from gpucad.simulate.vessels import curved, lumen_share

VERSION_1 = Path(__file__).parents[1] / "version1"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != LEDGER)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def tube():
    share = lumen_share([curved(30, 4)], (0.5, 0.5, 0.5))
    return Scan((share.voxels > 0.5).astype("u1"), share.affine)


@pytest.fixture(scope="module")
def analysed(tube):
    return analyze_vessels(tube, backend="cpu")


@pytest.mark.parametrize("name", ["mask.nii.gz", "surface.stl", "report.html", "result.json", "sections.csv"])
def test_a_file_of_the_users_is_never_replaced(analysed, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(RefusedError, match="did not write"):
        write_vessels(analysed, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


@pytest.mark.parametrize("has_ledger", [True, False])
def test_an_output_that_was_edited_is_the_users(analysed, tmp_path, has_ledger):
    write_vessels(analysed, tmp_path)
    if not has_ledger:
        (tmp_path / LEDGER).unlink()
    image = nibabel.load(tmp_path / "mask.nii.gz")
    nibabel.Nifti1Image(image.get_fdata()[::-1], image.affine, image.header).to_filename(tmp_path / "mask.nii.gz")
    edited = contents(tmp_path)
    with pytest.raises(RefusedError, match="has been changed"):
        write_vessels(analysed, tmp_path)
    assert contents(tmp_path) == edited
    write_vessels(analysed, tmp_path, ["json"])
    assert contents(tmp_path).keys() == {"result.json", "mask.nii.gz"}


@pytest.mark.parametrize("name", ["mask.nii.gz", "surface.stl"])
@pytest.mark.parametrize(("outputs", "expected"), [("json", 0), ("json,mask,surface", 3)])
def test_an_output_that_is_now_the_input_stays(cli, analysed, tmp_path, name, outputs, expected):
    write_vessels(analysed, tmp_path / "out")
    before = contents(tmp_path / "out")[name]
    (link := tmp_path / f"link-{name}").symlink_to(tmp_path / "out" / name)
    assert cli("vessels", "analyze", link, "-o", tmp_path / "out", "--outputs", outputs)[0] == expected
    assert contents(tmp_path / "out")[name] == before


@pytest.mark.parametrize("has_ledger", [True, False])
def test_nothing_of_the_last_patient_stays_beside_a_new_or_refused_result(cli, chest, scored, tmp_path, has_ledger):
    out = tmp_path / "out"
    first = save(slices(chest[0]), tmp_path / "first")[0].parent
    assert cli("calcium", "score", first, "-o", out, "--outputs", "json,mask,report,dicom")[0] == 0
    if not has_ledger:
        (out / LEDGER).unlink()
    earlier = contents(out)
    (out / "notes.txt").write_text("mine")
    for _ in range(2):  # A second refusal does not lose what the first set aside.
        assert cli("calcium", "score", tmp_path / "typo", "-o", out)[0] == 3
        aside = {f"previous/{name}": content for name, content in earlier.items() if name != "result.json"}
        assert contents(out) == aside | {"result.previous.json": earlier["result.json"], "notes.txt": b"mine"}
    write_calcium(scored, out, ["json"])
    assert sorted(path.name for path in out.iterdir()) == [LEDGER, "notes.txt", "result.json"]


def test_a_refusal_leaves_another_programs_result(cli, tmp_path):
    (tmp_path / "result.json").write_text('{"mine": 1}')
    assert cli("calcium", "score", tmp_path / "typo", "-o", tmp_path)[0] == 3
    assert contents(tmp_path) == {"result.json": b'{"mine": 1}'}


@pytest.mark.parametrize("name", ["marked", "vessels", "calcium-cohort", "vessel-cohort"])
def test_folders_of_version_1_are_known(name):
    assert written_by_us(VERSION_1 / name) == contents(VERSION_1 / name).keys() - {"journal.sqlite"}


def test_a_result_does_not_replace_a_cohorts_page(scored, tmp_path):
    OutputFolder(tmp_path, Kind.cohort).write({"report.html": "cohort", "results.csv": "rows"})
    with pytest.raises(RefusedError, match="another command's"):
        write_calcium(scored, tmp_path)
    write_calcium(scored, tmp_path, ["json"])
    assert contents(tmp_path).keys() == {"report.html", "results.csv", "result.json"}


@pytest.mark.parametrize("step", range(5))
def test_a_write_that_is_cut_off_leaves_no_mixed_result_and_can_be_repeated(tmp_path, monkeypatch, step):
    def files(text):
        return dict.fromkeys(("labels.nii.gz", "report.html", "result.json"), text)

    OutputFolder(tmp_path, Kind.result).write(files(b"old") | {"sr.dcm": b"old"})
    renames, replace = iter(range(9)), Path.replace
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "replace", lambda *paths: 1 / (next(renames) - step) and replace(*paths))
        OutputFolder(tmp_path, Kind.result).write(files(b"new"))
    assert "result.json" not in contents(tmp_path) or len(set(contents(tmp_path).values())) == 1
    OutputFolder(tmp_path, Kind.result).write(files(b"next"))
    assert contents(tmp_path) == files(b"next")


def test_dicom_that_cannot_be_made_does_not_cost_the_score(cli, chest, scored, write_nifti, tmp_path):
    source = write_nifti(chest[0], tmp_path / "s.nii.gz")
    status, out, error = cli("calcium", "score", source, "-o", tmp_path / "out", "--outputs", "mask,dicom")
    result = json.loads((tmp_path / "out/result.json").read_text())
    assert (status, f"{scored.agatston:.1f}" in out, "dicom output was not written" in error) == (3, True, True)
    assert (result["agatston"], result["flags"][-1]["code"]) == (scored.agatston, "dicom_not_written")
    assert contents(tmp_path / "out").keys() == {"result.json", "labels.nii.gz"}


@pytest.mark.parametrize(
    ("command", "taken"),
    [
        ("calcium train m.csv -o m.csv", "m.csv"),
        ("vessels train m.csv -o calcium.h5", "calcium.h5"),
        ("bench --json m.csv", "m.csv"),
        ("bench --json chest.json", "chest.png"),
        ("demo -o .", "chest.nii.gz"),
    ],
)
def test_other_commands_replace_nothing_of_the_users(cli, tmp_path, monkeypatch, command, taken):
    monkeypatch.chdir(tmp_path)
    shutil.copy(VERSION_1 / "models/calcium-ldc.h5", "calcium.h5")
    for name in ("m.csv", "chest.png", "chest.nii.gz"):
        Path(name).write_text("mine")
    before = contents(tmp_path)
    status, _, error = cli(*command.split())
    assert (status, f"{taken}: gpucad did not write" in error, contents(tmp_path)) == (3, True, before)
