"""gpucad demo and doctor."""

from pathlib import Path
from typing import Annotated

import typer

import gpucad
from gpucad.cli import calcium, common, vessels
from gpucad.cli.common import BackendName


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(gpucad.__version__)
        raise typer.Exit


def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    pass


def demo(out: common.OutFolder = Path("gpucad-demo"), backend: common.BackendOption = BackendName.auto) -> None:
    """Simulate a heart and a vessel tree, analyse both, and write both reports.

    Example: gpucad demo -o gpucad-demo
    """
    import numpy as np

    from gpucad.report.vessels import write_vessels
    from gpucad.simulate.vessels import angiogram, diseased_tree, lumen_share
    from gpucad.vessels.pipeline import analyze_vessels
    from gpucad.calcium.evaluation import true_scores
    from gpucad.calcium.pipeline import score_calcium
    from gpucad.io.output import write_whole
    from gpucad.io.volumes import nifti_bytes
    from gpucad.report.calcium import write_calcium
    from gpucad.simulate.chest import simulate_chest

    device = common.open_backend(backend)
    scan, truth = simulate_chest(shape=(50, 384, 384), field_mm=260)
    write_whole(out / "chest.nii.gz", nifti_bytes(scan.voxels, scan.affine))
    result = write_calcium(score_calcium(scan, backend=device), out / "calcium")
    inserted = true_scores(truth, result.detail.survey.slabs.grid, device).sum()
    typer.echo(f"\nA simulated chest, with coronary calcium that scores {inserted:.1f}:")
    calcium.print_result(result)

    scan = angiogram(lumen_share(diseased_tree()[0], (0.45, 0.45, 0.45)), np.random.default_rng(0))
    write_whole(out / "angiogram.nii.gz", nifti_bytes(scan.voxels, scan.affine))
    typer.echo("\nA simulated angiogram, with a 60% stenosis and a 6 mm aneurysm:")
    vessels.print_result(write_vessels(analyze_vessels(scan, backend=device), out / "vessels"))
    typer.echo(f"\nOpen {out / 'calcium' / 'report.html'} and {out / 'vessels' / 'report.html'}")


def doctor(backend: common.BackendOption = BackendName.auto) -> None:
    """Say which backend is in use and why, and check it against NumPy and SciPy. Exits 1 if a check fails.

    Example: gpucad doctor
    """
    from gpucad.doctor import examine

    findings = list(examine(common.open_backend(backend)))
    common.print_table(("Check", "Result", ""), findings, text_columns=3)
    raise typer.Exit(int(any(verdict == "FAILED" for _, verdict, _ in findings)))
