"""gpucad vessels ..."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpucad.choices import BackendName, FeatureSet, Kernel, Unit, VolumeKind
from gpucad.cli import common, learning

if TYPE_CHECKING:
    from gpucad.backends import Backend
    from gpucad.vessels.result import VesselResult
    from gpucad.vessels.training.cases import Case
    from gpucad.vessels.training.evaluation import Outcome

OUTPUTS = ("json", "sections", "mask", "surface", "centrelines", "report")

app = common.make_app("Measure a vessel tree, and find its stenoses, occlusions and aneurysms.")
Threshold = Annotated[
    float | None, typer.Option(metavar="VALUE", help="Least lumen value, in the scan's units. Default: automatic.")
]
Kind = Annotated[
    VolumeKind | None, typer.Option(case_sensitive=False, help="What a volume holds. Default: judged from its values.")
]
Units = Annotated[Unit | None, typer.Option(case_sensitive=False, help="Unit of the input's coordinates. Default: mm.")]
KernelOption = Annotated[Kernel, typer.Option(case_sensitive=False, help="The SVM's kernel.")]


def input_options(threshold: float | None, kind: VolumeKind | None, units: Unit | None) -> dict[str, Any]:
    if threshold is not None and not math.isfinite(threshold):
        raise typer.BadParameter("give a number.", param_hint="--threshold")
    return {"threshold": threshold, "kind": kind and kind.value, "units": units and units.value}


def _point(text: str) -> list[float]:
    try:
        x, y, z = map(float, text.split(","))
    except ValueError:
        x = y = z = math.nan
    if not math.isfinite(x + y + z):
        raise typer.BadParameter(f"{text!r} is not three numbers such as 12.5,-40,3.", param_hint="--root")
    return [x, y, z]


def print_result(result: "VesselResult") -> None:
    counts = f"branches {len(result.branches)}, bifurcations {len(result.bifurcations)}"
    common.say(f"Centreline {result.length_mm:.0f} mm, {counts}")
    rows = [
        (
            f"{f.shape} {f.kind}" if f.shape else f.kind,
            ", ".join(f"{v:.1f}" for v in f.point_mm),
            f.branch,
            f"{f.probability:.2f}",
            f.figures.get("percent_stenosis"),
            f.figures.get("size_mm", f.figures.get("length_mm")),
        )
        for f in result.findings
    ]
    if rows:
        common.print_table(
            ("Finding", "Position mm", "Branch", "Probability", "Stenosis %", "Size mm"), rows, text_columns=2
        )
    else:
        common.say("No findings")
    common.print_flags(result.flags)


@app.command()
def analyze(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT",
            help="An angiogram or mask (DICOM, NIfTI, NRRD, MetaImage) or a surface (STL, PLY, OBJ, VTP, VTK).",
        ),
    ],
    out: common.OutFolder,
    model: common.ModelOption = None,
    root: Annotated[
        list[str] | None,
        typer.Option(metavar="X,Y,Z", help="A point near an inlet, in LPS mm; may be repeated. Default: automatic."),
    ] = None,
    threshold: Threshold = None,
    kind: Kind = None,
    units: Units = None,
    series: common.SeriesOption = None,
    outputs: Annotated[str, typer.Option(help="Any of these.")] = ",".join(OUTPUTS),
    backend: common.BackendOption = BackendName.auto,
) -> None:
    """Analyse one angiogram, mask or surface.

    Example: gpucad vessels analyze angiogram.nii.gz -o out
    """
    wanted, options = common.choices(outputs, OUTPUTS, "--outputs"), input_options(threshold, kind, units)
    roots = [_point(text) for text in root or ()]
    from gpucad.report.vessels import write_vessels
    from gpucad.vessels.pipeline import analyze_vessels

    with common.no_stale("result", out, source):
        result = analyze_vessels(
            source, backend=common.open_backend(backend), model=model, roots=roots, series=series, **options
        )
        write_vessels(result, out, wanted)
    print_result(result)
    common.say(f"Written to {out}")


@app.command()
def train(
    manifest: learning.ManifestArgument,
    out: learning.OutModel,
    kernel: KernelOption = Kernel.rbf,
    features: learning.FeaturesOption = FeatureSet.ours,
    cache: learning.CacheOption = None,
    backend: common.BackendOption = BackendName.auto,
) -> None:
    """Train the stenosis and aneurysm SVMs on your own trees and marks.

    Example: gpucad vessels train manifest.csv -o model.h5
    """
    from gpucad.vessels.model import FORMAT, shipped_model
    from gpucad.vessels.training.cases import load_cases
    from gpucad.vessels.training.fit import train_model

    model = learning.Cases(manifest, load_cases, out, cache, backend).train(
        FORMAT, lambda cases, device: train_model(cases, kernel, features, shipped_model(), device)
    )
    common.say(
        f"Trained {' and '.join(model.provenance['trained'])} on {model.provenance['trees']} trees; the other "
        "kinds are as shipped."
    )
    common.say(f"Written to {out}")


@app.command()
def evaluate(
    manifest: learning.ManifestArgument,
    out: common.OutFolder,
    model: common.ModelOption = None,
    folds: learning.FoldsOption = None,
    kernel: KernelOption = Kernel.rbf,
    features: learning.FeaturesOption = FeatureSet.ours,
    cache: learning.CacheOption = None,
    backend: common.BackendOption = BackendName.auto,
) -> None:
    """Measure a model against marks, or cross-validate training with --folds.

    Example: gpucad vessels evaluate manifest.csv -o evaluation --folds 3
    """
    learning.one_of_model_and_folds(model, folds)
    from gpucad.report.vessel_evaluation import evaluation_report
    from gpucad.vessels.model import load_model
    from gpucad.vessels.training.cases import load_cases
    from gpucad.vessels.training.evaluation import compare
    from gpucad.vessels.training.fit import cross_validate

    with common.no_stale("evaluation", out):
        classifier = load_model(model)

    def compared(cases: list["Case"], device: "Backend") -> list["Outcome"]:
        if folds:
            return cross_validate(cases, folds, kernel, features, classifier, device)
        return [compare(case, classifier, device) for case in cases]

    method = {"folds": folds, "linear": kernel == Kernel.linear, "paper_features": features == FeatureSet.paper}
    learning.Cases(manifest, load_cases, out, cache, backend).evaluate(
        compared, evaluation_report, method if folds else {"model_sha256": classifier.sha256}
    )
    common.say(f"Written to {out}")
