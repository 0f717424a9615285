import json
import shutil
import subprocess
from dataclasses import replace

import highdicom as hd
import numpy as np
import pytest
from dicom_writer import multiframe, save, slices
from pydicom import Dataset, config, uid
from scipy.spatial.transform import Rotation

from gpucad import read_scan, score_calcium
from gpucad.calcium.scoring import Rule
from gpucad.errors import AccessError, RefusedError
from gpucad.flag import Flag
from gpucad.report.calcium_dicom import dicom_objects
from gpucad.scan import regrid, transform
from gpucad.simulate.chest import simulate_chest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # pydicom's, about the faults that are put in.


def errors(path):
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    return {line for line in report.stderr.splitlines() if line.startswith("Error")}


@pytest.mark.parametrize("case", ["multiframe", "no calcium", "real"])
def test_objects_are_valid_and_equal_the_result(cli, chest, tmp_path, require, request, case):
    require(shutil.which("dciodvfy"), "dciodvfy, from dicom3tools")
    source, scan = tmp_path / "in", chest[0]
    if case == "real":
        source = request.getfixturevalue("data") / "ct/nlst-101287"
    else:
        datasets = slices(
            replace(scan, voxels=np.where(scan.voxels > 100, 60, scan.voxels)) if case == "no calcium" else scan
        )
        save(multiframe(datasets[::-1]) if case == "multiframe" else datasets, source)
    status, _, error = cli(
        "calcium", "score", source, "-o", tmp_path, "--outputs", "json,mask,dicom", "--mass-factor", "0.8"
    )
    assert status == 0, error
    assert (errors(tmp_path / "seg.dcm") | errors(tmp_path / "sr.dcm")) - errors(next(source.iterdir())) == set()

    result, mask = json.loads((tmp_path / "result.json").read_text()), read_scan(tmp_path / "labels.nii.gz")
    segmentation, frames = hd.seg.segread(tmp_path / "seg.dcm"), read_scan(source).info.frames
    uids, options = (
        [frame.tags["SOPInstanceUID"] for frame in frames],
        {"combine_segments": True, "assert_missing_frames_are_empty": True},
    )
    if case == "multiframe":
        pixels = segmentation.get_pixels_by_source_frame(uids[0], [frame.index + 1 for frame in frames], **options)
    else:
        pixels = segmentation.get_pixels_by_source_instance(uids, **options)
    np.testing.assert_array_equal(pixels, mask.voxels)
    assert pixels.any() == (case != "no calcium")

    content = hd.sr.srread(tmp_path / "sr.dcm").content
    total, *others, ascending, descending = content.get_image_measurement_groups()
    groups = [total, *content.get_volumetric_roi_measurement_groups(), *others]
    scores = {"Total": result, **result["arteries"], "aorta": result["aorta"], **result["valves"]}
    assert [group.tracking_identifier for group in groups] == list(scores)
    assert [m.value for m in total.get_measurements()][4:6] == pytest.approx(result["agatston_range"])
    for name, group in {"ascending": ascending, "descending": descending}.items():
        assert group.get_measurements()[0].value == result["anatomy"][f"{name}_diameter_mm"]
    for group, totals in zip(groups, scores.values(), strict=True):
        assert [m.value for m in group.get_measurements()][:3] == pytest.approx(
            [totals[key] for key in ("agatston", "volume_mm3", "mass_mg")]
        )


def test_dicom_output_needs_dicom_input(cli, chest, write_nifti, tmp_path):
    status, _, error = cli(
        "calcium", "score", write_nifti(chest[0], tmp_path / "s.nii.gz"), "-o", tmp_path, "--outputs", "json,dicom"
    )
    assert (status, "not DICOM" in error, (tmp_path / "result.json").exists()) == (3, True, True)


@pytest.fixture(scope="module")
def small():
    """Its frames do not end on a whole byte, and its lowest slices are clear of the heart."""
    scan = simulate_chest(1, (46, 128, 128), field_mm=210)[0]
    return replace(scan, voxels=np.pad(scan.voxels[:, :127, :125], ((6, 0), (0, 0), (0, 0)), "edge"))


def item(**tags):
    one = Dataset()
    one.update(tags)
    return one


def each(series, **tags):
    """Sets tags on every file. None removes one, and a function gives its value from the file's place."""
    for place, one in enumerate(series):
        for keyword, value in tags.items():
            one.pop(keyword, None)
            if value is not None:
                setattr(one, keyword, value(place) if callable(value) else value)
    return series


def turned(scan, about_x, about_z=0.0, decimals=6):
    """The slices are turned and the table is not, as by a tilted gantry."""
    affine = scan.affine.copy()
    affine[:3, 1:3] = Rotation.from_euler("xz", [about_x, about_z], degrees=True).as_matrix() @ affine[:3, 1:3]
    series = slices(replace(scan, affine=affine))
    return each(series, ImageOrientationPatient=np.round(series[0].ImageOrientationPatient, decimals).tolist())


