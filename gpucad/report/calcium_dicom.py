"""A calcium result as a DICOM segmentation and a TID 1500 structured report."""

import io
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code

import gpucad
from gpucad.calcium.result import CalciumResult, Totals
from gpucad.calcium.scoring import ARTERIES, CORONARY
from gpucad.errors import RefusedError
from gpucad.io.dicom.headers import quietly
from gpucad.io.dicom.sources import source_datasets

SITES = {
    "LM": Code("3227004", "SCT", "Left Main Coronary Artery"),
    "LAD": Code("59438005", "SCT", "Left Anterior Descending Coronary Artery"),
    "LCX": Code("57396003", "SCT", "Circumflex Coronary Artery"),
    "RCA": Code("13647002", "SCT", "Right Coronary Artery"),
    "coronary": Code("41801008", "SCT", "Coronary Artery"),
}
CALCIFICATION = Code("18115005", "SCT", "Pathologic calcification")
ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
SCORE = Code("450360000", "SCT", "Coronary artery calcium score")
AGATSTON = Code("112055", "DCM", "Agatston Scoring Method")
THRESHOLD = Code("122657", "DCM", "Agatston Score Threshold")
VOLUME = Code("122660", "DCM", "Calcium Volume")
MASS = Code("122661", "DCM", "Calcium Mass")
UNITS = {
    name: Code(name, "UCUM", meaning)
    for name, meaning in (
        ("1", "no units"),
        ("mm3", "cubic millimeter"),
        ("mg", "milligram"),
        ("[hnsf'U]", "Hounsfield unit"),
    )
}
OUR_SCHEME = "99GPUCAD"


def _identity(series_number: int, description: str) -> dict[str, Any]:
    return {
        "series_instance_uid": hd.UID(),
        "series_number": series_number,
        "series_description": description,
        "sop_instance_uid": hd.UID(),
        "instance_number": 1,
        "manufacturer": "gpucad",
        "manufacturer_model_name": "gpucad",
        "software_versions": gpucad.__version__,
        "device_serial_number": "0",
    }


def _segmentation(result: CalciumResult, sources: list[Dataset]) -> hd.seg.Segmentation:
    frames, labels = result.scan.info.frames, result.labels()
    if len(sources) == 1:  # A multi-frame file, whose frames may be in any order and of several phases.
        planes = np.zeros((int(sources[0].NumberOfFrames), *labels.shape[1:]), np.uint8)
        planes[[frame.index for frame in frames][::-1]] = labels[::-1]
    else:
        planes = np.delete(labels, result.scan.info.missing_slices, axis=0)
    algorithm = hd.AlgorithmIdentificationSequence(
        "gpucad", Code("123110", "DCM", "Artificial Intelligence"), gpucad.__version__
    )
    kind = "AUTOMATIC" if result.provenance["marks"] is None else "SEMIAUTOMATIC"
    segments = [
        hd.seg.SegmentDescription(
            number, name, ABNORMAL_STRUCTURE, CALCIFICATION, kind, algorithm, anatomic_regions=[SITES[name]]
        )
        for number, name in enumerate(CORONARY if result.totals("coronary").volume_mm3 else ARTERIES, 1)
    ]
    return hd.seg.Segmentation(
        sources,
        planes,
        "BINARY",
        segments,
        content_label="CORONARY_CALCIUM",
        omit_empty_frames=bool(planes.any()),
        **_identity(9001, "Coronary calcium (research use)"),
    )


def _measurements(totals: Totals) -> list[hd.sr.Measurement]:
    values = [
        hd.sr.Measurement(SCORE, totals.agatston, UNITS["1"], method=AGATSTON),
        hd.sr.Measurement(VOLUME, totals.volume_mm3, UNITS["mm3"]),
    ]
    return values if totals.mass_mg is None else [*values, hd.sr.Measurement(MASS, totals.mass_mg, UNITS["mg"])]


def _report(
    result: CalciumResult, sources: list[Dataset], segmentation: hd.seg.Segmentation
) -> hd.sr.Comprehensive3DSR:
    def common(name: str, site: str) -> dict[str, Any]:
        tracking = hd.sr.TrackingIdentifier(hd.UID(), name)
        return {
            "tracking_identifier": tracking,
            "finding_type": CALCIFICATION,
            "finding_sites": [hd.sr.FindingSite(SITES[site])],
        }

    threshold = hd.sr.Measurement(THRESHOLD, result.provenance["scoring_rule"]["threshold_hu"], UNITS["[hnsf'U]"])
    categories = [
        hd.sr.QualitativeEvaluation(Code(code, OUR_SCHEME, meaning), Code(value, OUR_SCHEME, value))
        for code, meaning, value in (
            ("RISK", "Risk category", str(result.risk_category)),
            ("CAC-DRS", "CAC-DRS", result.cac_drs),
        )
    ]
    totals = [*_measurements(result.totals(*CORONARY)), threshold]
    groups: list[Any] = [
        hd.sr.MeasurementsAndQualitativeEvaluations(
            **common("Total", "coronary"), measurements=totals, qualitative_evaluations=categories
        )
    ]
    series = hd.sr.SourceSeriesForSegmentation(sources[0].SeriesInstanceUID)
    for number, name in enumerate(CORONARY[: segmentation.number_of_segments], 1):
        segment = hd.sr.ReferencedSegment(
            segmentation.SOPClassUID, segmentation.SOPInstanceUID, number, source_series=series
        )
        measurements = _measurements(result.totals(name))
        groups.append(
            hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
                **common(name, name), referenced_segment=segment, measurements=measurements
            )
        )
    device = hd.sr.DeviceObserverIdentifyingAttributes(hd.UID(), name="gpucad")
    observer = hd.sr.ObservationContext(
        observer_device_context=hd.sr.ObserverContext(hd.sr.CodedConcept("121007", "DCM", "Device"), device)
    )
    content = hd.sr.MeasurementReport(observer, Code("25045-6", "LN", "CT unspecified body region"), groups)
    scheme = hd.coding_schemes.CodingSchemeIdentificationItem(OUR_SCHEME, name="gpucad")
    return hd.sr.Comprehensive3DSR(
        [*sources, segmentation],
        content,
        is_complete=True,
        coding_schemes=[scheme],
        **_identity(9002, "Coronary calcium scores (research use)"),
    )


def dicom_objects(result: CalciumResult) -> dict[str, bytes]:
    """seg.dcm and sr.dcm. They carry the patient's and the study's identity from the source images."""
    info = result.scan.info
    if not info.frames:
        raise RefusedError(
            f"{info.source}: DICOM output refers to source images, and this is not DICOM. Drop it from --outputs."
        )
    sources, files = source_datasets(list(info.frames)), {}
    try:
        with quietly():
            segmentation = _segmentation(result, sources)
            for name, dataset in (("seg.dcm", segmentation), ("sr.dcm", _report(result, sources, segmentation))):
                dataset.save_as(out := io.BytesIO())
                files[name] = out.getvalue()
    except (AttributeError, ValueError, TypeError) as error:
        raise RefusedError(
            f"{info.source}: its headers cannot support a DICOM SEG ({error}). Drop dicom from --outputs."
        ) from None
    return files
