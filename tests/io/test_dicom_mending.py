"""Imperfect series that are read all the same, and true causes for those that are not."""

import errno
import zlib

import imagecodecs
import numpy as np
import pytest
from dicom_writer import encapsulated, multiframe, save, slices
from pydicom import uid

from gpucad import RefusedError, Scan, read_scan, score_calcium
from gpucad.errors import AccessError
from gpucad.io.dicom.files import Source
from gpucad.io.dicom.headers import USUAL_HEADER_BYTES
from gpucad.scan import axial_affine, regrid

COUNT = 40
VOXELS = np.random.default_rng(0).integers(-1000, 1000, (COUNT, 8, 10)).astype(np.int16)
SCAN = Scan(VOXELS, axial_affine((3, 0.7, 0.6), (-10, 20, 100)))
SAME = {"study": "1.2.3", "SeriesInstanceUID": "1.2.4", "FrameOfReferenceUID": "1.2.5"}


def clean(scan=SCAN, **tags):
    return slices(scan, **SAME | tags)


def others(first, count, step=1.0, numbered_from=COUNT + 1, scan=SCAN, **tags):
    """More images in the series, from the level `first` on."""
    shape = (max(count, 2), *scan.voxels.shape[1:])
    more = Scan(np.resize(scan.voxels[-1], shape) + np.int16(7), regrid(scan.affine, (first, 0, 0), (step, 1, 1)))
    datasets = clean(more, **tags)[:count]
    for number, dataset in enumerate(datasets, numbered_from):
        dataset.InstanceNumber = number
    return datasets


def assert_clean(folder, *flags, **options):
    found = read_scan(folder, **options)
    np.testing.assert_array_equal(found.voxels, VOXELS)
    np.testing.assert_allclose(found.affine, SCAN.affine, atol=1e-4)
    assert ([flag.code for flag in found.info.flags], len(found.info.frames)) == (list(flags), COUNT)
    return found


EXTRAS = {
    "a level twice": (8, 1),
    "a level twice, nearly": (8.1, 1),
    "the top level twice": (COUNT - 1, 1),
    "part of a second acquisition": (10, 12),
    "the same between the levels": (10.5, 12),
    "the same at half the increment": (10, 25, 0.5),
    "a second acquisition far above": (COUNT + 30, 10),
    "a stray far above": (COUNT + 19, 1),
    "a stray just above": (COUNT + 2, 1),
    "strays below": (-9.3, 2),
    "an end slice too near": (COUNT - 0.6, 1),
    "an end slice too far": (-1.6, 1),
    "end slices at twice the increment": (COUNT + 1, 3, 2),
}


@pytest.mark.parametrize("told", [{}, {"AcquisitionNumber": 2, "numbered_from": 1}])
@pytest.mark.parametrize("extra", EXTRAS)
def test_repeats_and_strays_are_left_out(tmp_path, extra, told):
    save(clean() + others(*EXTRAS[extra], **told), tmp_path)
    assert_clean(tmp_path, *["slices_left_out"] * (extra != "a second acquisition far above"))


def test_repeats_that_nothing_parts_are_for_review(tmp_path):
    save(clean() + others(10, 12, numbered_from=11), tmp_path)
    assert {flag.code: flag.review for flag in read_scan(tmp_path).info.flags}["acquisitions_mixed"]


def test_end_slices_with_another_field_of_view(tmp_path):
    save(clean() + others(COUNT, 3, PixelSpacing=[1, 1]), tmp_path)
    assert_clean(tmp_path, "slices_left_out")


def test_a_whole_acquisition_is_preferred_to_an_earlier_abandoned_one(tmp_path):
    whole = clean(AcquisitionNumber=2)
    save(others(0, 12, numbered_from=1, AcquisitionNumber=1) + whole, tmp_path)
    assert_clean(tmp_path, "slices_left_out")