def with_geometry_in_each_frame(series):
    (whole,) = multiframe(series, uid.LegacyConvertedEnhancedCTImageStorage)
    spacing = whole.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing
    whole.SharedFunctionalGroupsSequence = [Dataset()]
    for place, frame in enumerate(whole.PerFrameFunctionalGroupsSequence):
        frame.PlaneOrientationSequence = [item(ImageOrientationPatient=[1, place % 3 * 1e-6, 0, 0, 1, 0])]
        frame.PixelMeasuresSequence = [item(PixelSpacing=spacing)]
    return each([whole], SliceThickness=None)


def in_three_files(series):
    return [whole for start in range(3) for whole in multiframe(series[start::3][::-1])]


IMPERFECT = {
    "rounded orientations and no thickness": lambda scan: each(
        slices(scan), ImageOrientationPatient=lambda k: [1, k % 3 * 1e-6, 0, k % 2 * 1e-6, 1, 0], SliceThickness=None
    ),
    "tilt, rounded out of square, and a missing slice": lambda scan: [
        one for one in turned(scan, 9, 4, decimals=3) if one.InstanceNumber != 2
    ],
    "rows reversed": lambda scan: slices(
        replace(scan, voxels=scan.voxels[:, ::-1], affine=regrid(scan.affine, (0, 126, 0), (1, -1, 1)))
    ),
    "odd values": lambda scan: each(
        slices(scan),
        PatientSex="U",
        PatientBirthDate="00000000",
        PatientName="A^B^C^D^E^F\\G\x1b",
        PatientAge="67",
        StudyDate="2020-02-30",
        StudyTime="25:00",
        StudyDescription="long " * 20,
        AccessionNumber="0123456789abcdef0123",
        Manufacturer="M" * 70,
        SliceThickness=0,
        LossyImageCompression="",
        ReferencedStudySequence=[item(ReferencedSOPClassUID="1.2.840.10008.3.1.2.3.1", ReferencedSOPInstanceUID="")],
        ProcedureCodeSequence=[item(CodeValue="", CodeMeaning="CT"), Dataset()],
    ),
    "anonymised": lambda scan: each(
        slices(scan),
        SOPClassUID="2.25.12345",
        PatientIdentityRemoved="YES",
        PatientSpeciesDescription="",
        ClinicalTrialSiteName="Site",
        ClinicalTrialTimePointDescription="Baseline",
        FrameOfReferenceUID="",
        **dict.fromkeys(("StudyInstanceUID", "PatientName", "PatientID", "PatientBirthDate", "StudyDate", "StudyID")),
    ),
    "no frame of reference or series": lambda scan: each(slices(scan), FrameOfReferenceUID=None, SeriesInstanceUID=""),
    "a series and a frame of reference for each slice": lambda scan: each(
        slices(scan), SeriesInstanceUID=lambda k: f"2.25.1{k}", FrameOfReferenceUID=lambda k: f"2.25.2{k}"
    ),
    "several enhanced files": lambda scan: in_three_files(slices(scan)),
    "legacy converted": lambda scan: with_geometry_in_each_frame(slices(scan)),
    "one UID for all files": lambda scan: each(slices(scan), SOPInstanceUID="2.25.7"),
    "no UID for files or series": lambda scan: each(slices(scan), SOPInstanceUID="", SeriesInstanceUID=None),
}
WITHOUT_REFERENCES = ("one UID for all files", "no UID for files or series")


@pytest.fixture
def filed(tmp_path, monkeypatch):
    """Saves and scores a series. Gives the result, the SEG and the SR."""
    monkeypatch.setattr(config.settings, "writing_validation_mode", config.IGNORE)

    def file(series, **changes):
        (tmp_path / "in").mkdir()
        for place, one in enumerate(series):
            one.preamble = bytes(128)
            one.save_as(tmp_path / f"in/{place}.dcm")
        result = replace(score_calcium(tmp_path / "in", backend="cpu", rule=Rule(mass_factor=0.8)), **changes)
        for name, content in dicom_objects(result).items():
            (tmp_path / name).write_bytes(content)
        return result, hd.seg.segread(tmp_path / "seg.dcm"), hd.sr.srread(tmp_path / "sr.dcm")

    return file


def on_the_scans_grid(segmentation, scan):
    """Labels, from nothing but the SEG's own geometry."""
    shared, labels = segmentation.SharedFunctionalGroupsSequence[0], np.zeros(scan.voxels.shape, np.uint8)
    along_row, down_column = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps = np.array([down_column, along_row]) * np.reshape(shared.PixelMeasuresSequence[0].PixelSpacing, (2, 1))
    for frame, pixels in zip(segmentation.PerFrameFunctionalGroupsSequence, segmentation.pixel_array, strict=True):
        points = frame.PlanePositionSequence[0].ImagePositionPatient + np.argwhere(pixels) @ steps
        index = transform(np.linalg.inv(scan.affine), points)
        np.testing.assert_allclose(index, index.round(), atol=0.05)
        labels[tuple(index.round().astype(int).T)] = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
    return labels


