"""Self-contained HTML pages."""

import base64
import io
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

import gpucad


@cache
def _environment() -> Environment:
    environment = Environment(loader=PackageLoader("gpucad.report"), autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["figure"] = lambda value, digits=1: "\u2013" if value is None else f"{value:.{digits}f}"
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(version=gpucad.__version__, **values)


def image_uri(pixels: np.ndarray, max_side: int = 512, quality: int = 82) -> str:
    """A uint8 image as a JPEG data URI."""
    image, out = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((max_side, max_side), Image.Resampling.BOX)
    image.save(out, "JPEG", quality=quality)
    return "data:image/jpeg;base64," + base64.b64encode(out.getvalue()).decode()


def windowed(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return ((values - np.float32(low)) * np.float32(255 / (high - low))).clip(0, 255).astype(np.uint8)


def polyline(points: np.ndarray) -> str:
    """An SVG `points` attribute."""
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points.tolist())
