"""Every way that a volume's voxels are stored: read when whole, and refused when not."""

import builtins
import bz2
import errno
import gzip
import os
import sys
import zlib

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from gpucad import RefusedError, read_scan
from gpucad.errors import AccessError
from gpucad.io.fingerprint import stamp
from gpucad.io.volumes import data_files, is_volume_file, stem_of

VOXELS = np.random.default_rng(0).normal(0, 20, (12, 50, 61)).astype("<i2")
RAW = VOXELS.tobytes()
NRRD = (
    "NRRD0005\n# a: comment\ntype: short\ndimension: 3\nspace: LPS\nsizes: 61 50 12\nendian: little\nnote:=a: b\n"
    "space directions: (0.5,0,0) (0,0.5,0) (0,0,2)\n"
)
META = (
    "NDims = 3\nDimSize = 61 50 12\nElementType = MET_SHORT\nElementSpacing = 0.5 0.5 2\n"
    "TransformMatrix = 1 0 0 0 1 0 0 0 1\n"
)
TEXT = " ".join(map(str, VOXELS.ravel())).encode() + b"\n"


def in_parts(pack, data):
    return b"".join(pack(data[at : at + 20_000]) for at in range(0, len(data), 20_000)) + pack(b"")


def nifti(kind=nibabel.Nifti1Image):
    return kind(VOXELS.T, np.diag([-0.5, -0.5, 2, 1]))


def nrrd(fields, data):
    return {"a.nrrd": f"{NRRD}{fields}\n\n".encode() + data}


def nhdr(fields, files):
    return {"a.nhdr": f"{NRRD}{fields}\n".encode(), **files}


def mhd(fields, files):
    return {"a.mhd": f"{META}{fields}\n".encode(), **files}


def pair(header="a.hdr", image="a.img", kind=nibabel.Nifti1Pair):
    files = {header: nifti(kind).header.binaryblock, image: RAW}
    return {name: gzip.compress(data) if name.endswith(".gz") else data for name, data in files.items()}


def slices(pack=bytes):
    return {f"s {k + 1:02d}.bin": pack(plane.tobytes()) for k, plane in enumerate(VOXELS)}


CHECKSUMMED = {
    "nii.gz": {"a.nii.gz": gzip.compress(nifti().to_bytes())},
    "nii.gz in stored blocks": {"a.nii.gz": gzip.compress(nifti().to_bytes(), 0)},
    "nii.gz by bgzip": {"a.nii.gz": in_parts(gzip.compress, nifti().to_bytes())},
    "nii.gz named nii": {"a.nii": gzip.compress(nifti().to_bytes())},
    "gzipped pair": pair("a.hdr.gz", "a.img.gz"),
    "half-gzipped pair": pair("a.hdr", "a.img.gz"),
    "nrrd gzip": nrrd("encoding: gzip", gzip.compress(RAW)),
    "nrrd bzip2": nrrd("encoding: bz2", in_parts(bz2.compress, RAW)),
    "nhdr gzip": nhdr("encoding: gz\nbyte skip: 3\ndata file: b.gz", {"b.gz": gzip.compress(b"abc" + RAW)}),
    "nhdr from the end": nhdr("encoding: gz\nbyteskip: -1\ndatafile: b.gz", {"b.gz": gzip.compress(b"abc" + RAW)}),
    "mha": {"a.mha": f"{META}CompressedData = True\nElementDataFile = LOCAL\n".encode() + zlib.compress(RAW)},
    "zraw": mhd("CompressedData = True\nElementDataFile = b.zraw", {"b.zraw": zlib.compress(RAW)}),
    "raw gzipped later": mhd("ElementDataFile = b.raw", {"b.raw.gz": gzip.compress(RAW)}),
    "zraw slices": mhd("CompressedData = True\nElementDataFile = s %02d.bin 1 12 1", slices(zlib.compress)),
}
PLAIN = {
    "nii": {"a.nii": nifti().to_bytes()},
    "nii named nii.gz": {"a.nii.gz": nifti().to_bytes()},
    "pair": pair(),
    "NIfTI-2 pair in capitals": pair("A.HDR", "A.IMG", nibabel.Nifti2Pair),
    "nrrd raw": nrrd("encoding: raw", RAW),
    "nrrd hex": nrrd("encoding: hex", RAW.hex("\n", 35).encode()),
    "nrrd text": nrrd("encoding: ASCII", TEXT),
    "nhdr after lines": nhdr("encoding: raw\nline skip: 2\nbyte skip: 1\ndata file: b", {"b": b"one\ntwo\n!" + RAW}),
    "nhdr list": nhdr("encoding: raw\ndata file: LIST 2\n" + "\n".join(slices()), slices()),
    "nhdr pattern": nhdr("encoding: raw\ndata file: s %02d.bin 1 12 1", slices()),
    "mhd big-endian": mhd("ElementByteOrderMSB = True\nElementDataFile = b c", {"b c": VOXELS.byteswap().tobytes()}),
    "mhd after a header": mhd("HeaderSize = 5\r\nElementDataFile = b.raw\r", {"b.raw": b"12345" + RAW}),
    "mhd list": mhd("ElementDataFile = LIST\n" + "\n".join(slices()), slices()),
    "mhd text": mhd("BinaryData = False\nElementDataFile = b.txt", {"b.txt": TEXT}),
}
FORMS = CHECKSUMMED | PLAIN