def position_of(reference, series):
    (source,) = (one for one in series if one.SOPInstanceUID == reference.ReferencedSOPInstanceUID)
    if "NumberOfFrames" in source:
        source = source.PerFrameFunctionalGroupsSequence[reference.ReferencedFrameNumber - 1].PlanePositionSequence[0]
    return source.ImagePositionPatient


@pytest.mark.parametrize("case", IMPERFECT)
def test_imperfect_headers_give_valid_objects_in_the_right_place(case, small, filed, tmp_path, require):
    require(shutil.which("dciodvfy"), "dciodvfy, from dicom3tools")
    series = IMPERFECT[case](small)
    result, segmentation, report = filed(series)
    assert errors(tmp_path / "seg.dcm") | errors(tmp_path / "sr.dcm") == set()
    assert result.labels().any()
    np.testing.assert_array_equal(on_the_scans_grid(segmentation, result.scan), result.labels())
    assert report.StudyInstanceUID == segmentation.StudyInstanceUID

    images = set() if case in WITHOUT_REFERENCES else {one.SOPInstanceUID for one in series}
    for dataset, expected in ((segmentation, images), (report, images | {segmentation.SOPInstanceUID})):
        assert all(element.value for element in dataset.iterall() if element.VR == "UI")
        assert {e.value for e in dataset.iterall() if e.keyword == "ReferencedSOPInstanceUID"} == expected
    for frame in segmentation.PerFrameFunctionalGroupsSequence if images else ():
        (reference,) = frame.DerivationImageSequence[0].SourceImageSequence
        own = frame.PlanePositionSequence[0].ImagePositionPatient
        np.testing.assert_allclose(position_of(reference, series), own, atol=1e-3)

    every = [*report.content.get_image_measurement_groups(), *report.content.get_volumetric_roi_measurement_groups()]
    groups = [group for group in every if group.tracking_identifier in ("Total", *result.arteries)]
    scores = [result.agatston, *(totals.agatston for totals in result.arteries.values())]
    assert [group.get_measurements()[0].value for group in groups] == pytest.approx(scores)


@pytest.mark.parametrize(
    ("name", "given", "written"),
    [
        ("Yamada^Tarou=山田^太郎=やまだ^たろう", ["", "ISO 2022 IR 87"], "ISO_IR 192"),
        ("Müller^Jörg", "ISO_IR 100", "ISO_IR 100"),
    ],
    ids=["Japanese", "German"],
)
def test_the_patient_and_study_stay_the_sources(small, filed, name, given, written):
    kept = {
        "PatientName": name,
        "PatientID": "7" * 70,
        "StudyInstanceUID": "1.02.abc",
        "FrameOfReferenceUID": "2.25.3",
        "IssuerOfPatientID": "HOSPITAL",
    }
    loose = {"PatientSex": "female", "PatientBirthDate": "1947.03.11", "StudyTime": "9:05:30"}
    _, segmentation, report = filed(each(slices(small), SpecificCharacterSet=given, **kept, **loose))
    assert segmentation.FrameOfReferenceUID == kept.pop("FrameOfReferenceUID")
    for dataset in (segmentation, report):
        assert dataset.SpecificCharacterSet == written
        assert {keyword: str(dataset.get(keyword)) for keyword in kept} == kept
        assert [str(dataset.get(keyword)) for keyword in loose] == ["F", "19470311", "090530"]


def test_the_report_carries_the_flags_and_the_mass_factor(small, filed, tmp_path):
    flags = [Flag("heart_partly_out_of_view", "Over 1 mm² is cut off.", review=True), Flag("high_noise", "Noisy.")]
    *_, report = filed(slices(small), flags=flags)
    total, *_ = report.content.get_image_measurement_groups()
    said = [(each.name.meaning, each.value.meaning) for each in total.get_qualitative_evaluations()]
    assert said[2:] == [("Needs review", "Yes"), *(("Quality Finding", flag.code) for flag in flags)]
    comments = [element.value for element in report.iterall() if element.keyword == "TextValue"]
    assert {f"{flag.code}: {flag.message}" for flag in flags} <= set(comments)
    assert {each.name.value: each.value for each in total.get_measurements()}["122659"] == 0.8
    assert errors(tmp_path / "sr.dcm") == set()


def test_an_empty_segmentation_is_one_frame(small, filed, tmp_path):
    _, segmentation, _ = filed(slices(replace(small, voxels=np.where(small.voxels > 100, 60, small.voxels))))
    assert (segmentation.NumberOfFrames, segmentation.pixel_array.any()) == (1, False)
    assert (tmp_path / "seg.dcm").stat().st_size < 15_000


def test_every_failure_is_a_refusal_with_its_cause(small, filed, tmp_path, monkeypatch):
    result, *_ = filed(slices(small))
    with monkeypatch.context() as patch, pytest.raises(RefusedError, match="KeyError: 'unforeseen'"):
        patch.setattr(hd.sr, "Comprehensive3DSR", lambda *_, **__: {}["unforeseen"])
        dicom_objects(result)
    shutil.rmtree(tmp_path / "in")
    with pytest.raises(AccessError, match="cannot be read"):
        dicom_objects(result)
