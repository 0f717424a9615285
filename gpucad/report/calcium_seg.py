"""A calcium result as a DICOM segmentation.

highdicom takes only one flawless series, or one multi-frame file, as its source. So it is given stand-ins: a plain
slice, on the scan's own grid, for each plane that is stored. References to the true images then replace theirs.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import CTImageStorage
from pydicom.valuerep import format_number_as_ds

import gpucad
from gpucad.calcium.result import CalciumResult
from gpucad.calcium.scoring import ARTERIES, CORONARY
from gpucad.calcium.volume.slabs import increment_of
from gpucad.io.dicom.sources import Image, new_uid
from gpucad.report.dicom_terms import CALCIFICATION, SITES, new_series
from gpucad.scan import Scan, transform

ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
DECIMALS = 9
"""More than scanners write, and few enough to hide the error of arithmetic on their numbers."""
MAX_SQUARING_PIXELS = 0.5
"""Squaring an orientation may not move a voxel out of its own pixel."""


def _decimal_strings(values: Sequence[float] | np.ndarray) -> list[str]:
    return [format_number_as_ds(round(float(value), DECIMALS) + 0.0) for value in values]


def _orientation(scan: Scan) -> np.ndarray:
    """[2, 3]: unit vectors along a row and down a column. Rounding leaves a source's slightly out of square."""
    given = (scan.affine[:3, 1:3] / scan.spacing_mm[1:]).T[::-1]
    left, _, right = np.linalg.svd(given, full_matrices=False)
    square = left @ right
    far_corner_pixels = np.linalg.norm(np.array(scan.voxels.shape[:0:-1]) @ (square - given))
    return square if far_corner_pixels < MAX_SQUARING_PIXELS else given


def _stand_ins(scan: Scan, header: Dataset, planes: Sequence[int]) -> list[Dataset]:
    """A slice for each index in `planes`. highdicom takes the patient and the study from the first."""
    increment_mm = increment_of(scan.affine)
    thickness_mm = scan.info.frames[planes[0]].tags.number("SliceThickness")
    common = Dataset()
    common.update(header)
    common.SOPClassUID, common.SeriesInstanceUID, common.Modality = CTImageStorage, new_uid(), "CT"
    common.Rows, common.Columns = scan.voxels.shape[1:]
    common.ImageOrientationPatient = _decimal_strings(_orientation(scan).ravel())
    common.PixelSpacing = _decimal_strings(scan.spacing_mm[1:])
    common.SliceThickness, common.SpacingBetweenSlices = _decimal_strings(
        [thickness_mm if thickness_mm > 0 else increment_mm, increment_mm]
    )
    slices = []
    for plane in planes:
        one = Dataset()
        one.update(common)
        one.add_new("SOPInstanceUID", "UI", new_uid())
        one.ImagePositionPatient = _decimal_strings(transform(scan.affine, np.array([plane, 0, 0])))
        slices.append(one)
    return slices


def _segments(result: CalciumResult) -> list[hd.seg.SegmentDescription]:
    algorithm = hd.AlgorithmIdentificationSequence("gpucad", ARTIFICIAL_INTELLIGENCE, gpucad.__version__)
    kind = "AUTOMATIC" if result.provenance["marks"] is None else "SEMIAUTOMATIC"
    return [
        hd.seg.SegmentDescription(
            number,
            name,
            ABNORMAL_STRUCTURE,
            CALCIFICATION,
            kind,
            algorithm,
            tracking_uid=new_uid(),
            tracking_id=name,
            anatomic_regions=[SITES[name]],
        )
        for number, name in enumerate(CORONARY if result.totals("coronary").volume_mm3 else ARTERIES, 1)
    ]


def _refer(item: Dataset, image: Image) -> Dataset:
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = image.class_uid, image.instance_uid
    return item


def _refer_frames(segmentation: Dataset, image_of_stand_in: dict[str, Image | None]) -> bool:
    """Whether the frames now name their images. Either all do or none, and then their positions alone place them."""
    all_are_known = None not in image_of_stand_in.values()
    for frame in segmentation.PerFrameFunctionalGroupsSequence:
        derivation = frame.DerivationImageSequence[0]
        source = deepcopy(derivation.SourceImageSequence[0])  # The segments of one slice share it.
        derivation.SourceImageSequence = [source]
        if all_are_known and (image := image_of_stand_in[source.ReferencedSOPInstanceUID]):
            _refer(source, image)
            if image.frame_number:
                source.ReferencedFrameNumber = image.frame_number
        else:
            del frame.DerivationImageSequence
    return all_are_known


def _list_sources(segmentation: Dataset, images: Sequence[Image | None], frames_refer: bool) -> None:
    """Every image that was scored, with calcium or without, by series."""
    del segmentation.SourceImageSequence, segmentation.ReferencedSeriesSequence
    by_series = defaultdict(list)
    for image in {image.instance_uid: image for image in images if image}.values():
        by_series[image.series_uid].append(_refer(Dataset(), image))
    for uid, instances in by_series.items():
        series = Dataset()
        series.SeriesInstanceUID, series.ReferencedInstanceSequence = uid, instances
        segmentation.setdefault("ReferencedSeriesSequence", []).value.append(series)
        if not frames_refer:  # The list may hold only what the object refers to elsewhere.
            segmentation.setdefault("SourceImageSequence", []).value.extend(instances)


def segmentation_of(result: CalciumResult, header: Dataset, images: Sequence[Image | None]) -> hd.seg.Segmentation:
    """`header` and `images` are those of `result.scan`. Only the slices with calcium are stored."""
    labels = result.labels()
    present = [plane for plane in range(len(labels)) if plane not in result.scan.info.missing_slices]
    planes = [plane for plane in present if labels[plane].any()]
    is_empty = not planes
    if is_empty:
        # An object needs a frame. Given only zeros, highdicom stores every segment, so it gets a voxel for a while.
        planes = [present[len(present) // 2]]
        labels[planes[0], 0, 0] = 1
    stand_ins = _stand_ins(result.scan, header, planes)
    segmentation = hd.seg.Segmentation(
        stand_ins,
        labels[planes],
        "BINARY",
        _segments(result),
        content_label="CORONARY_CALCIUM",
        **new_series(9001, "Coronary calcium (research use)"),
    )
    if is_empty:
        segmentation.PixelData = bytes(len(segmentation.PixelData))
    image_of_stand_in = {one.SOPInstanceUID: images[plane] for one, plane in zip(stand_ins, planes, strict=True)}
    _list_sources(segmentation, images, _refer_frames(segmentation, image_of_stand_in))
    return segmentation