@pytest.mark.parametrize("count", [COUNT, COUNT - 3])
def test_a_second_acquisition_between_the_levels_is_not_woven_in(tmp_path, count):
    save(
        clean(AcquisitionNumber=1, SliceThickness=3) + others(0.5, count, AcquisitionNumber=2, SliceThickness=3),
        tmp_path,
    )
    assert_clean(tmp_path)


def test_interleaved_passes_of_thin_slices_are_one_volume(tmp_path):
    datasets = clean(SliceThickness=3)
    for level, dataset in enumerate(datasets):
        dataset.AcquisitionNumber = 1 + level % 2
    save(datasets, tmp_path)
    assert_clean(tmp_path)


def test_a_second_acquisition_a_little_further_on_is_no_lack_of_slices(tmp_path):
    save(clean(AcquisitionNumber=1) + others(COUNT + 7, 6, numbered_from=1, AcquisitionNumber=2), tmp_path)
    found = read_scan(tmp_path)
    np.testing.assert_array_equal(found.voxels[:COUNT], VOXELS)
    assert found.info.missing_slices == tuple(range(COUNT, COUNT + 13))


def test_overlapping_acquisitions_complete_each_other(tmp_path):
    first, second = clean(AcquisitionNumber=1)[:28], others(18, 10, numbered_from=19, AcquisitionNumber=2)
    save(first + second + clean(AcquisitionNumber=2)[28:], tmp_path)
    assert_clean(tmp_path, "slices_left_out")


def test_a_level_twice_among_files_numbered_in_no_order(tmp_path):
    datasets = clean(AcquisitionTime="1200")
    for dataset, number in zip(datasets, np.random.default_rng(0).permutation(COUNT).tolist(), strict=True):
        dataset.InstanceNumber = number
    save(datasets + others(8, 1, AcquisitionTime="1201"), tmp_path)
    assert_clean(tmp_path, "slices_left_out")


def test_a_short_plain_scan_within_a_long_one_with_contrast(tmp_path):
    save(clean() + others(-30, 100, ContrastBolusAgent="iohexol"), tmp_path)
    assert_clean(tmp_path)


@pytest.mark.parametrize("level", [0, 12, COUNT])
@pytest.mark.parametrize(
    "tags",
    [
        {"ImageType": r"DERIVED\SECONDARY\SCREEN SAVE"},
        {"ImageType": r"DERIVED\SECONDARY\DOSE_INFO"},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage},
        {"ImageType": r"DERIVED\SECONDARY\AXIAL\MIP"},
    ],
)
def test_a_screen_save_in_the_series(tmp_path, tags, level):
    save(clean() + others(level, 1, **tags), tmp_path)
    assert_clean(tmp_path)


def test_a_derived_image_numbered_among_the_originals_takes_no_level(tmp_path):
    datasets = clean()
    for dataset in datasets[13:]:
        dataset.InstanceNumber += 1
    save(datasets + others(12, 1, numbered_from=14, ImageType=r"DERIVED\SECONDARY"), tmp_path)
    assert_clean(tmp_path, "slices_left_out")


def test_a_whole_volume_stored_as_secondary_captures(tmp_path):
    save(clean(SOPClassUID=uid.SecondaryCaptureImageStorage), tmp_path)
    assert_clean(tmp_path)


@pytest.mark.parametrize("also", [None, "SeriesNumber", "FrameOfReferenceUID", "folder"])
def test_a_series_uid_on_each_slice(tmp_path, also):
    datasets = clean() + others(0, COUNT, ConvolutionKernel="B70f")
    for number, dataset in enumerate(datasets, 1):
        dataset.SeriesInstanceUID = uid.generate_uid()
        if also in ("SeriesNumber", "FrameOfReferenceUID"):
            setattr(dataset, also, str(number))
        (path,) = save([dataset], tmp_path / (str(number) if also == "folder" else "all"))
        if number == COUNT:
            top = path
    assert_clean(tmp_path)
    top.write_bytes(top.read_bytes()[:-170])
    with pytest.raises(RefusedError, match="cut off"):
        read_scan(tmp_path)


