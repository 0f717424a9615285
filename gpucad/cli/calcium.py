"""gpucad calcium ..."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpucad.choices import BackendName, FeatureSet, Strategy
from gpucad.cli import common, learning

if TYPE_CHECKING:
    from gpucad.backends import Backend
    from gpucad.calcium.model import CalciumModel
    from gpucad.calcium.result import CalciumResult
    from gpucad.calcium.training.cases import Case
    from gpucad.calcium.training.evaluation import Outcome

OUTPUTS = ("json", "mask", "report", "dicom")

app = common.make_app("Find and score coronary calcium in non-contrast CT.")
StrategyOption = Annotated[Strategy, typer.Option(case_sensitive=False, help="The classifier.")]
Threshold = Annotated[int, typer.Option(metavar="HU", min=50, max=1000, help="Least value that counts as calcium.")]
MinArea = Annotated[float, typer.Option(metavar="MM2", min=0, max=100, help="Least area that scores on a slice.")]
MassFactor = Annotated[
    float | None, typer.Option(min=0.001, help="Calibration in mg per cm3 and HU. Default: the DICOM tag, if any.")
]


FromShipped = Annotated[
    bool, typer.Option("--from-shipped", help="Add these scans to what the shipped model knows. Best for under 100.")
]


def _trainer(strategy: Strategy, features: FeatureSet, from_shipped: bool) -> learning.Step["CalciumModel"]:
    if from_shipped and (strategy, features) != (Strategy.network, FeatureSet.ours):
        raise typer.BadParameter("--from-shipped keeps the shipped strategy and features, so it cannot go with others.")
    from gpucad.calcium.model import shipped_model
    from gpucad.calcium.training.fit import adapt_model, train_model

    if from_shipped:
        return lambda cases, device: adapt_model(cases, shipped_model(), device)
    return lambda cases, device: train_model(cases, strategy, features, shipped_model(), device)


def print_result(result: "CalciumResult") -> None:
    from gpucad.calcium.scoring import ARTERIES, CORONARY, SCORED_APART

    named = [(name, (name,)) for name in CORONARY if name in ARTERIES or result.totals(name).volume_mm3]
    apart = [(f"({name.replace('_', ' ')})", (name,)) for name in SCORED_APART]
    rows = [
        (name, sum(lesion.label in labels for lesion in result.lesions), *result.totals(*labels).to_json().values())
        for name, labels in (*named, ("Total", CORONARY), *apart)
    ]
    common.print_table(("Artery", "Lesions", "Agatston", "Volume mm3", "Mass mg"), rows)
    common.say(f"Risk category {result.risk_category} of 4, CAC-DRS {result.cac_drs}")
    common.say("A standard scan would score {:.0f} to {:.0f}, 9 times in 10".format(*result.agatston_range))
    for name in ("ascending", "descending"):
        if size := result.anatomy[f"{name}_diameter_mm"]:
            common.say(f"{name.capitalize()} aorta {size:.0f} mm across")
    common.print_flags(result.flags)


@app.command()
def score(
    scan: Annotated[Path, typer.Argument(help="A DICOM folder, archive or file, or a NIfTI, NRRD or MetaImage file.")],
    out: common.OutFolder,
    marks: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Score only these objects: x_mm,y_mm,z_mm,label.")
    ] = None,
    scan_id: Annotated[
        str | None,
        typer.Option("--id", help="This scan's name in typed marks, and in its report. Default: its file name."),
    ] = None,
    model: common.ModelOption = None,
    heart_mask: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own mask of the heart, in place of ours.")
    ] = None,
    aorta_mask: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own mask of the aorta, in place of ours.")
    ] = None,
    series: common.SeriesOption = None,
    threshold: Threshold = 130,
    min_area: MinArea = 1.0,
    mass_factor: MassFactor = None,
    outputs: Annotated[str, typer.Option(help=f"Any of {','.join(OUTPUTS)}.")] = "json,mask,report",
    backend: common.BackendOption = BackendName.auto,
) -> None:
    """Score one scan.

    Example: gpucad calcium score chest-ct/ -o out
    """
    wanted = common.choices(outputs, OUTPUTS, "--outputs")
    from gpucad.calcium.pipeline import score_calcium
    from gpucad.calcium.scoring import Rule
    from gpucad.report.calcium import write_calcium

    with common.no_stale("result", out, scan, heart_mask, aorta_mask):
        result = score_calcium(
            scan,
            backend=common.open_backend(backend),
            marks=marks,
            scan_id=scan_id,
            model=model,
            heart_mask=heart_mask,
            aorta_mask=aorta_mask,
            rule=Rule(threshold, min_area, mass_factor),
            series=series,
        )
        if result.provenance["series_choice"]:
            common.say(f"Scored {result.provenance['series_choice']}")
        print_result(result)
        write_calcium(result, out, wanted, scan_id)
    common.say(f"Written to {out}")


@app.command()
def train(
    manifest: learning.ManifestArgument,
    out: learning.OutModel,
    strategy: StrategyOption = Strategy.network,
    features: learning.FeaturesOption = FeatureSet.ours,
    from_shipped: FromShipped = False,
    cache: learning.CacheOption = None,
    backend: common.BackendOption = BackendName.auto,
) -> None:
    """Train a model on your own scans, with marks, label masks or COCA XML as references.

    Example: gpucad calcium train manifest.csv -o model.h5 --from-shipped
    """
    fit = _trainer(strategy, features, from_shipped)
    from gpucad.calcium.model import FORMAT
    from gpucad.calcium.training.dataset import load_cases

    model = learning.Cases(manifest, load_cases, out, cache, backend).train(FORMAT, fit)
    common.say("Trained {strategy} on {candidates} candidates, {coronary} of them coronary.".format(**model.provenance))
    common.say(f"Written to {out}")


@app.command()
def evaluate(
    manifest: learning.ManifestArgument,
    out: common.OutFolder,
    model: common.ModelOption = None,
    folds: learning.FoldsOption = None,
    strategy: StrategyOption = Strategy.network,
    features: learning.FeaturesOption = FeatureSet.ours,
    from_shipped: FromShipped = False,
    cache: learning.CacheOption = None,
    backend: common.BackendOption = BackendName.auto,
) -> None:
    """Measure a model against references, or cross-validate a strategy with --folds.

    Example: gpucad calcium evaluate manifest.csv -o evaluation --folds 5
    """
    learning.one_of_model_and_folds(model, folds)
    if from_shipped and not folds:
        raise typer.BadParameter("--from-shipped trains, so it needs --folds.")
    fit = _trainer(strategy, features, from_shipped)
    from gpucad.calcium.model import load_model
    from gpucad.calcium.training.dataset import load_cases
    from gpucad.calcium.training.evaluation import compare
    from gpucad.calcium.training.fit import cross_validate
    from gpucad.report.calcium_evaluation import evaluation_report

    with common.no_stale("evaluation", out):
        classifier = load_model(model)

    def compared(cases: list["Case"], device: "Backend") -> list["Outcome"]:
        if folds:
            return cross_validate(cases, folds, lambda rest: fit(rest, device), device)
        return [compare(case, classifier, device) for case in cases]

    method = {"folds": folds, "strategy": strategy, "features": features, "from_shipped": from_shipped}
    summary = learning.Cases(manifest, partial(load_cases, may_refuse=True), out, cache, backend).evaluate(
        compared, evaluation_report, method if folds else {"model_sha256": classifier.sha256}
    )
    common.print_table(
        ("Reference category", "Scored 0", "1", "2", "3", "4"),
        [(i, *row) for i, row in enumerate(summary["category_table_with_zero"])],
    )
    common.say(f"Written to {out}")
