"""`gpucad batch calcium` over many uncompressed 50-slice studies, beside only reading them with SimpleITK."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import psutil
import pydicom
import SimpleITK as sitk
import typer

from gpucad import score_calcium
from gpucad.scan import transform


def _heart_slices(series: Path, folder: Path) -> None:
    """The 50 slices round the heart of an uncompressed series."""
    import numpy as np

    result = score_calcium(series, backend="cpu")
    scan = result.detail.scan
    middle = transform(np.linalg.inv(scan.affine), np.mean(result.anatomy["heart_box_mm"], axis=0))[0]
    folder.mkdir()
    for number, frame in enumerate(scan.info.frames[max(int(middle) - 25, 0) :][:50]):
        dataset = pydicom.dcmread(frame.source.path)
        if dataset.file_meta.TransferSyntaxUID.is_compressed:
            dataset.decompress()
        dataset.save_as(folder / str(number))


def main(
    series: Annotated[
        list[Path], typer.Argument(help="DICOM series with slices about 3 mm apart; the studies repeat them.")
    ],
    studies: int = 200,
    backend: str = "auto",
    peer: bool = True,
) -> None:
    with tempfile.TemporaryDirectory() as work:
        folders = [Path(work) / str(number) for number in range(len(series))]
        for source, folder in zip(series, folders, strict=True):
            _heart_slices(source, folder)
        cohort = [folders[number % len(folders)] for number in range(studies)]
        (manifest := Path(work) / "manifest.csv").write_text(
            "id,scan\n" + "".join(f"{i},{path}\n" for i, path in enumerate(cohort))
        )
        command = [
            sys.executable,
            "-m",
            "gpucad",
            "batch",
            "calcium",
            str(manifest),
            "-o",
            os.path.join(work, "out"),
            "--backend",
            backend,
        ]
        started, run, peak = time.perf_counter(), psutil.Popen(command, stdout=subprocess.DEVNULL), 0
        while run.poll() is None:
            try:
                peak = max(peak, sum(process.memory_info().rss for process in (run, *run.children())))
            except psutil.Error:
                continue
            time.sleep(0.1)
        ours = time.perf_counter() - started
        print(
            f"{studies} studies: {ours:.1f} s, {studies / ours:.1f} a second, peak {peak / 1e6:.0f} MB in all "
            f"processes, status {run.returncode}"
        )
        if peer:
            started = time.perf_counter()
            for folder in cohort:
                sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
            theirs = time.perf_counter() - started
            print(f"SimpleITK, reading alone: {theirs:.1f} s; scoring takes {ours / theirs:.2f} times that")


if __name__ == "__main__":
    typer.run(main)