def written(folder, files):
    """The header's path, and that of the last file of voxels."""
    for name, data in files.items():
        (folder / name).write_bytes(data)
    paths = [folder / name for name in files]
    return paths[0], paths[-1]


@pytest.mark.parametrize("form", FORMS)
def test_whole_files(tmp_path, form):
    header, _ = written(tmp_path, FORMS[form])
    scan = read_scan(header)
    np.testing.assert_array_equal(scan.voxels, VOXELS)
    np.testing.assert_allclose(scan.affine[2::-1, :3], np.diag([2, 0.5, 0.5]))
    assert (scan.info.flags, stem_of(header).lower()) == ((), "a")
    assert [path.name for path in data_files(header)] == list(FORMS[form])[1:]


@pytest.mark.parametrize("form", CHECKSUMMED)
def test_damage_to_a_compressed_stream_is_always_seen(tmp_path, form):
    header, last = written(tmp_path, FORMS[form])
    whole = last.read_bytes()
    places = np.linspace(0.03, 0.9, 8) * len(whole)
    zeroed = [whole[:at] + bytes(256) + whole[at + 256 :] for at in places.astype(int)]
    flipped = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in [*places.astype(int), len(whole) - 3]]
    for data in [*zeroed, *flipped, whole[:-1], whole[:-4]]:
        last.write_bytes(data)
        with pytest.raises(RefusedError, match="damaged"):
            read_scan(header)


@pytest.mark.parametrize("form", FORMS)
def test_cut_off_data(tmp_path, form):
    header, last = written(tmp_path, FORMS[form])
    for data in (last.read_bytes()[:-100], b""):
        last.write_bytes(data)
        with pytest.raises(RefusedError, match="cut off"):
            read_scan(header)


@pytest.mark.parametrize(("encoding", "pack"), [("raw", bytes), ("gzip", gzip.compress)])
def test_padding_may_follow_the_voxels_but_not_more_of_them(tmp_path, encoding, pack):
    header, _ = written(tmp_path, nrrd(f"encoding: {encoding}", pack(RAW) + b"\n" + bytes(511)))
    np.testing.assert_array_equal(read_scan(header).voxels, VOXELS)
    written(tmp_path, nrrd(f"encoding: {encoding}", pack(RAW * 2)))
    with pytest.raises(RefusedError, match="more data than its header describes"):
        read_scan(header)


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr", "a.mha", "a.mhd", "a.hdr", "a.img", "a.img.gz"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i4", "u8", "f4", "f8"])
def test_what_itk_writes(tmp_path, name, dtype):
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS[:3].astype(dtype)), tmp_path / name, useCompression=True)
    found = read_scan(tmp_path / name).voxels
    assert found.dtype == dtype and np.array_equal(found, VOXELS[:3].astype(dtype))


@pytest.mark.parametrize("form", [form for form, files in FORMS.items() if len(files) > 1])
def test_a_detached_data_file_counts_in_the_stamp_and_is_named_when_missing(tmp_path, form):
    header, last = written(tmp_path, FORMS[form])
    before = stamp(header)
    os.utime(last, (1, 1))
    assert stamp(header) != before
    last.unlink()
    with pytest.raises(RefusedError, match=r"its data file .* is missing"):
        read_scan(header)


def test_an_img_is_a_volume_only_beside_its_header(tmp_path):
    header, image = written(tmp_path, pair())
    assert is_volume_file(image) and stamp(image) == stamp(header)
    header.unlink()
    assert not is_volume_file(image)


def test_another_kind_of_hdr_is_not_called_damaged(tmp_path):
    header, _ = written(tmp_path, {"a.hdr": b"!INTERFILE :=\n!name of data file := a.img\n", "a.img": RAW})
    with pytest.raises(RefusedError, match="not NIfTI or Analyze"):
        read_scan(header)


@pytest.mark.parametrize("form", ["nii.gz", "pair", "nrrd gzip", "zraw"])
def test_a_withheld_file_is_not_called_damaged(tmp_path, monkeypatch, form):
    header, last = written(tmp_path, FORMS[form])

    def withhold(path, *arguments, real=open, **options):
        if path == last:
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, *arguments, **options)

    monkeypatch.setattr(builtins, "open", withhold)
    with pytest.raises(AccessError, match="Permission denied"):
        read_scan(header)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
def test_latin_1_names(tmp_path):
    folder = tmp_path / os.fsdecode(b"M\xfcller")
    folder.mkdir()
    files = {"a.mhd": META.encode() + b"ElementDataFile = \xe9.raw\n", os.fsdecode(b"\xe9.raw"): RAW}
    for form in (files, FORMS["nrrd gzip"], FORMS["nii.gz"]):
        np.testing.assert_array_equal(read_scan(written(folder, form)[0]).voxels, VOXELS)
