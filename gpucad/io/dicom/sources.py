"""The full headers of a scan's images, for DICOM objects that refer to them."""

from pydicom import Dataset, dcmread

from gpucad.io.dicom.headers import Frame, quietly

# Type 2 attributes: a derived object must have them, though anonymisers often remove them.
REQUIRED_BUT_MAY_BE_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate",
    "StudyTime", "ReferringPhysicianName", "PositionReferenceIndicator",
)  # fmt: skip


def source_datasets(frames: list[Frame]) -> list[Dataset]:
    """One dataset, without pixels, for each distinct file among `frames`, in their order."""
    datasets: list[Dataset] = []
    with quietly():
        for source in dict.fromkeys(frame.source for frame in frames):
            with source.open() as file:
                datasets.append(dcmread(file, stop_before_pixels=True, force=True))
    for dataset in datasets:
        for keyword in REQUIRED_BUT_MAY_BE_EMPTY:
            dataset.setdefault(keyword, None)
    return datasets
