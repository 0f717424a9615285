"""Writing a result's files."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from gpucad.errors import IncompleteError, RefusedError
from gpucad.flag import Flag
from gpucad.io.output import OutputFolder, json_text
from gpucad.io.ownership import RESULT, Kind

Files = Mapping[str, bytes | str]
R = TypeVar("R", bound=Any)


def write_result(
    result: R, folder: str | Path, outputs: Collection[str], makers: Mapping[str, Callable[[R], Files]]
) -> R:
    """Make every file before writing any. Returns the result with its writing time filled in.

    An output that cannot be made costs only itself: the rest are written, with a flag, before `IncompleteError`.
    """
    if unknown := set(outputs) - {"json", *makers}:
        raise ValueError(f"outputs must be among json, {', '.join(makers)}, not {min(unknown)!r}")
    started, causes = time.perf_counter(), []
    files: dict[str, bytes | str] = {}
    for output in (output for output in makers if output in outputs):
        try:
            files |= makers[output](result)
        except RefusedError as error:
            causes.append(f"The {output} output was not written: {error}")
            result = replace(result, flags=[*result.flags, Flag(f"{output}_not_written", causes[-1])])
    result = replace(result, seconds=replace(result.seconds, write=time.perf_counter() - started))
    if "json" in outputs or causes:
        files[RESULT] = json_text(result.to_json())
    OutputFolder(Path(folder), Kind.result, result.inputs).write(files)
    if causes:
        raise IncompleteError(" ".join(causes), result)
    return result
