"""Reading input files, and writing bytes safely. Nothing outside this package opens a scan or a table."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from gpucad.errors import AccessError, RefusedError, naming
from gpucad.io.files import Source, source_at
from gpucad.io.kinds import is_scan
from gpucad.io.meshes import Mesh, is_mesh_file, read_mesh
from gpucad.io.packed import is_packed, read_packed
from gpucad.io.volumes import is_volume_file, read_volume
from gpucad.scan import Scan

__all__ = ["PathLike", "first_accepted", "inputs_of", "read_scan"]
T = TypeVar("T")
PathLike = str | os.PathLike[str]
Input = Scan | Mesh


def inputs_of(
    given: PathLike | Input | Iterable[Input],
    purpose: str,
    series: str | None = None,
    dicom_files: Sequence[Source] = (),
) -> Iterator[Input]:
    """What was given as inputs, best first for `purpose` ("calcium" or "vessels"), each read when asked for.

    Only vessels take a surface. `dicom_files` are the files of the study at a path, where they are already known.
    """
    if not isinstance(given, str | os.PathLike):
        yield from [given] if isinstance(given, Input) else given
        return
    path = Path(given)
    with naming(path):
        if dicom_files:
            from gpucad.io.dicom import read_study

            yield from read_study(path, series, purpose, dicom_files)
            return
        source = source_at(path)
        if is_packed(source) and is_scan(source.name, purpose) and source.is_file():
            yield read_packed(source, purpose)
        elif not source.member and purpose == "vessels" and is_mesh_file(path):
            yield read_mesh(path)
        elif not source.member and is_volume_file(path):
            yield read_volume(path, purpose)
        else:
            from gpucad.io.search import scans_in

            yield from scans_in(source, purpose, series)


def read_scan(path: PathLike, *, series: str | None = None, purpose: str = "calcium") -> Scan:
    """Read one volume.

    Args:
        path: A NIfTI, NRRD or MetaImage file, or DICOM as a folder, DICOMDIR or multi-frame file. It may be
            compressed, or a zip or tar archive that holds one scan, or a path through one, as in `scans.zip/a.nii`.
        series: The UID, number or description of a DICOM series. By default the best one is read.
        purpose: "calcium" or "vessels": what that series should be best for.

    Raises:
        RefusedError: With the cause, for anything that is not one whole volume.
    """
    found = next(inputs_of(path, purpose, series))
    if isinstance(found, Mesh):
        raise RefusedError(f"{path}: it is a surface, not a volume. Give its path to `analyze_vessels`.")
    return found


def first_accepted(inputs: Iterable[Input], work: Callable[[Any], T]) -> T:
    """Work on a study's best series, and on the next if it is refused: contrast often shows only in the pixels."""
    refusals: list[RefusedError] = []
    try:
        for one in inputs:
            try:
                with naming(one.info.source):
                    return work(one)
            except RefusedError as refusal:
                better = [flag.message for flag in one.info.flags if flag.code == "series_passed_over"]
                refusals.append(type(refusal)(" ".join([str(refusal), *better])) if better else refusal)
    except RefusedError as error:
        if not refusals or isinstance(error, AccessError):  # The series that is withheld may be the one to score.
            raise
    raise refusals[0]
