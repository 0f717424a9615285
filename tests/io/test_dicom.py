import shutil
import zipfile
from dataclasses import replace

import gdcm
import numpy as np
import pytest
from dicom_writer import multiframe, save, slices
from pydicom import Dataset, uid
from pydicom.fileset import FileSet
from scipy.spatial.transform import Rotation

from gpucad import RefusedError, Scan, read_scan
from gpucad.io.dicom.files import sources_under
from gpucad.io.dicom.headers import read_headers
from gpucad.io.dicom.pixels import read_pixels
from gpucad.scan import axial_affine

VOXELS = np.random.default_rng(0).integers(-1000, 1000, (24, 40, 48)).astype(np.int16) * 2 // 4 * 2
SCAN = Scan(VOXELS, axial_affine((3, 0.7, 0.6), (-10, 20, 100)))


def assert_reads_as(path, scan=SCAN, **options):
    found, expected = read_scan(path, **options).canonical(), scan.canonical()
    np.testing.assert_array_equal(found.voxels, expected.voxels)
    np.testing.assert_allclose(found.affine, expected.affine, atol=1e-4)
    return found


@pytest.mark.parametrize("syntax", [uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless])
def test_compressed(tmp_path, syntax):
    datasets = slices(SCAN)
    for dataset in datasets:
        dataset.compress(syntax)
    save(datasets, tmp_path)
    assert_reads_as(tmp_path)


def test_jpeg_lossless(tmp_path):
    for path in save(slices(SCAN), tmp_path):
        reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
        reader.SetFileName(str(path))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
    assert assert_reads_as(tmp_path).info.frames[0].syntax == uid.JPEGLosslessSV1


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian]
)
def test_other_encodings(tmp_path, syntax):
    datasets = slices(SCAN)
    for dataset in datasets:
        dataset.file_meta.TransferSyntaxUID = syntax
        if not syntax.is_little_endian:
            dataset.PixelData = np.frombuffer(dataset.PixelData, "u2").byteswap().tobytes()
    save(datasets, tmp_path)
    assert_reads_as(tmp_path)


def test_files_with_no_preamble(tmp_path):
    for number, dataset in enumerate(slices(SCAN)):
        del dataset.file_meta
        dataset.save_as(tmp_path / str(number), implicit_vr=True, little_endian=True)
    assert_reads_as(tmp_path)


@pytest.mark.parametrize(
    "sop_class", [uid.EnhancedCTImageStorage, uid.XRay3DAngiographicImageStorage, uid.EnhancedMRImageStorage]
)
def test_multiframe_in_any_order(tmp_path, sop_class):
    (path,) = save(multiframe(slices(SCAN)[::-1], sop_class), tmp_path)
    assert_reads_as(path)


@pytest.mark.parametrize("turn", [(0, 0, 180), (0, 180, 0), (0, 0, 90), (90, 0, 0), (10, -7, 20)])
def test_any_patient_position(tmp_path, turn):
    turned = np.eye(4)
    turned[:3, :3] = Rotation.from_euler("xyz", turn, degrees=True).as_matrix()
    scan = Scan(VOXELS, turned @ SCAN.affine)
    save(slices(scan), tmp_path)
    assert_reads_as(tmp_path, scan)


def test_gantry_tilt_becomes_shear(tmp_path):
    affine = SCAN.affine.copy()
    affine[:3, 1] = 0.7 * np.array([0, np.cos(0.3), np.sin(0.3)])
    save(slices(Scan(VOXELS, affine)), tmp_path)
    assert_reads_as(tmp_path, Scan(VOXELS, affine))


def test_rescale_by_slice_and_junk_in_spare_bits(tmp_path):
    datasets = slices(SCAN)
    halved = slices(SCAN, RescaleSlope=2, RescaleIntercept=-2000)
    for z in (3, 4):
        datasets[z].update({key: halved[z][key].value for key in ("PixelData", "RescaleSlope", "RescaleIntercept")})
    datasets[7].PixelData = (np.frombuffer(datasets[7].PixelData, "u2") | 0xA000).tobytes()
    save(datasets, tmp_path)
    assert_reads_as(tmp_path)