@pytest.mark.parametrize("uid_of", [lambda z: f"1.2.{z // 16}", lambda z: f"1.2.{int(z == 9)}", lambda z: ""])
def test_a_series_uid_on_each_slab_on_one_slice_or_on_none(tmp_path, uid_of):
    datasets = clean()
    for z, dataset in enumerate(datasets):
        dataset.SeriesInstanceUID = uid_of(z)
    save(datasets, tmp_path)
    assert_clean(tmp_path)


@pytest.mark.parametrize(
    ("sets", "text"),
    [
        (["", "ISO 2022 IR 87"], "心臓 カルシウム 5%"),
        (["ISO 2022 IR 13", "ISO 2022 IR 87"], "ｶﾙｼｳﾑ 心臓"),
        (["ISO 2022 IR 6", "ISO 2022 IR 149"], "심장"),
        (["ISO 2022 IR 100", "ISO 2022 IR 144"], "Herz ä сердце"),
    ],
)
@pytest.mark.parametrize("form", [list, multiframe])
def test_iso_2022_text(tmp_path, sets, text, form):
    save(form(clean(SpecificCharacterSet=sets, SeriesDescription=text, ImageComments=text, PatientName=text)), tmp_path)
    assert assert_clean(tmp_path, series=text).info.description == text


def jpeg_xl(bits):
    return lambda plane: imagecodecs.jpegxl_encode(plane & (2**bits - 1), lossless=True, bitspersample=bits, effort=1)


SIGNED = {"PixelRepresentation": 1, "RescaleIntercept": 0}


@pytest.mark.parametrize(
    ("syntax", "encode", "tags"),
    [
        ("1.2.840.10008.1.2.4.110", jpeg_xl(12), {}),
        ("1.2.840.10008.1.2.4.110", jpeg_xl(12), SIGNED),
        ("1.2.840.10008.1.2.4.110", jpeg_xl(16), SIGNED),
        ("1.2.840.10008.1.2.4.112", jpeg_xl(16), {"LossyImageCompression": "00"}),
        ("1.2.840.10008.1.2.1.98", np.ndarray.tobytes, SIGNED),
        ("1.2.840.10008.1.2.8.1", lambda plane: zlib.compress(plane)[2:-4], {}),
    ],
)
@pytest.mark.parametrize("form", [list, multiframe])
def test_encodings_that_pydicom_lacks(tmp_path, syntax, encode, tags, form):
    last = save(encapsulated(form(clean(**tags)), syntax, encode), tmp_path)[-1]
    assert_clean(tmp_path)
    last.write_bytes(last.read_bytes()[:-40])
    with pytest.raises(RefusedError, match="cut off"):
        read_scan(tmp_path)


def in_syntax(syntax):
    return lambda dataset: encapsulated([dataset], syntax, np.ndarray.tobytes)


def without(keyword, **tags):
    return lambda dataset: (delattr(dataset, keyword), dataset.update(tags))


@pytest.mark.parametrize("which", [slice(None), slice(20, 21)], ids=["all", "one"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (in_syntax(uid.MPEG4HP41), "syntax MPEG-4"),
        (in_syntax("1.2.752.24.3.7.7"), "syntax 1.2.752.24.3.7.7"),
        (without("PixelData"), "a header and no pixel data"),
        (without("PixelData", FloatPixelData=bytes(320)), "floating-point"),
        (without("PixelData", PixelDataProviderURL="x"), "only a link"),
        (without("ImagePositionPatient"), "no position"),
        (without("PixelSpacing"), "no pixel size"),
        (without("SamplesPerPixel", SamplesPerPixel=3), "colour"),
        (without("BitsAllocated", BitsAllocated=12), "in 12 bits"),
    ],
)
def test_what_cannot_be_read_is_not_called_damaged_or_missing(tmp_path, change, cause, which):
    datasets = clean()
    for dataset in datasets[which]:
        change(dataset)
    save(datasets, tmp_path)
    with pytest.raises(RefusedError, match=cause) as refusal:
        read_scan(tmp_path, purpose="vessels")
    message = str(refusal.value).replace(str(tmp_path), "")
    assert "damaged" not in message
    assert "missing" not in message


