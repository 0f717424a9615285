"""What `train` and `evaluate` do alike for both pipelines."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from gpucad.choices import BackendName, FeatureSet
from gpucad.cli import common
from gpucad.errors import naming

if TYPE_CHECKING:
    from gpucad.backends import Backend
    from gpucad.io.dataset import Dataset
    from gpucad.learn.store import Format

T = TypeVar("T")
Model = TypeVar("Model", bound=Any)
Step = Callable[[list[Any], "Backend"], T]
"""Work on the cases."""

OutModel = Annotated[
    Path, typer.Option("--out", "-o", metavar="MODEL.h5", dir_okay=False, help="The model file to write.")
]
ManifestArgument = Annotated[
    Path, typer.Argument(help="CSV with the columns scan and reference, and perhaps id and patient.")
]
CacheOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Feature cache. Default: gpucad-cache beside the output.")
]
FeaturesOption = Annotated[
    FeatureSet,
    typer.Option(case_sensitive=False, help="paper keeps to Isgum's 64 for calcium, and Mualla's five for stenoses."),
]
FoldsOption = Annotated[
    int | None, typer.Option(min=2, help="Train and test in this many folds, leaving out whole patients.")
]


@dataclass(frozen=True)
class Cases:
    """Those of a manifest, still to be loaded, and where what comes of them goes."""

    manifest: Path
    load_cases: Callable[..., "Dataset[Any]"]
    out: Path
    cache: Path | None
    backend: BackendName

    def _run(self, step: Step[T]) -> tuple["Dataset[Any]", T]:
        cache = self.cache or self.out.absolute().parent / "gpucad-cache"

        def work(device: "Backend") -> tuple["Dataset[Any]", T]:
            dataset = self.load_cases(self.manifest, cache, device, common.progress)
            for entry in dataset.unreviewed:
                where = f"line {entry.line} ({entry.id})"
                common.say(f"Unreviewed, and left out: {where}, which {entry.reference} does not name.")
            if dataset.unreviewed:
                common.say("Where such a scan was reviewed and has nothing to mark, write none as its reference.")
            for entry, cause in dataset.refused:
                common.say(f"Refused: line {entry.line} ({entry.id}): {cause}")
            return dataset, step(dataset.cases, device)

        with naming(self.manifest):
            return common.on_backend(self.backend, work)

    def train(self, stored: "Format", fit: Step[Model]) -> Model:
        """The model replaces only one of its own kind, which is checked before any training."""
        from gpucad.io.output import in_the_way, write_whole

        if self.out.exists() and not stored.is_of(self.out):
            raise in_the_way(self.out)
        _, model = self._run(fit)
        write_whole(self.out, model.to_bytes(), durable=True)
        return model

    def evaluate(
        self, compare: Step[list[Any]], report: Callable[[list[Any], list[Any]], Any], provenance: dict[str, Any]
    ) -> dict[str, Any]:
        """`report` gives the figures and the files of the cases and their outcomes. Returns the figures."""
        from gpucad.report.evaluation import write_evaluation

        with common.no_stale("evaluation", self.out):
            dataset, outcomes = self._run(compare)
            figures, files = report(dataset.cases, outcomes)
            figures["counts"]["refused"] = len(dataset.refused)
            left_out = {
                "unreviewed": [entry.id for entry in dataset.unreviewed],
                "refused": [{"id": entry.id, "reason": cause} for entry, cause in dataset.refused],
            }
            write_evaluation(self.out, figures | left_out, files, provenance)
        _print_figures(figures)
        return dict(figures)


def one_of_model_and_folds(model: Path | None, folds: int | None) -> None:
    if model and folds:
        raise typer.BadParameter("--folds trains its own models, so it cannot go with --model.")


def _print_figures(summary: dict[str, Any]) -> None:
    common.say(", ".join(f"{name} {count}" for name, count in summary["counts"].items()))
    rows = [
        (
            name,
            f"{figure['value']:.3f}",
            None if figure["low"] is None else f"{figure['low']:.3f} to {figure['high']:.3f}",
        )
        for name, figure in summary["figures"].items()
        if figure["value"] is not None
    ]
    common.print_table(("Figure", "Value", "95% interval"), rows)