@pytest.mark.parametrize("padding", [63536, 5000])
def test_bright_padding_becomes_air(tmp_path, padding):
    datasets = slices(SCAN, BitsStored=16, HighBit=15)
    for dataset in datasets:
        dataset.add_new("PixelPaddingValue", "US", padding)
        dataset.PixelData = np.uint16(padding).tobytes() + dataset.PixelData[2:]
    save(datasets, tmp_path)
    expected = VOXELS.copy()
    expected[:, 0, 0] = -1024
    assert_reads_as(tmp_path, replace(SCAN, voxels=expected))


def test_clutter_copies_localisers_and_broken_private_tags(tmp_path):
    datasets = slices(SCAN)
    for dataset in datasets:
        dataset.add_new(0x00091001, "UN", b"\xfe\xff\x00\xe0\xff\xff\xff\x7f")
    same = {"study": datasets[0].StudyInstanceUID, "SeriesInstanceUID": datasets[0].SeriesInstanceUID}
    side_on = Scan(VOXELS[:2], SCAN.affine[:, [1, 0, 2, 3]])
    paths = save([*datasets, *slices(side_on, **same)[:1], *slices(SCAN, **same)[5:7]], tmp_path)
    save(slices(SCAN, **same, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[:1], tmp_path)
    shutil.copy(paths[3], tmp_path / "copy of one")
    for name, content in (("notes.txt", b"hello"), ("._a.dcm", b"\0\5\26\7"), ("empty", b"")):
        (tmp_path / name).write_bytes(content)
    assert_reads_as(tmp_path)


def test_zip_and_dicomdir(tmp_path):
    files = FileSet()
    for dataset in slices(SCAN, AccessionNumber="1", StudyDescription="x"):
        dataset.file_meta.MediaStorageSOPClassUID, dataset.file_meta.MediaStorageSOPInstanceUID = (
            dataset.SOPClassUID,
            dataset.SOPInstanceUID,
        )
        files.add(dataset)
    files.write(tmp_path / "disc")
    assert_reads_as(tmp_path / "disc" / "DICOMDIR")
    assert_reads_as(shutil.make_archive(tmp_path / "study", "zip", tmp_path / "disc"))
    assert zipfile.is_zipfile(tmp_path / "study.zip")


@pytest.mark.parametrize("tag", ["NominalPercentageOfCardiacPhase", "ImageComments", None])
def test_phases_within_one_series(tmp_path, tag):
    same = {"study": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    for phase, scan in ((75, SCAN), (35, replace(SCAN, voxels=VOXELS + 2))):
        datasets = slices(scan, **same, **({tag: phase if "Nominal" in tag else f"BestDiast {phase} %"} if tag else {}))
        for dataset in datasets:
            dataset.InstanceNumber += 100 * (phase == 35)
        save(datasets, tmp_path)
    assert_reads_as(tmp_path)


def test_the_best_series_is_chosen_and_can_be_overridden(tmp_path):
    study, other = uid.generate_uid(), replace(SCAN, voxels=VOXELS + 2)
    save(slices(SCAN, study, SeriesNumber=5, ConvolutionKernel="B35f"), tmp_path / "a")
    save(slices(other, study, SeriesNumber=1, ConvolutionKernel="B70f", SeriesDescription="Lung"), tmp_path / "b")
    save(slices(other, study, SeriesNumber=2, ContrastBolusAgent="iohexol"), tmp_path / "c")
    save(slices(Scan(VOXELS, axial_affine((5, 0.7, 0.6))), study, SeriesNumber=3), tmp_path / "d")
    save(slices(Scan(VOXELS, SCAN.affine[[0, 2, 1, 3]]), study, SeriesNumber=4), tmp_path / "e")
    assert "soft kernel B35f): choice 1 of 5" in assert_reads_as(tmp_path).info.series_choice
    for series in ("1", "lung"):
        assert_reads_as(tmp_path, other, series=series)
    with pytest.raises(RefusedError, match="Choose from: series"):
        read_scan(tmp_path, series="9")
    save(slices(SCAN), tmp_path / "another patient")
    with pytest.raises(RefusedError, match="2 studies"):
        read_scan(tmp_path)


@pytest.mark.parametrize("syntax", [None, uid.JPEGLSLossless])
@pytest.mark.parametrize("kept", [140, 400, 700, -300])
def test_a_cut_off_last_slice_is_refused(tmp_path, kept, syntax):
    datasets = slices(SCAN)
    if syntax:
        datasets[-1].compress(syntax)
    last = save(datasets, tmp_path)[-1]
    last.write_bytes(last.read_bytes()[:kept])
    with pytest.raises(RefusedError, match=f"{last.name} is cut off"):
        read_scan(tmp_path)


def test_a_missing_slice_keeps_the_others_in_place(tmp_path):
    save(slices(SCAN), tmp_path)[9].unlink()
    scan = read_scan(tmp_path)
    assert scan.info.missing_slices == (9,)
    np.testing.assert_array_equal(scan.voxels[10:], VOXELS[10:])


def test_a_huge_claim_is_refused_before_memory_is_taken(tmp_path):
    save(slices(SCAN, Rows=60000, Columns=60000), tmp_path)
    with pytest.raises(RefusedError, match="past the limit"):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    ("tags", "factor"),
    [
        ({"CalciumScoringMassFactorPatient": 0.8}, 0.8),
        ({"CalciumScoringMassFactorDevice": [0.7, 0.75, 0.9]}, 0.75),
        ({}, None),
    ],
)
def test_mass_factor(tmp_path, tags, factor):
    save(slices(SCAN, SpecificCharacterSet="ISO_IR 192", SeriesDescription="Herz nativ ä", **tags), tmp_path)
    info = read_scan(tmp_path).info
    assert (info.mass_factor, info.description) == (factor, "Herz nativ ä")


def test_a_report_beside_the_images_is_not_taken_for_damage(tmp_path):
    datasets, report = slices(SCAN), Dataset()
    report.update({"SOPClassUID": uid.BasicTextSRStorage, "SOPInstanceUID": uid.generate_uid(), "Modality": "SR"})
    report.file_meta = datasets[0].file_meta.copy()
    save([report, *datasets], tmp_path)
    assert_reads_as(tmp_path)


@pytest.mark.parametrize(
    ("case", "hu"),
    [
        ("q06", (-1024, 1839)),
        ("q07", (-888, 85)),
        ("q08", (-2000, 1896)),
        ("q11", (-1011, 1243)),
        ("q12", (-1024, 1186)),
    ],
)
def test_real_quirks_decode(data, case, hu):
    frames, damaged = read_headers(sources_under(next((data / "dicom-quirks").glob(f"{case}*"))))
    voxels = read_pixels([frame for frame in frames if "LOCALIZER" not in frame.tags["ImageType"]])
    assert (voxels.min(), voxels.max(), damaged) == (*hu, [])


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("q03", "not Hounsfield"),
        ("q04", "not a volume"),
        ("q05", "1 slice is missing"),
        ("q06", "no heart"),
        ("q07", "no heart"),
        ("q08", "single slice"),
        ("q09", "not Hounsfield"),
        ("q10", "gap of 202.5 mm"),
        ("q11", "single slice"),
        ("q12", "single slice"),
    ],
)
def test_real_quirks_are_refused_with_the_cause(data, cli, tmp_path, case, cause):
    status, _, error = cli("calcium", "score", next((data / "dicom-quirks").glob(f"{case}*")), "-o", tmp_path)
    assert (status, cause in error, error.count("\n")) == (3, True, 1), error
