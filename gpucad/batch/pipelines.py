"""All that a batch knows of each pipeline. One is imported only when it is asked for, so that workers start sooner."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpucad.io import Input
from gpucad.results import Result
from gpucad.scan import Scan


@dataclass(frozen=True)
class Headline:
    """The figure that a cohort's page leads with."""

    column: str
    title: str
    bands: dict[str, float]
    """Each band's name and upper limit."""


@dataclass(frozen=True)
class Pipeline:
    analyze: Callable[..., Result]
    write: Callable[..., Result]
    identify: Callable[[Any], str]
    """A name for an input's content."""
    load_model: Callable[[Path | None], Any]
    other_models: Callable[[], list[str]]
    """The SHA-256 of any model that the user does not choose."""
    columns: tuple[str, ...]
    lesion_columns: tuple[str, ...]
    headline: Headline


def _calcium() -> Pipeline:
    from gpucad.backends import HOST
    from gpucad.calcium import model, result
    from gpucad.calcium.anatomy.atlas import shipped_atlas
    from gpucad.calcium.pipeline import score_calcium
    from gpucad.calcium.volume.identity import identity_of
    from gpucad.calcium.volume.slabs import resident
    from gpucad.report.calcium import write_calcium

    bands = {"0": 0, "up to 10": 10, "up to 100": 100, "up to 400": 400, "up to 1000": 1000, "over 1000": float("inf")}
    return Pipeline(
        score_calcium,
        write_calcium,
        lambda scan: identity_of(resident(scan, HOST), HOST),
        model.load_model,
        lambda: [shipped_atlas().sha256],
        result.COLUMNS,
        result.LESION_COLUMNS,
        Headline("agatston", "Agatston score", bands),
    )


def _checksum(one: Input) -> str:
    return hashlib.sha256(np.ascontiguousarray(one.voxels if isinstance(one, Scan) else one.vertices).data).hexdigest()


def _vessels() -> Pipeline:
    from gpucad.report.vessels import write_vessels
    from gpucad.vessels import model, result
    from gpucad.vessels.pipeline import analyze_vessels

    bands = {"none": 0, "under 50": 49.9999, "50 to 69": 69.9999, "70 or more": float("inf")}
    return Pipeline(
        analyze_vessels,
        write_vessels,
        _checksum,
        model.load_model,
        list,
        result.COLUMNS,
        result.FINDING_COLUMNS,
        Headline("max_percent_stenosis", "Worst stenosis, %", bands),
    )


@cache
def pipeline_named(name: str) -> Pipeline:
    return {"calcium": _calcium, "vessels": _vessels}[name]()
