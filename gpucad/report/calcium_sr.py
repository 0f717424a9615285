"""A calcium result as a TID 1500 structured report."""

from collections.abc import Iterator, Sequence
from typing import Any

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.coding import Code

from gpucad.calcium.result import CalciumResult, Totals
from gpucad.calcium.scoring import CORONARY, SCORED_APART
from gpucad.io.dicom.sources import Image, new_uid, uid_of
from gpucad.report.dicom_terms import CALCIFICATION, SITES, new_series
from gpucad.text import printable

SCORE = Code("450360000", "SCT", "Coronary artery calcium score")
AGATSTON = Code("112055", "DCM", "Agatston Scoring Method")
OTHER_SCORE = Code("112058", "DCM", "Calcium score")
DIAMETER = Code("81827009", "SCT", "Diameter")
THRESHOLD = Code("122657", "DCM", "Agatston Score Threshold")
MASS_FACTOR = Code("122659", "DCM", "Calcium Scoring Calibration")
VOLUME = Code("122660", "DCM", "Calcium Volume")
MASS = Code("122661", "DCM", "Calcium Mass")
FLAG = Code("111052", "DCM", "Quality Finding")
COMMENT = Code("121106", "DCM", "Comment")
DEVICE = hd.sr.CodedConcept("121007", "DCM", "Device")
PROCEDURE = Code("25045-6", "LN", "CT unspecified body region")
YES, NO = Code("373066001", "SCT", "Yes"), Code("373067005", "SCT", "No")

NO_UNITS = Code("1", "UCUM", "no units")
MM = Code("mm", "UCUM", "millimeter")
MM3 = Code("mm3", "UCUM", "cubic millimeter")
MG = Code("mg", "UCUM", "milligram")
HU = Code("[hnsf'U]", "UCUM", "Hounsfield unit")
MG_PER_HU_CM3 = Code("mg/[hnsf'U].cm3", "UCUM", "mg/[hnsf'U].cm3")

OUR_SCHEME = "99GPUCAD"
RISK = Code("RISK", OUR_SCHEME, "Risk category")
CAC_DRS = Code("CAC-DRS", OUR_SCHEME, "CAC-DRS")
RANGE = Code("LOW", OUR_SCHEME, "Lower end of the 90% range"), Code("HIGH", OUR_SCHEME, "Upper end of the 90% range")
REVIEW = Code("REVIEW", OUR_SCHEME, "Needs review")


def _ours(value: str) -> Code:
    return Code(value, OUR_SCHEME, value)


def _measurements(totals: Totals, score: Code = SCORE) -> list[hd.sr.Measurement]:
    values = [
        hd.sr.Measurement(score, totals.agatston, NO_UNITS, method=AGATSTON),
        hd.sr.Measurement(VOLUME, totals.volume_mm3, MM3),
    ]
    return values if totals.mass_mg is None else [*values, hd.sr.Measurement(MASS, totals.mass_mg, MG)]


def _subject(name: str, uid: str, site: str) -> dict[str, Any]:
    return {
        "tracking_identifier": hd.sr.TrackingIdentifier(uid, name),
        "finding_type": CALCIFICATION,
        "finding_sites": [hd.sr.FindingSite(SITES[site])],
    }


def _total(result: CalciumResult) -> hd.sr.MeasurementsAndQualitativeEvaluations:
    """The figures of all arteries together, the settings behind them, and the flags."""
    measurements = _measurements(result.totals(*CORONARY))
    measurements.append(hd.sr.Measurement(THRESHOLD, result.provenance["scoring_rule"]["threshold_hu"], HU))
    measurements += [hd.sr.Measurement(*end, NO_UNITS) for end in zip(RANGE, result.agatston_range, strict=True)]
    if result.mass_factor:
        measurements.append(hd.sr.Measurement(MASS_FACTOR, float(result.mass_factor), MG_PER_HU_CM3))
    evaluations = [
        (RISK, _ours(str(result.risk_category))),
        (CAC_DRS, _ours(result.cac_drs)),
        (REVIEW, YES if result.needs_review else NO),
        *((FLAG, _ours(flag.code)) for flag in result.flags),
    ]
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        **_subject("Total", new_uid(), "coronary"),
        measurements=measurements,
        qualitative_evaluations=[hd.sr.QualitativeEvaluation(*pair) for pair in evaluations],
    )
    for flag in result.flags:
        group[0].ContentSequence.append(
            hd.sr.TextContentItem(COMMENT, printable(f"{flag.code}: {flag.message}"), "CONTAINS")
        )
    return group


