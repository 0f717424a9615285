import builtins
import errno
import gzip
import json
import os
import shutil
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import nibabel
import numpy as np
import pytest
from archive_writer import SCAN, dicom_files, set_zip_field, tar_bytes, write, zip_bytes
from dicom_writer import save, slices

from gpucad.batch import discovery
from gpucad.batch.inventory import find_studies
from gpucad.batch.isolation import LostError
from gpucad.batch.jobs import Settings
from gpucad.errors import AccessError, RefusedError
from gpucad.io import read_scan
from gpucad.io.fingerprint import digest, stamp_files
from gpucad.io.output import OutputFolder
from gpucad.io.ownership import Kind
from gpucad.io.volumes import nifti_bytes
from gpucad.scan import Scan

NIFTI = nifti_bytes(SCAN.voxels, SCAN.affine)


class Finder:
    """`find_studies` in this process. It stands in for the journal and the pool."""

    def __init__(self):
        self.kept, self.listed, self.loses = {}, 0, False

    def listing(self, key):
        return json.loads(self.kept.get(key, "null"))

    def keep_listing(self, key, listing):
        self.kept[key] = json.dumps(listing)

    def run(self, function, items):
        for item in items:
            self.listed += 1
            yield item, LostError("it crashed") if self.loses else function(item)

    def __call__(self, root, pipeline="calcium", out=None):
        settings = Settings(pipeline, out or root.parent / "cohort")
        with closing(find_studies(root, settings, self, self, lambda steps, *_: steps)) as found:
            studies, self.passed_over = {name: found.study(name) for name in found.ids()}, found.passed_over
            assert len(found.ids()) == len(studies) == len({(study.path, study.part) for study in studies.values()})
        return studies


@pytest.fixture
def find():
    return Finder()


def outcome(study):
    try:
        np.testing.assert_array_equal(next(study.inputs("calcium")).voxels, SCAN.voxels)
    except RefusedError as refusal:
        return ("withheld: " if isinstance(refusal, AccessError) else "") + str(refusal).removeprefix(
            f"{study.source}: "
        )
    return "read"


def assert_rows(studies, expected):
    """Each id, with words from its outcome."""
    outcomes = {name: outcome(study) for name, study in studies.items()}
    assert sorted(outcomes) == sorted(expected)
    assert not {
        name: text
        for name, text in outcomes.items()
        if expected[name] not in text or (expected[name] == "read") != (text == "read")
    }


def one_folder(*series):
    return {f"{name}-{number}": data for number, files in enumerate(series) for name, data in files.items()}


@pytest.mark.parametrize("uid", ["2.25.1", ""])
@pytest.mark.parametrize("packing", [None, "a.zip", "a.tar"])
def test_patients_with_one_study_uid_or_none(tmp_path, find, uid, packing):
    def patient(folder, number):
        return dicom_files(folder, StudyInstanceUID=uid, PatientID=f"MRN{number}")

    files = patient("a", 1) | patient("b", 2) | one_folder(patient("mixed", 3), patient("mixed", 4))
    write(tmp_path, {packing: (zip_bytes if ".zip" in packing else tar_bytes)(files)} if packing else files)
    studies = find(tmp_path)
    prefix = f"{packing}/" if packing else ""
    assert sorted(name.split("#")[0] for name in studies) == [prefix + name for name in ("a", "b", "mixed", "mixed")]
    assert [(outcome(study), len(study.sources)) for study in studies.values()] == [("read", 5)] * 4
    assert not any(secret in repr(studies) + repr(find.kept) for secret in ("MRN", "Zzyzx", "19470311"))
    assert find(tmp_path) == studies


