import bz2
import errno
import gzip
import io
import lzma
import os
import shutil
import tarfile
import tempfile
import zipfile

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from archive_writer import SCAN, dicom_files, set_zip_field, tar_bytes, write, zip_bytes

from gpucad.errors import AccessError, RefusedError
from gpucad.io import archives, files, inputs_of, read_scan, unpacking
from gpucad.io.meshes import Mesh, stl_bytes
from gpucad.io.volumes import nifti_bytes

NIFTI = nifti_bytes(SCAN.voxels, SCAN.affine)
SLICES = dicom_files("study")
STL = stl_bytes(Mesh(np.vstack([np.eye(3), [0, 0, 0]]), np.array([[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]])))


@pytest.fixture(autouse=True)
def temporary_folder_is_left_empty(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not os.listdir(folder)


def assert_reads(path, source=None):
    scan = read_scan(path)
    np.testing.assert_array_equal(scan.voxels, SCAN.voxels)
    np.testing.assert_allclose(scan.spacing_mm, SCAN.spacing_mm, atol=1e-5)
    assert scan.info.source == str(source or path)


def refusal_of(path, kind=RefusedError):
    with pytest.raises(RefusedError) as caught:
        read_scan(path)
    assert isinstance(caught.value, AccessError) == (kind is AccessError)
    assert tempfile.gettempdir() not in str(caught.value)
    return str(caught.value).removeprefix(f"{path}: ")


def volume_files(folder, name):
    """The files that another library writes for the scan, by name."""
    write(folder, {"source.nii.gz": NIFTI})
    (folder / "made").mkdir()
    if ".hdr" in name:
        nibabel.save(nibabel.Nifti1Pair.from_image(nibabel.load(folder / "source.nii.gz")), folder / "made" / name)
    else:
        sitk.WriteImage(sitk.ReadImage(folder / "source.nii.gz"), folder / "made" / name, "packed" in name)
    return {path.name: path.read_bytes() for path in (folder / "made").iterdir()}


PACKINGS = {
    "a.tar": tar_bytes,
    "a.TAR.GZ": lambda members: gzip.compress(tar_bytes(members)),
    "a.tgz": lambda members: gzip.compress(tar_bytes(members)),
    "a.tar.bz2": lambda members: bz2.compress(tar_bytes(members)),
    "a.tar.xz": lambda members: lzma.compress(tar_bytes(members)),
    "unpacked-by-a-browser.tar.gz": tar_bytes,
    "really-a-tar.zip": tar_bytes,
    "nested.zip": lambda members: zip_bytes({"in/b.tgz": gzip.compress(tar_bytes({"c.zip": zip_bytes(members)}))}),
    "windows.zip": lambda members: zip_bytes({name.replace("/", "\\"): data for name, data in members.items()}),
    "climbing.tar": lambda members: tar_bytes({f"/../../{name}": data for name, data in members.items()}),
    "gzipped-files.zip": lambda members: zip_bytes(
        {f"{name}.gz": gzip.compress(data) for name, data in members.items()}
    ),
}


@pytest.mark.parametrize("name", PACKINGS)
def test_dicom_in_any_packing(tmp_path, name):
    write(tmp_path, {name: PACKINGS[name](SLICES | {"notes.txt": b"notes", "study/._1": b"\0"})})
    assert_reads(tmp_path / name)
    assert_reads(tmp_path)


def test_gzipped_slices_beside_other_gzipped_files(tmp_path):
    write(tmp_path, {f"{name}.dcm.gz": gzip.compress(data) for name, data in SLICES.items()})
    write(tmp_path, {"study/log.csv.gz": gzip.compress(b"a,b\n" * 99)[:20], "study/mask.nii.gz": NIFTI})
    assert_reads(tmp_path)
    last = tmp_path / f"{max(SLICES)}.dcm.gz"
    for content, cause in ((last.read_bytes()[:-8] + bytes(8), "damaged"), (b"", "empty")):
        last.write_bytes(content)
        assert f"{last.name} is" in refusal_of(tmp_path) and cause in refusal_of(tmp_path)


@pytest.mark.parametrize(
    "name", ["v.nii", "v.nii.gz", "v.nrrd", "v.mha", "v.mhd", "packed.mhd", "packed.nhdr", "v.hdr", "v.hdr.gz"]
)
def test_the_one_volume_of_an_archive(tmp_path, name):
    members = {f"in/{file}": data for file, data in volume_files(tmp_path, name).items()} | {"in/readme.txt": b"text"}
    write(tmp_path, {"a.zip": zip_bytes(members), "b.tgz": gzip.compress(tar_bytes({"a.zip": zip_bytes(members)}))})
    assert_reads(tmp_path / "a.zip", tmp_path / "a.zip/in" / name)
    assert_reads(tmp_path / "b.tgz", tmp_path / "b.tgz/a.zip/in" / name)
    assert_reads(tmp_path / "b.tgz/a.zip/in" / name)


@pytest.mark.parametrize(
    ("name", "end", "pack"),
    [
        ("v.nrrd", ".gz", gzip),
        ("v.mha", ".gz", gzip),
        ("v.mhd", ".gz", gzip),
        ("v.nii", ".bz2", bz2),
        ("v.nii", ".xz", lzma),
    ],
)
def test_compressed_volumes(tmp_path, name, end, pack):
    write(tmp_path, {file + end: pack.compress(data) for file, data in volume_files(tmp_path, name).items()})
    assert_reads(tmp_path / (name + end))
    write(tmp_path, {name + end: (tmp_path / (name + end)).read_bytes()[:-6]})
    assert "cut off or damaged" in refusal_of(tmp_path / (name + end))


def test_packed_surfaces(tmp_path):
    write(tmp_path, {"a.stl.gz": gzip.compress(STL), "b.zip": zip_bytes({"a.stl": STL, "bad.ply": b"ply"})})
    for name in ("a.stl.gz", "b.zip/a.stl"):
        (mesh,) = inputs_of(tmp_path / name, "vessels")
        assert (len(mesh.faces), mesh.source) == (4, str(tmp_path / name))
    assert "it is a surface" in refusal_of(tmp_path / "a.stl.gz")
    with pytest.raises(RefusedError) as caught:
        next(inputs_of(tmp_path / "b.zip/bad.ply", "vessels"))
    assert str(caught.value).count("bad.ply") == 1


def test_an_archive_of_several_scans_takes_a_path_into_it(tmp_path):
    write(tmp_path, {"v.zip": zip_bytes({"a.nii.gz": NIFTI, "b.nii.gz": NIFTI})})
    assert f"a.nii.gz, b.nii.gz. Give one scan's path, such as {tmp_path / 'v.zip/a.nii.gz'}" in refusal_of(
        tmp_path / "v.zip"
    )
    assert "holds no c.nii.gz" in refusal_of(tmp_path / "v.zip/c.nii.gz")
    write(tmp_path, {"d.tar": tar_bytes(dicom_files("p1") | dicom_files("p10"))})
    assert "2 studies" in refusal_of(tmp_path / "d.tar")
    assert_reads(tmp_path / "d.tar/p1")


def test_dicom_comes_before_the_mask_packed_with_it(tmp_path):
    write(tmp_path, {"a.zip": zip_bytes(SLICES | {"mask.nii.gz": nifti_bytes(SCAN.voxels * 0, SCAN.affine)})})
    assert_reads(tmp_path / "a.zip")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_members_with_one_name_are_all_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for data in SLICES.values():
            archive.writestr("image.dcm", data)
    assert_reads(tmp_path / "a.zip")


def test_links_in_a_tar(tmp_path):
    write(tmp_path, {"store/1": NIFTI})
    os.link(tmp_path / "store/1", tmp_path / "store/hard.nii.gz")
    os.symlink("1", tmp_path / "store/soft.nii.gz")
    os.symlink(tmp_path / "store/1", tmp_path / "store/out.nii.gz")
    shutil.make_archive(tmp_path / "a", "tar", tmp_path / "store")
    assert_reads(tmp_path / "a.tar/hard.nii.gz")
    assert_reads(tmp_path / "a.tar/soft.nii.gz")
    assert "leads out of its archive" in refusal_of(tmp_path / "a.tar/out.nii.gz")


def test_a_header_in_an_archive_reads_no_file_outside_it(tmp_path):
    header = volume_files(tmp_path, "v.mhd")["v.mhd"]
    for outside in (os.fsencode(tmp_path / "made/v.raw"), b"../made/v.raw"):
        write(tmp_path, {"a.zip": zip_bytes({"v.mhd": header.replace(b"v.raw", outside)})})
        assert "outside its own folder" in refusal_of(tmp_path / "a.zip")
    write(tmp_path, {"a.zip": zip_bytes({"v.mhd": header})})
    assert "v.raw" in refusal_of(tmp_path / "a.zip")


def damaged_archives():
    tar = tar_bytes(SLICES)
    last = tar.index(max(SLICES).encode())  # A header begins with its name.
    yield "cut-in-a-file.tar", tar[: last + 700]
    yield "cut-between-files.tar", tar[:last]
    yield "zeroed-header.tar", tar[:last] + bytes(512) + tar[last + 512 :]
    yield "wrong-checksum.tgz", gzip.compress(tar)[:-8] + bytes(8)
    yield "cut.tar.xz", lzma.compress(tar)[:-30]
    yield "cut.zip", zip_bytes(SLICES)[:-30]
    yield "empty.tar", b""
    outer = zip_bytes({"a.zip": zip_bytes(SLICES), "b.zip": zip_bytes(dicom_files("b"))}, zipfile.ZIP_STORED)
    yield "cut-after-an-inner-zip.zip", outer[: outer.index(b"b.zip")]
    yield "damaged-inner.zip", zip_bytes({"a.zip": zip_bytes(SLICES)[:-30]})


@pytest.mark.parametrize(
    ("name", "content"), list(damaged_archives()), ids=lambda value: value if isinstance(value, str) else ""
)
def test_damage_to_an_archive_is_seen(tmp_path, name, content):
    write(tmp_path, {name: content})
    assert "cut off or damaged" in refusal_of(tmp_path / name)


CLOSED = {
    "locked.zip": (set_zip_field(zip_bytes(SLICES), "flags", 1), "is encrypted"),
    "explorer.zip": (set_zip_field(zip_bytes(SLICES), "method", 9), "Deflate64"),
    "split.zip": (set_zip_field(zip_bytes(SLICES), "disk", 1), "split archive"),
    "a.7z": (b"7z\xbc\xaf\x27\x1c", "7-Zip"),
    "misnamed.zip": (b"Rar!\x1a\x07\0", "RAR"),
    "disc.iso": (bytes(40_000), "disc image"),
    "lone.img": (bytes(4000), ".hdr"),
    "brain.mgz": (gzip.compress(b"\0\0\0\1"), "FreeSurfer"),
    "scan.nii (1).gz": (NIFTI, "Rename it to end in .nii.gz"),
    "download": (zip_bytes(SLICES), "Rename it to end in .zip"),
}


@pytest.mark.parametrize("name", CLOSED)
def test_what_is_not_read_is_named_and_spoils_no_series_beside_it(tmp_path, name):
    content, cause = CLOSED[name]
    write(tmp_path, {name: content})
    for path in (tmp_path / name, tmp_path):
        assert cause in refusal_of(path) and "damaged" not in refusal_of(path)
    write(tmp_path, dicom_files("other"))
    assert_reads(tmp_path)


def test_nothing_is_unpacked_past_a_limit(tmp_path, monkeypatch):
    huge = tarfile.TarInfo("a.nii")
    huge.size = archives.MAX_TAR_BYTES
    write(tmp_path, {"huge.tgz": gzip.compress(huge.tobuf())})
    assert "limit of 8 GiB" in refusal_of(tmp_path / "huge.tgz")

    content = zip_bytes(SLICES)
    for _ in range(files.MAX_DEPTH):
        content = zip_bytes({"in.zip": content})
    write(tmp_path, {"deep.zip": content})
    assert "nested past the limit" in refusal_of(tmp_path / "deep.zip")

    monkeypatch.setattr(files, "MAX_MEMBER_BYTES", 100_000)
    zeros = bytes(200_000)
    write(tmp_path, {"a.nrrd.gz": gzip.compress(zeros), "a.zip": zip_bytes({"a.nii": zeros})})
    inner = zip_bytes(dict.fromkeys(map(str, range(20)), zeros))
    write(tmp_path, {"fan.zip": zip_bytes({"in.zip": zip_bytes({f"{i}.zip": inner for i in range(9)})})})
    for name in ("a.nrrd.gz", "a.zip", "fan.zip"):
        assert "more than the limit" in refusal_of(tmp_path / name)


def test_a_full_temporary_folder_is_not_damage(tmp_path, monkeypatch):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(unpacking.tempfile, "TemporaryFile", Full)
    write(tmp_path, {"a.tgz": gzip.compress(tar_bytes(SLICES))})
    assert "TMPDIR" in refusal_of(tmp_path / "a.tgz", AccessError)
