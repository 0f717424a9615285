"""Which series is read, which never is, and what is flagged."""

from dataclasses import replace

import numpy as np
import pytest
from dicom_writer import _item, multiframe, save, slices
from pydicom import uid

from gpucad import RefusedError, Scan, read_scan, score_calcium
from gpucad.io import inputs_of
from gpucad.io.dicom.files import sources_under
from gpucad.io.dicom.headers import read_headers
from gpucad.scan import axial_affine

VOXELS = np.random.default_rng(0).integers(-1000, 1000, (22, 4, 6)).astype(np.int16)
STUDY = uid.generate_uid()
DERIVED = r"DERIVED\SECONDARY\AXIAL"


def series(number, increment=3.0, **tags):
    tags = {"SeriesNumber": number, "SliceThickness": increment} | tags
    voxels = np.resize(VOXELS, (max(round(66 / increment), 17), 4, 6))
    return slices(Scan(voxels, axial_affine((increment, 0.7, 0.7))), STUDY, **tags)


def chosen(folder, **options):
    return int(read_scan(folder, **options).info.frames[0].tags["SeriesNumber"])


def flags(folder, **options):
    return {flag.code: flag.review for flag in read_scan(folder, **options).info.flags}


def enhanced(datasets, **groups):
    (whole,) = multiframe(datasets)
    whole.SharedFunctionalGroupsSequence[0].update({name: _item(**tags) for name, tags in groups.items()})
    return [whole]


PROJECTIONS = [
    {"ImageType": r"DERIVED\SECONDARY\REFORMATTED\MIP"},
    {"ImageType": r"DERIVED\SECONDARY\REFORMATTED\MIN IP"},
    {"ImageType": r"DERIVED\PRIMARY\AXIAL\CT_SOM5 MIP"},
    {"ImageType": r"DERIVED\SECONDARY\PROJECTION IMAGE"},
    {"ImageType": r"DERIVED\PRIMARY\AXIAL\MIP_THIN"},
    {"SeriesDescription": "Chest w/o MIP"},
    {"SeriesDescription": "AxMIP10_3"},
    {"SeriesDescription": "LungMIP"},
    {"SeriesDescription": "胸部ＭＩＰ", "SpecificCharacterSet": ["", "ISO 2022 IR 87"]},
    {"ImageType": r"DERIVED\PRIMARY\MPR", "ImageComments": r"MIP\Axial"},
    {"ImageType": DERIVED, "DerivationCodeSequence": _item(CodeValue="113078")},
]
SPECTRAL = [
    *({"ImageType": rf"ORIGINAL\PRIMARY\AXIAL\{kind}"} for kind in ("MAT_REMOVED", "MAT_SPECIFIC", "EFF_ATOMIC_NUM")),
    {"ImageType": r"DERIVED\PRIMARY\AXIAL\GSI MD"},
    {"ImageType": r"DERIVED\PRIMARY\AXIAL\SUBTRACTION"},
    *({"RescaleType": kind} for kind in ("HU_MOD", "HU_MODIFIED", "MGML", "MGCC", "100ug/cm3", "EDW")),
    *(
        {"SeriesDescription": text}
        for text in (
            *("DE_VNC 3.0 Qr40", "VUE 2.5mm", "Virtual Non-Iodine", "CaSupp Index 25[HU*]", "Calcium suppressed"),
            *("VNCa", "PureLumen 70keV", "Water(Calcium)", "Iodine no Water [mg/ml*]", "Z Effective"),
            *("LiverVNC", "Material Density", "MD Water"),
        )
    ),
]


@pytest.mark.parametrize("tags", PROJECTIONS + SPECTRAL, ids=lambda tags: str([*tags.values()][-1])[:40])
def test_projections_and_spectral_results_are_never_scored(tmp_path, tags):
    save(series(1, **tags), tmp_path)
    with pytest.raises(RefusedError, match=r"series 1 is a (projection|spectral|material).* says "):
        read_scan(tmp_path, series="1")
    if tags in SPECTRAL:
        assert chosen(tmp_path, purpose="vessels") == 1
    else:
        with pytest.raises(RefusedError, match="is a projection"):
            read_scan(tmp_path, purpose="vessels")


def test_a_poor_series_is_read_before_one_that_is_never_scored(tmp_path):
    save(series(1, SeriesDescription="VNC") + series(2, 5, ImageType=DERIVED, ConvolutionKernel="B70f"), tmp_path)
    assert chosen(tmp_path) == 2


