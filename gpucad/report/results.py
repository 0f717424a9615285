"""Writing a result's files."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from gpucad.io.output import RESULT, json_text, write_folder

Files = Mapping[str, bytes | str]
R = TypeVar("R", bound=Any)


def write_result(
    result: R, folder: str | Path, outputs: Collection[str], makers: Mapping[str, Callable[[], Files]]
) -> R:
    """Make every file before writing any. Returns the result with its writing time filled in."""
    if unknown := set(outputs) - {"json", *makers}:
        raise ValueError(f"outputs must be among json, {', '.join(makers)}, not {min(unknown)!r}")
    started = time.perf_counter()
    files = {name: content for output, make in makers.items() if output in outputs for name, content in make().items()}
    result = replace(result, seconds=replace(result.seconds, write=time.perf_counter() - started))
    if "json" in outputs:
        files[RESULT] = json_text(result.to_json())
    write_folder(Path(folder), files)
    return result
