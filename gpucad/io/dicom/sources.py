"""What a new DICOM object takes from a scan's files: whose study it is, and how to refer to each image."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pydicom import Dataset
from pydicom.datadict import keyword_for_tag
from pydicom.filereader import read_partial
from pydicom.uid import UID, CTImageStorage, EnhancedCTImageStorage, generate_uid

from gpucad.errors import RefusedError
from gpucad.io.dicom.headers import Frame, quietly
from gpucad.io.dicom.mending import mended
from gpucad.io.unpacking import refusal_unless_damage

INHERITED_GROUPS = (0x0008, 0x0010, 0x0012, 0x0032, 0x0038)
"""They hold the patient, the study, the trial and the equipment."""
ALSO_INHERITED = (
    "StudyInstanceUID", "StudyID", "FrameOfReferenceUID", "PositionReferenceIndicator", "DeviceSerialNumber",
    "SoftwareVersions", "LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod",
)  # fmt: skip
# Type 2 attributes: a derived object must have them, though anonymisers often remove them.
REQUIRED_BUT_MAY_BE_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate",
    "StudyTime", "ReferringPhysicianName", "PositionReferenceIndicator",
)  # fmt: skip
TRIAL_SUBJECT = slice("ClinicalTrialSponsorName", "ClinicalTrialTimePointID")
TRIAL_ETHICS = ("ClinicalTrialProtocolEthicsCommitteeName", "ClinicalTrialProtocolEthicsCommitteeApprovalNumber")
TRIAL_TIME_POINT = slice("ClinicalTrialTimePointID", "ClinicalTrialCoordinatingCenterName")


@dataclass(frozen=True)
class Image:
    """What a reference to one slice needs."""

    series_uid: str
    class_uid: str
    instance_uid: str
    frame_number: int | None
    """From 1, in a multi-frame file."""


def new_uid() -> UID:
    return generate_uid(None)


def uid_of(frame: Frame, keyword: str) -> str:
    """Empty if it is absent or cannot be written. Any other is kept, valid or not, since archives know it so."""
    text = frame.tags[keyword]
    return text if text.isascii() and text.isprintable() and "\\" not in text else ""


def _image(frame: Frame, unnamed_series: str) -> Image:
    kind = UID(uid_of(frame, "SOPClassUID"))
    is_multiframe = frame.tags.number("NumberOfFrames") > 1 or "Enhanced" in kind.name
    if "Image Storage" not in kind.name:  # Some anonymisers replace every UID, the class's too.
        kind = EnhancedCTImageStorage if is_multiframe else CTImageStorage
    series = uid_of(frame, "SeriesInstanceUID") or unnamed_series
    return Image(series, kind, uid_of(frame, "SOPInstanceUID"), frame.index + 1 if is_multiframe else None)


def source_images(frames: Sequence[Frame]) -> list[Image | None]:
    """For each frame, its image; or None where the file has no UID of its own, so that nothing can refer to it."""
    unnamed_series = new_uid()  # Images can be listed only under a series.
    with quietly():
        images = [_image(frame, unnamed_series) for frame in frames]
    files = Counter(uid for uid, _ in {(uid_of(frame, "SOPInstanceUID"), frame.source) for frame in frames})
    return [image if image.instance_uid and files[image.instance_uid] == 1 else None for image in images]


def _inherited(frame: Frame) -> Dataset:
    try:
        with frame.source.open() as file:
            header = read_partial(file, lambda tag, *_: tag.group > max(INHERITED_GROUPS), force=True)
    except Exception as error:
        changed = RefusedError(f"the file {frame.source.name} has changed since it was scored. Score it again.")
        raise refusal_unless_damage(f"the file {frame.source.name}", error) or changed from None
    for tag in list(header.keys()):
        if tag.group not in INHERITED_GROUPS and keyword_for_tag(tag) not in ALSO_INHERITED:
            del header[tag]
    return header


def _complete_trial(header: Dataset) -> None:
    """A trial's attributes are valid only as a set, of which anonymisers leave a part."""
    has_subject = "ClinicalTrialSubjectID" in header or "ClinicalTrialSubjectReadingID" in header
    if has_subject and "ClinicalTrialSponsorName" in header and "ClinicalTrialProtocolID" in header:
        for keyword in ("ClinicalTrialProtocolName", "ClinicalTrialSiteID", "ClinicalTrialSiteName"):
            header.setdefault(keyword, "")
    else:
        del header[TRIAL_SUBJECT]
        for keyword in TRIAL_ETHICS:
            header.pop(keyword, None)
    if header[TRIAL_TIME_POINT]:
        header.setdefault("ClinicalTrialTimePointID", "")


def source_header(frame: Frame) -> Dataset:
    """The patient, study, equipment and frame of reference of `frame`'s file, complete and valid.

    A study or a frame of reference that has no UID gets a new one.
    """
    with quietly():
        header = mended(_inherited(frame))
    for keyword in REQUIRED_BUT_MAY_BE_EMPTY:
        header.setdefault(keyword, "")
    _complete_trial(header)
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        header.setdefault(keyword, new_uid())
    if header.get("PatientIdentityRemoved") == "YES" and "DeidentificationMethodCodeSequence" not in header:
        header.setdefault("DeidentificationMethod", "Not stated in the source images")
    return header
