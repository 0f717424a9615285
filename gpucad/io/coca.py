"""COCA's `calcium_xml` files, which are OsiriX property lists."""

import plistlib
from dataclasses import dataclass
from pathlib import Path
from xml.parsers.expat import ExpatError

import numpy as np

from gpucad.errors import RefusedError, naming


@dataclass(frozen=True)
class Outline:
    image: int
    """Counts from 0 in rising z, whatever the order of the files."""
    name: str
    points_xy: np.ndarray


def read_outlines(path: Path) -> list[Outline]:
    with naming(path):
        try:
            return [
                Outline(
                    int(image["ImageIndex"]), str(roi["Name"]), np.array([_point(text) for text in roi["Point_px"]])
                )
                for image in plistlib.loads(path.read_bytes(), fmt=plistlib.FMT_XML)["Images"]
                for roi in image["ROIs"]
                if roi.get("Point_px")
            ]
        except (OSError, ExpatError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise RefusedError(f"it is not a COCA calcium file ({error!r}). Give the XML as distributed.") from None


def _point(text: str) -> tuple[float, float]:
    x, y = text.strip("() ").split(",")
    return float(x), float(y)