@pytest.mark.parametrize(
    "text",
    ["CaSc 3.0 Qr36", "Calcium Score", "SmartScore", "Thins for MIP", "Chest w/o iodine", "LUNG CA SUP", "Vue axiale"],
)
def test_true_series_are_not_mistaken_for_them(tmp_path, text):
    save(series(1, SeriesDescription=text, RescaleType="US", ImageComments="iodine allergy"), tmp_path)
    assert flags(tmp_path) == {}


@pytest.mark.parametrize(
    ("worse", "flagged"),
    [
        ({"ImageType": r"DERIVED\SECONDARY\REFORMATTED\AVERAGE"}, {"derived_series": False}),
        ({"SliceThickness": 5}, {"thick_slices": False}),
        ({"SliceThickness": 10}, {"thick_slices": True}),
        ({"SliceThickness": 1}, {"gaps_between_slices": True}),
        ({"LossyImageCompression": "01"}, {"lossy_compression": False}),
        ({"SeriesDescription": "MonoE 70keV[HU]"}, {"monoenergetic": False}),
        ({"SeriesDescription": "CaSc Mono+ 140"}, {"monoenergetic": True}),
        ({"ImageType": r"ORIGINAL\PRIMARY\AXIAL\VMI"}, {"monoenergetic": True}),
        ({"MultienergyCTCharacteristicsSequence": _item(MonoenergeticEnergyEquivalent=40.0)}, {"monoenergetic": True}),
    ],
)
def test_a_series_at_3_mm_loses_for_a_fault_and_is_flagged_if_read(tmp_path, worse, flagged):
    save(series(1, **worse) + series(2, 2.5), tmp_path)
    assert (chosen(tmp_path), flags(tmp_path), flags(tmp_path, series="1")) == (2, {}, flagged)


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        ({"SeriesDescription": "40 keV"}, {"SeriesDescription": "68 keV", "ImageType": DERIVED}),
        ({"KVP": 80}, {"KVP": 120}),
        ({"SeriesDescription": "Lung ca screening"}, {"SeriesDescription": "DS_CaScSeq"}),
    ],
)
def test_preferences(tmp_path, worse, better):
    save(series(1, SeriesInstanceUID="1.1", **worse) + series(2, SeriesInstanceUID="1.2", **better), tmp_path)
    assert chosen(tmp_path) == 2


@pytest.mark.parametrize(
    "groups",
    [
        {"CTImageFrameTypeSequence": {"FrameType": r"DERIVED\PRIMARY\VOLUME\RESAMPLED"}},
        {"CTImageFrameTypeSequence": {"VolumeBasedCalculationTechnique": "MAX_IP"}},
        {"CTReconstructionSequence": {"ConvolutionKernel": "7", "ConvolutionKernelGroup": "LUNG"}},
        {"ContrastBolusUsageSequence": {"ContrastBolusAgentAdministered": "YES"}},
        {"MultienergyCTCharacteristicsSequence": {"MonoenergeticEnergyEquivalent": 140.0}},
        {"UnassignedSharedConvertedAttributesSequence": {"ContrastBolusAgent": "iohexol"}},
        {"UnassignedSharedConvertedAttributesSequence": {"ImageType": DERIVED + r"\MIP"}},
    ],
)
def test_an_enhanced_file_is_judged_by_its_functional_groups(tmp_path, groups):
    save(enhanced(series(1), **groups) + series(2, 2.5), tmp_path)
    assert chosen(tmp_path) == 2


def test_an_enhanced_files_contrast_agent_counts_once_it_is_given(tmp_path):
    agent = {"ContrastBolusAgentSequence": _item(CodeMeaning="Iohexol")}
    save(enhanced(series(1, **agent)) + series(2, 2.5), tmp_path)
    assert chosen(tmp_path) == 2
    save(enhanced(series(3, **agent), ContrastBolusUsageSequence={"ContrastBolusAgentAdministered": "NO"}), tmp_path)
    assert chosen(tmp_path) == 3


def test_a_legacy_converted_file_gives_its_voltage_and_mass_factor_and_no_name(tmp_path):
    datasets = series(1)
    del datasets[0].KVP
    kept = {"KVP": 100, "CalciumScoringMassFactorPatient": 0.75, "PatientName": "Zzyzx", "Rows": 9}
    save(enhanced(datasets, UnassignedSharedConvertedAttributesSequence=kept), tmp_path)
    info = read_scan(tmp_path).info
    assert (info.kvp, info.mass_factor, "Zzyzx" in repr(info.frames)) == (100, 0.75, False)


