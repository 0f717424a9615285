"""Writes simulated scans as DICOM, in the ways that scanners do."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from gpucad.scan import transform


def _numbers(values):
    return [float(f"{value:.8g}") for value in values]


def slices(scan, study=None, **tags):
    """One CT dataset for each slice, stored with the usual intercept of -1024."""
    common = {
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "StudyInstanceUID": study or uid.generate_uid(),
        "SeriesInstanceUID": uid.generate_uid(),
        "SeriesNumber": 2,
        "FrameOfReferenceUID": uid.generate_uid(),
        "PatientName": "Zzyzx^Quentin",
        "PatientID": "P1",
        "PatientBirthDate": "19470311",
        "StudyDate": "20200101",
        "StudyTime": "120000",
        "StudyID": "1",
        "KVP": 120,
        "Rows": scan.voxels.shape[1],
        "Columns": scan.voxels.shape[2],
        "SamplesPerPixel": 1,
        "BitsAllocated": 16,
        "BitsStored": 12,
        "HighBit": 11,
        "PixelRepresentation": 0,
        "PhotometricInterpretation": "MONOCHROME2",
        "RescaleIntercept": -1024,
        "RescaleSlope": 1,
        "SliceThickness": 3,
        "PixelSpacing": _numbers(scan.spacing_mm[1:]),
        "ImageOrientationPatient": _numbers((scan.affine[:3, 2:0:-1] / scan.spacing_mm[:0:-1]).T.ravel()),
    }
    datasets = []
    for z, plane in enumerate(scan.voxels):
        dataset = Dataset()
        dataset.update(common | tags)
        dataset.SOPInstanceUID, dataset.InstanceNumber = uid.generate_uid(), z + 1
        dataset.ImagePositionPatient = _numbers(transform(scan.affine, np.array([z, 0, 0])))
        dataset.PixelData = (
            ((plane - float(dataset.RescaleIntercept)) / float(dataset.RescaleSlope)).astype("<i2").tobytes()
        )
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        datasets.append(dataset)
    return datasets


def _item(**tags):
    item = Dataset()
    item.update(tags)
    return [item]


def multiframe(datasets, sop_class=uid.EnhancedCTImageStorage):
    """The same slices as one enhanced file, with geometry and rescale only in its functional groups."""
    frames = [
        _item(
            PlanePositionSequence=_item(ImagePositionPatient=each.ImagePositionPatient),
            PixelValueTransformationSequence=_item(
                RescaleIntercept=each.RescaleIntercept, RescaleSlope=each.RescaleSlope
            ),
        )[0]
        for each in datasets
    ]
    whole = datasets[0]
    whole.SharedFunctionalGroupsSequence = _item(
        PlaneOrientationSequence=_item(ImageOrientationPatient=whole.ImageOrientationPatient),
        PixelMeasuresSequence=_item(PixelSpacing=whole.PixelSpacing, SliceThickness=whole.SliceThickness),
    )
    whole.PixelData = b"".join(each.PixelData for each in datasets)
    whole.PerFrameFunctionalGroupsSequence, whole.NumberOfFrames, whole.SOPClassUID = frames, len(frames), sop_class
    for keyword in (
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "RescaleIntercept",
        "RescaleSlope",
    ):
        delattr(whole, keyword)
    return [whole]


def encapsulated(datasets, syntax, encode):
    """Store each frame as `encode` gives it, under a transfer syntax that pydicom need not know."""
    for dataset in datasets:
        planes = np.frombuffer(dataset.PixelData, "<u2").reshape(-1, dataset.Rows, dataset.Columns)
        dataset.PixelData = encapsulate([bytes(encode(plane)) for plane in planes])
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
        dataset.file_meta.TransferSyntaxUID = syntax
    return datasets


def save(datasets, folder):
    """Write files whose names say nothing of their order."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / dataset.SOPInstanceUID[::-1].replace(".", "")[:12] for dataset in datasets]
    for dataset, path in zip(datasets, paths, strict=True):
        if dataset.file_meta.TransferSyntaxUID.is_transfer_syntax:
            dataset.save_as(path, enforce_file_format=True)
        else:
            dataset.preamble = bytes(128)
            dataset.save_as(path, implicit_vr=False, little_endian=True, force_encoding=True)
    return paths
