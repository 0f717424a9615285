"""What the segmentation and the structured report say alike."""

from typing import Any

from pydicom.sr.coding import Code

import gpucad
from gpucad.io.dicom.sources import new_uid

SITES = {
    "LM": Code("3227004", "SCT", "Left Main Coronary Artery"),
    "LAD": Code("59438005", "SCT", "Left Anterior Descending Coronary Artery"),
    "LCX": Code("57396003", "SCT", "Circumflex Coronary Artery"),
    "RCA": Code("13647002", "SCT", "Right Coronary Artery"),
    "coronary": Code("41801008", "SCT", "Coronary Artery"),
    "aorta": Code("15825003", "SCT", "Aorta"),
    "aortic_valve": Code("34202007", "SCT", "Aortic Valve"),
    "mitral": Code("65197004", "SCT", "Mitral Annulus"),
    "ascending": Code("54247002", "SCT", "Ascending aorta"),
    "descending": Code("281130003", "SCT", "Descending aorta"),
}
CALCIFICATION = Code("18115005", "SCT", "Pathologic calcification")


def new_series(number: int, description: str) -> dict[str, Any]:
    """highdicom's keywords for an object of ours that is a series by itself."""
    return {
        "series_instance_uid": new_uid(),
        "series_number": number,
        "series_description": description,
        "sop_instance_uid": new_uid(),
        "instance_number": 1,
        "manufacturer": "gpucad",
        "manufacturer_model_name": "gpucad",
        "software_versions": gpucad.__version__,
        "device_serial_number": "0",
    }