def test_vessels_take_an_original_ct_but_a_subtracted_mr(tmp_path):
    subtracted = r"DERIVED\PRIMARY\SUBTRACTION"
    for modality, best in (("CT", 1), ("MR", 2)):
        both = series(1, 2, Modality=modality) + series(2, 2, Modality=modality, ImageType=subtracted)
        save(both + series(3, 1.5, Modality=modality, ImageType=DERIVED), tmp_path / modality)
        assert chosen(tmp_path / modality, purpose="vessels") == best


def test_the_next_series_is_read_for_review_when_the_best_lacks_slices(tmp_path):
    best = series(1)
    save(best[:8] + best[14:] + series(3, ContrastBolusAgent="iohexol"), tmp_path)
    with pytest.raises(RefusedError, match="6 slices are missing"):
        read_scan(tmp_path)
    save(series(2, 2.5), tmp_path)
    assert (chosen(tmp_path), flags(tmp_path)) == (2, {"series_passed_over": True})


def test_a_derived_series_is_reached_behind_many_originals(tmp_path):
    save([one for number in range(1, 6) for one in series(number, 4)] + series(9, 4, ImageType=DERIVED), tmp_path)
    assert [scan.info.frames[0].tags["SeriesNumber"] for scan in inputs_of(tmp_path, "calcium")][4:] == ["9"]


def test_flags_reach_the_score_once_each(tmp_path, chest):
    scan = replace(chest[0], affine=chest[0].affine @ np.diag([1.2, 1, 1, 1]))
    save(multiframe(slices(scan, SliceThickness=5, KVP=140, SeriesDescription="70 keV", BitsStored=16)), tmp_path)
    codes = [flag.code for flag in score_calcium(tmp_path, backend="cpu").flags]
    assert [codes.count(code) for code in ("thick_slices", "monoenergetic", "unusual_voltage")] == [1, 1, 0]


NOBODY = {"PatientID": "", "PatientName": "", "PatientBirthDate": ""}
SAME_UIDS = {"SeriesInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"}


@pytest.mark.parametrize(
    ("both", "first", "second"),
    [
        (SAME_UIDS, {}, {"PatientID": "P2"}),
        ({}, {}, {"PatientName": "Other^Olive"}),
        ({}, {}, {"PatientBirthDate": "19500101"}),
        (SAME_UIDS, {"PatientName": "Test^Patient^A"}, {"PatientName": "Test^Patient^B"}),
        ({"ImageType": DERIVED}, {"PatientName": "Test patient"}, {"PatientName": "Test patient 2"}),
        ({"StudyInstanceUID": "", **SAME_UIDS}, {}, {"PatientID": "P2"}),
        ({"StudyInstanceUID": "", **NOBODY}, {}, {}),
        (NOBODY, {"PatientSex": "F"}, {"PatientSex": "M"}),
        (NOBODY | SAME_UIDS, {}, {"StudyDate": "20210202"}),
        ({"StudyInstanceUID": "", "FrameOfReferenceUID": "", **NOBODY}, {}, {}),
    ],
)
def test_two_patients_are_never_mixed_or_chosen_between(tmp_path, both, first, second):
    save(series(1, **both | first) + series(1, **both | second), tmp_path)
    with pytest.raises(RefusedError, match=r"(2|two) patients"):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    "tags",
    [{"PatientName": ""}, {"PatientName": "Zzyzx^Quentin^A"}, {"PatientBirthDate": ""}],
)
def test_a_tag_that_some_images_leave_blank_is_no_second_patient(tmp_path, tags):
    wanted = series(1)
    wanted[3].update(tags)
    save(wanted + series(2, 5, **tags), tmp_path)
    assert (chosen(tmp_path), flags(tmp_path)) == (1, {})


def test_a_series_number_again_in_another_frame_of_reference_is_another_patient(tmp_path):
    save(series(1), tmp_path / "a")
    save(series(2), tmp_path / "b")
    assert chosen(tmp_path) in (1, 2)
    save(series(1), tmp_path / "c")
    with pytest.raises(RefusedError, match="two patients"):
        read_scan(tmp_path)


def test_a_study_key_bears_respelling_and_names_nobody(tmp_path):
    save(series(1)[:1] + series(2, PatientName="ZZYZX^QUENTIN^^")[:1], tmp_path / "one")
    save(series(1, StudyInstanceUID="", **NOBODY)[:1], tmp_path / "none")
    frames, _ = read_headers(sources_under(tmp_path))
    nobody, first, second = (frame.study_key for frame in frames)
    assert (nobody, first == second != "", "zzyzx" in repr(frames).lower()) == ("", True, False)