def test_headers_of_any_length(tmp_path):
    datasets = clean()
    for z, dataset in enumerate(datasets):  # They end all round the size that is first read.
        dataset.add_new(0x00091001, "OB", bytes(USUAL_HEADER_BYTES - 20 * z - 200))
    save(datasets, tmp_path)
    assert_clean(tmp_path)


def test_a_web_page_saved_as_a_slice(tmp_path):
    save(clean(), tmp_path)
    (tmp_path / "41.dcm").write_text("<html>\n<h1>Sign in</h1>")
    with pytest.raises(RefusedError, match="is not DICOM"):
        read_scan(tmp_path)


def test_an_unreadable_series_does_not_stop_another(tmp_path):
    video = others(0, 4, SeriesInstanceUID="1.9") + others(0, 3, SeriesInstanceUID="1.9")
    save(clean() + encapsulated(video, uid.MPEG4HP41, np.ndarray.tobytes), tmp_path)
    assert_clean(tmp_path)
    (cut,) = save(others(0, 1, SeriesInstanceUID="1.8"), tmp_path)
    cut.write_bytes(cut.read_bytes()[:-185])
    assert_clean(tmp_path, "unread_files")


@pytest.mark.parametrize("spared", [0, 1], ids=["header", "pixels"])
def test_a_withheld_file_is_not_called_damaged(tmp_path, monkeypatch, spared):
    withheld, opened, really_open = save(clean(), tmp_path)[5], [], Source.open

    def open_or_fail(source):
        opened.append(source.path)
        if source.path == str(withheld) and opened.count(source.path) > spared:
            raise OSError(errno.EIO, "Input/output error")
        return really_open(source)

    monkeypatch.setattr(Source, "open", open_or_fail)
    with pytest.raises(AccessError, match="Input/output error"):
        read_scan(tmp_path)


@pytest.mark.parametrize("lost", [slice(10, 20), slice(5, 35, 2), slice(15, 30)])
def test_lost_slices_are_still_called_missing(tmp_path, lost):
    for path in save(clean(), tmp_path)[lost]:
        path.unlink()
    with pytest.raises(RefusedError, match="slices are missing"):
        read_scan(tmp_path)


def test_a_gap_next_to_the_end_slice_is_kept_as_a_gap(tmp_path):
    save(clean(), tmp_path)[-2].unlink()
    assert read_scan(tmp_path).info.missing_slices == (COUNT - 2,)


@pytest.mark.parametrize("step", [1.76, 2, 0.5])
def test_two_increments_are_not_missing_slices(tmp_path, step):
    save(clean() + others(COUNT - 1 + step, 12, step), tmp_path)
    found = read_scan(tmp_path)
    np.testing.assert_array_equal(found.voxels[:COUNT], VOXELS)
    assert (found.info.missing_slices[0], "unevenly" in found.info.gap_cause) == (COUNT, True)
    with pytest.raises(RefusedError, match="unevenly placed"):
        read_scan(tmp_path, purpose="vessels")


def test_another_increment_is_refused_only_in_the_heart(tmp_path, chest, scored):
    scan, wide = chest[0], {"BitsStored": 16, "PixelRepresentation": 1}
    save(clean(scan, **wide) + others(len(scan.voxels) + 0.5, 6, 1.5, 47, scan, **wide), tmp_path / "above")
    result = score_calcium(tmp_path / "above", backend="cpu")
    assert result.agatston == pytest.approx(scored.agatston)
    assert "unusable_slice" in [flag.code for flag in result.flags]
    datasets = clean(scan, **wide)
    for z, dataset in enumerate(datasets[30:], 1):
        dataset.ImagePositionPatient[2] = round(dataset.ImagePositionPatient[2] - z * 0.9, 3)
    save(datasets, tmp_path / "within")
    with pytest.raises(RefusedError, match="through the heart, is unevenly placed"):
        score_calcium(tmp_path / "within", backend="cpu")