def _beyond_arteries(result: CalciumResult) -> Iterator[hd.sr.MeasurementsAndQualitativeEvaluations]:
    """The calcium of the aorta and valves, and the aorta's diameters."""
    for name in SCORED_APART if result.detail.survey.anatomy else ():
        measurements = _measurements(result.totals(name), OTHER_SCORE)
        yield hd.sr.MeasurementsAndQualitativeEvaluations(**_subject(name, new_uid(), name), measurements=measurements)
    for name in ("ascending", "descending"):
        if size := result.anatomy[f"{name}_diameter_mm"]:
            yield hd.sr.MeasurementsAndQualitativeEvaluations(
                hd.sr.TrackingIdentifier(new_uid(), f"{name}_aorta"),
                finding_sites=[hd.sr.FindingSite(SITES[name])],
                measurements=[hd.sr.Measurement(DIAMETER, size, MM)],
            )


def _source_of_segments(result: CalciumResult, images: Sequence[Image]) -> dict[str, Any]:
    """The series that was segmented if it has one UID, or else its images. Empty if neither can be named."""
    series, *others = {uid_of(frame, "SeriesInstanceUID") for frame in result.scan.info.frames}
    if series and not others:
        return {"source_series": hd.sr.SourceSeriesForSegmentation(series)}
    sources = [hd.sr.SourceImageForSegmentation(image.class_uid, image.instance_uid) for image in images]
    return {"source_images": sources} if sources else {}


def _artery(result: CalciumResult, segmentation: Dataset, segment: Dataset, source: dict[str, Any]) -> Any:
    name = segment.SegmentLabel
    content = _subject(name, segment.TrackingUID, name)
    content["measurements"] = _measurements(result.totals(name))
    if not source:  # A reference to a segment must name its source. The tracking UID still joins the two.
        return hd.sr.MeasurementsAndQualitativeEvaluations(**content)
    reference = hd.sr.ReferencedSegment(
        segmentation.SOPClassUID, segmentation.SOPInstanceUID, segment.SegmentNumber, **source
    )
    return hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(**content, referenced_segment=reference)


def _evidence(image: Image, study_uid: str) -> Dataset:
    item = Dataset()
    item.StudyInstanceUID, item.SeriesInstanceUID = study_uid, image.series_uid
    item.SOPClassUID, item.SOPInstanceUID = image.class_uid, image.instance_uid
    return item


def report_of(result: CalciumResult, segmentation: Dataset, images: Sequence[Image | None]) -> hd.sr.Comprehensive3DSR:
    """`images` are those of `result.scan`. The patient and the study are the segmentation's."""
    files = list({image.instance_uid: image for image in images if image}.values())
    source = _source_of_segments(result, files)
    arteries = [_artery(result, segmentation, segment, source) for segment in segmentation.SegmentSequence]
    device = hd.sr.DeviceObserverIdentifyingAttributes(new_uid(), name="gpucad")
    observer = hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(DEVICE, device))
    report = hd.sr.Comprehensive3DSR(
        [segmentation, *(_evidence(image, segmentation.StudyInstanceUID) for image in files)],
        hd.sr.MeasurementReport(observer, PROCEDURE, [_total(result), *arteries, *_beyond_arteries(result)]),
        is_complete=True,
        coding_schemes=[hd.coding_schemes.CodingSchemeIdentificationItem(OUR_SCHEME, name="gpucad")],
        **new_series(9002, "Coronary calcium scores (research use)"),
    )
    # highdicom takes the maker of the first evidence, which is gpucad, for the scanner's.
    if equipment := segmentation.get("ContributingEquipmentSequence"):
        report.ContributingEquipmentSequence = equipment
    return report