@pytest.mark.parametrize(
    "other",
    [{"StudyDate": "20210505"}, {"PatientSex": "M"}, {"PatientName": "Other^Olive"}, {"PatientBirthDate": "19500101"}],
)
def test_patients_with_one_uid_and_one_id(tmp_path, find, other):
    same = {"study": "2.25.1", "PatientSex": "F"}
    scout = dicom_files("b/scout", **same | other, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write(tmp_path, dicom_files("a", **same) | dicom_files("b/ct", **same | other) | scout)
    studies = find(tmp_path)
    assert_rows(studies, {"a": "read", "b": "read"})
    assert len(studies["b"].sources) == 10


@pytest.mark.parametrize(
    ("second", "ids"),
    [({}, ["all/a", "all/b"]), ({"SeriesNumber": 3}, ["all"]), ({"FrameOfReferenceUID": "1.2"}, ["all"])],
)
def test_patients_whom_only_the_frame_of_reference_tells_apart(tmp_path, find, second, ids):
    scan = Scan(np.concatenate([SCAN.voxels] * 2), SCAN.affine)
    save(slices(scan, "2.25.1", FrameOfReferenceUID="1.2"), tmp_path / "all/a")
    save(slices(scan, "2.25.1", **second), tmp_path / "all/b")
    assert sorted(find(tmp_path)) == ids


def test_a_series_with_blank_tags_is_no_second_patient(tmp_path, find):
    blank = dicom_files("a/sharp", study="2.25.1", PatientName="", PatientBirthDate="")
    write(tmp_path, dicom_files("a/soft", study="2.25.1") | blank)
    assert_rows(find(tmp_path), {"a": "read"})


def test_what_a_workstation_adds_is_no_second_patient(tmp_path, find):
    added = {"study": "2.25.1", "ImageType": ["DERIVED", "SECONDARY"], "StudyDate": "20210505"}
    screens = dicom_files("a/screens", **added, PatientBirthDate="", PixelSpacing=None)
    write(tmp_path, dicom_files("a/ct", study="2.25.1") | dicom_files("a/reformat", **added) | screens)
    assert_rows(find(tmp_path), {"a": "read"})


def test_studies_that_nothing_identifies_go_by_folder(tmp_path, find):
    nobody = dict.fromkeys(("StudyInstanceUID", "PatientID", "PatientName", "PatientBirthDate"), "")
    files = dicom_files("a", **nobody) | dicom_files("b", **nobody)
    files |= dicom_files("c", StudyInstanceUID="") | dicom_files("d", StudyInstanceUID="")
    write(tmp_path, files | {"z.zip": zip_bytes(files)})
    assert_rows(find(tmp_path), {prefix + name: "read" for prefix in ("", "z.zip/") for name in "abcd"})


def test_ordinary_studies_keep_their_ids(tmp_path, find):
    backed_up = dicom_files("kept/dicom")
    write(
        tmp_path,
        dicom_files("split/a", study="1.1")
        | dicom_files("split/b", study="1.1")
        | {"split/part1": b"", "split/part2": b""}
        | one_folder(dicom_files("mixed", study="1.2"), dicom_files("mixed", study="1.3"))
        | {"one.zip": zip_bytes(dicom_files("deep/down")), "backup.tar": tar_bytes(backed_up)}
        | {"two.zip": zip_bytes(dicom_files("a", study="1.4") | dicom_files("b", study="1.5"))}
        | backed_up,
    )
    names = {name for name, study in find(tmp_path).items() if outcome(study) == "read"}
    assert names == {"split", "mixed#1.2", "mixed#1.3", "one.zip", "two.zip#1.4", "two.zip#1.5", "kept/dicom"}


def test_every_scan_gets_a_row_and_every_other_file_is_counted(tmp_path, find):
    root = tmp_path / "root"
    write(root, {"plain.nii.gz": NIFTI})
    nibabel.save(nibabel.Nifti1Pair.from_image(nibabel.load(root / "plain.nii.gz")), root / "pair.hdr")
    pair = {name: (root / name).read_bytes() for name in ("pair.hdr", "pair.img")}
    inner = {"p1.zip": zip_bytes(dicom_files("s")), "bad.zip": b"PK", "v.tar": tar_bytes({"v.nii.gz": NIFTI})}
    write(
        root,
        {
            "volumes.zip": zip_bytes({"a.nii.gz": NIFTI, "__MACOSX/._a.nii.gz": b"x", "a.json": b"{}", **pair}),
            "study.tgz": gzip.compress(tar_bytes(dicom_files("s"))),
            "nested.zip": zip_bytes(inner | {"old.7z": b"7z"}),
            "locked.zip": set_zip_field(zip_bytes(dicom_files("s")), "flags", 1),
            "papers.zip": zip_bytes({"a.pdf": b"%PDF", "b.pdf": b"%PDF"}),
            "nothing.zip": zip_bytes({}),
            **{f"{name}.dcm.gz": gzip.compress(data) for name, data in dicom_files("gzipped").items()},
            **{f"{name}.img": data for name, data in dicom_files("named-img").items()},
            **{f"empty/IM{number}": b"" for number in range(3)},
            **{f"zeros/{name}": bytes(900) for name in ("fade", "beef")},
            **dict.fromkeys(("a.rar", "a.iso", "lone.img", "a.mnc", "a.PAR", "a.REC", "a.7z.001", "a.7z.002"), b"data"),
            **dict.fromkeys(("notes.txt", "a.stl", "._a.nii", "LICENSE", os.fsdecode(b"caf\xe9.png")), b"data"),
            **dict.fromkeys(("done/DONE", "done/.gitkeep"), b""),
            os.fsdecode(b"caf\xe9\n.nii.gz"): NIFTI,
        },
    )
    os.mkfifo(root / "pipe.nii")
    read = "plain.nii.gz pair.hdr volumes.zip/a.nii.gz volumes.zip/pair.hdr study.tgz nested.zip/p1.zip gzipped"
    expected = dict.fromkeys([*read.split(), "nested.zip/v.tar/v.nii.gz", "named-img", r"caf\udce9\n.nii.gz"], "read")
    expected |= {"nested.zip/bad.zip": "damaged", "nested.zip/old.7z": "Unpack it", "locked.zip": "password"}
    expected |= {"empty": "3 of its files are empty", "zeros": "are empty", "a.rar": "RAR", "a.iso": "disc image"}
    expected |= {"lone.img": ".hdr", "a.mnc": "MINC", "a.PAR": "PAR/REC", "a.7z.001": "split archive"}
    counts = {"system files": 4, "text and tables": 2, "documents": 2, "surfaces": 1, "pictures and videos": 1}
    counts |= {"empty files": 1, "empty archives": 1, "other files": 1, "later parts of split archives": 1}
    for _ in range(2):
        find.listed = 0
        assert_rows(find(root), expected)
        assert dict(find.passed_over) == counts
    assert find.listed == 0
    assert "a.stl" in find(root, "vessels")


def test_a_damaged_file_refuses_its_study_however_the_folder_is_cut_up(tmp_path, find, monkeypatch):
    monkeypatch.setattr(discovery, "FILES_PER_LISTING", 5)
    write(
        tmp_path, dicom_files("a") | {"a/last.dcm": b"junk", "b/1.dcm": b"junk", "b/2.dcm": b"junk"} | dicom_files("c")
    )
    assert_rows(find(tmp_path), {"a": "last.dcm is", "b": "1.dcm is", "c": "read"})


@pytest.mark.parametrize("content", [b"", bytes(9000)])
def test_an_empty_slice_refuses_its_study_and_an_empty_marker_does_not(tmp_path, find, content):
    write(tmp_path, dicom_files("a") | {"a/IM4": content} | dicom_files("b") | {"b/run1.done": content})
    assert_rows(find(tmp_path), {"a": "it is empty", "b": "read"})
    with pytest.raises(RefusedError, match="it is empty"):
        read_scan(tmp_path / "a")


@contextmanager
def withholding(*paths):
    """Root may read anything, so the system's refusal is acted."""

    def guarded(function):
        def call(path=".", *arguments, **options):
            if isinstance(path, str | Path) and Path(path) in paths:
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
            return function(path, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "scandir", guarded(os.scandir))
        patch.setattr(builtins, "open", guarded(open))
        yield


def test_what_the_system_withholds_gets_a_row_and_is_looked_at_again(tmp_path, find):
    write(tmp_path, dicom_files("closed") | dicom_files("one-slice") | dicom_files("fine"))
    write(tmp_path, {"a.zip": zip_bytes(dicom_files("s")), "lost+found/x.txt": b"x"})
    with withholding(*(tmp_path / name for name in ("closed", "one-slice/IM4", "a.zip", "lost+found"))):
        studies = find(tmp_path)
    assert_rows(studies, dict.fromkeys(("closed", "one-slice", "a.zip"), "withheld") | {"fine": "read"})
    assert_rows(find(tmp_path), dict.fromkeys(studies, "read"))


def test_a_link_to_a_disk_that_is_gone_is_withheld(tmp_path, find):
    write(tmp_path, {"a.nii.gz": NIFTI, "links/notes.txt": b"notes"})
    for name in ("links/site1", "b.nii.gz"):
        os.symlink(tmp_path / "gone", tmp_path / name)
    assert_rows(find(tmp_path), {"a.nii.gz": "read"} | dict.fromkeys(("links", "b.nii.gz"), "withheld"))


def test_a_listing_that_is_lost_is_tried_again(tmp_path, find):
    write(tmp_path, dicom_files("a") | {"b.zip": zip_bytes(dicom_files("s"))})
    find.loses = True
    assert_rows(find(tmp_path), {"a": "it crashed", "b.zip": "it crashed"})
    find.loses = False
    assert_rows(find(tmp_path), {"a": "read", "b.zip": "read"})


def test_a_users_mask_is_a_scan_and_ours_is_not(tmp_path, find):
    write(tmp_path, {"theirs/mask.nii.gz": NIFTI, "theirs/report.html": b"<html>", "theirs/result.json": b"{}"})
    write(tmp_path, {"out/journal.sqlite": b"", "out/own.nii.gz": NIFTI, "out/scans/a-0123456789/mask.nii.gz": NIFTI})
    for name in ("ours", "refused"):
        OutputFolder(tmp_path / name, Kind.result).write({"mask.nii.gz": NIFTI, "result.json": "{}"})
    OutputFolder(tmp_path / "refused", Kind.result).set_aside()
    write(tmp_path, {"ours/labels.nii.gz": NIFTI})
    shutil.make_archive(tmp_path / "sent", "zip", tmp_path / "ours")
    scans = {"theirs/mask.nii.gz", "out/own.nii.gz", "ours/labels.nii.gz", "sent.zip/labels.nii.gz"}
    for out, outputs in ((tmp_path / "out", 9), (tmp_path / "another", 11)):
        assert set(find(tmp_path, "vessels", out)) == scans
        assert find.passed_over == Counter({"gpucad's outputs": outputs, "documents": 1, "text and tables": 1})


def test_the_demos_scans_are_scans(tmp_path, find):
    OutputFolder(tmp_path, Kind.demo).write({"chest.nii.gz": NIFTI})
    assert_rows(find(tmp_path), {"chest.nii.gz": "read"})


def test_a_listing_of_the_last_release_is_not_used(tmp_path, find):
    write(tmp_path, dicom_files("a"))
    paths = sorted(map(str, (tmp_path / "a").iterdir()))
    find.keep_listing(digest(paths[0], stamp_files(paths)), {"1.2": [[path, ""] for path in paths]})
    assert_rows(find(tmp_path), {"a": "read"})


def test_a_manifest_names_a_member_and_notices_a_new_archive(tmp_path, find):
    write(
        tmp_path, {"a.zip": zip_bytes({"a.nii.gz": NIFTI}), "m.csv": b"id,scan\nx,a.zip/a.nii.gz\ny,a.zip/a.nii.gz\n"}
    )
    before = find(tmp_path / "m.csv")
    assert_rows(before, {"x": "read", "y": "read"})
    write(tmp_path, {"a.zip": zip_bytes({"a.nii.gz": NIFTI, "b": b""})})
    assert find(tmp_path / "m.csv")["x"].stamp != before["x"].stamp
