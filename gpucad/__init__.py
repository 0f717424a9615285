"""Coronary calcium and vessel findings with no clicks. Research software, not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from gpucad.calcium.pipeline import score_calcium
    from gpucad.calcium.result import CalciumResult
    from gpucad.calcium.scoring import Rule
    from gpucad.errors import BackendError, RefusedError
    from gpucad.io import read_scan
    from gpucad.io.marks import Mark
    from gpucad.io.meshes import Mesh
    from gpucad.report.calcium import write_calcium
    from gpucad.report.vessels import write_vessels
    from gpucad.scan import Scan
    from gpucad.vessels.pipeline import analyze_vessels
    from gpucad.vessels.result import VesselResult

__all__ = [
    "BackendError",
    "CalciumResult",
    "Mark",
    "Mesh",
    "RefusedError",
    "Rule",
    "Scan",
    "VesselResult",
    "analyze_vessels",
    "read_scan",
    "score_calcium",
    "write_calcium",
    "write_vessels",
]

_HOMES = {
    "BackendError": "errors",
    "CalciumResult": "calcium.result",
    "Mark": "io.marks",
    "Mesh": "io.meshes",
    "RefusedError": "errors",
    "Rule": "calcium.scoring",
    "Scan": "scan",
    "VesselResult": "vessels.result",
    "analyze_vessels": "vessels.pipeline",
    "read_scan": "io",
    "score_calcium": "calcium.pipeline",
    "write_calcium": "report.calcium",
    "write_vessels": "report.vessels",
}


def __getattr__(name: str) -> Any:
    # Importing on use keeps NumPy and SciPy out of `gpucad --help`.
    if name not in _HOMES:
        raise AttributeError(f"module 'gpucad' has no attribute {name!r}")
    return getattr(import_module(f"gpucad.{_HOMES[name]}"), name)
