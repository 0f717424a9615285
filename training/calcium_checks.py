"""The calcium model card's figures on cases. Each is judged by a model that has not seen its patient."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpucad.backends import HOST
from gpucad.calcium.flags import HIGH_NOISE_HU, range_fault
from gpucad.calcium.model import CalciumModel
from gpucad.calcium.ranges import STANDARD_STEEPNESS
from gpucad.calcium.scoring import VALVES
from gpucad.calcium.training.cases import Case
from gpucad.calcium.training.evaluation import Outcome, compare
from gpucad.calcium.training.figures import summarise
from gpucad.calcium.training.fit import adapt_model, train_model
from gpucad.calcium.volume.quality import Quality
from gpucad.choices import FeatureSet, Strategy
from gpucad.scan import THICK_MM
from training.calcium_fit import total_of

ModelFor = Callable[[str], CalciumModel]
"""From a patient to a model that left it out."""
OFF_SHARE, OFF_POINTS = 0.2, 10
"""A total that differs by more than both is materially wrong."""
VERY_NOISY_HU, SHARP_FROM = 70, STANDARD_STEEPNESS + 0.1
VALVE_FROM, VALVE_WITHIN = 30, 0.15
DOUBTFUL_VALVES = ("nlst-101287", "4dlung-113", "lidc-0314")
"""These patients have calcium at a valve that their labels are not sure of."""
HEADLINE = ("lesion_sensitivity", "false_positives_per_scan", "volume_sensitivity", "category_kappa")


def is_off(said: float, true: float) -> bool:
    return abs(said - true) > max(OFF_SHARE * true, OFF_POINTS)


def kind_of(quality: Quality) -> str:
    if quality.noise.sd > HIGH_NOISE_HU:
        return "very noisy" if quality.noise.sd > VERY_NOISY_HU else "noisy"
    return "thick" if quality.increment_mm > THICK_MM else "sharp" if quality.steepness > SHARP_FROM else "ordinary"


def _brief(outcomes: list[Outcome]) -> dict[str, Any]:
    summary = summarise([outcome.of_inserted() for outcome in outcomes])
    return dict(summary["counts"]) | {name: round(summary["figures"][name]["value"], 3) for name in HEADLINE}


def _range_figures(cases: Sequence[Case], model_for: ModelFor) -> dict[str, Any]:
    rows = []
    for case in cases:
        model = model_for(case.patient)
        if model.ranges and (total := total_of(case, model)):
            said, true = total.agatston, total.true_agatston
            low, high = model.ranges.of(total.scores, total.probability, said, case.quality)
            rows.append((low - 1e-6 <= true <= high + 1e-6, not range_fault(said, low, high), is_off(said, true)))
    holds, is_ok, off = np.transpose(rows)
    return {
        "with_a_standard_total": len(rows),
        "range_holds": int(holds.sum()),
        "ok": int(is_ok.sum()),
        "ok_and_off": int(np.sum(is_ok & off)),
    }


def _valve_figures(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    figures = {}
    for name, (true, said) in zip(VALVES, np.transpose([o.valves for o in outcomes], (1, 2, 0)), strict=True):
        errors = np.abs(said / true.clip(1) - 1)[true >= VALVE_FROM]
        figures[name] = {
            "scans": len(errors),
            "within_15_percent": int(np.sum(errors <= VALVE_WITHIN)),
            "error_median_90th": np.percentile(errors, (50, 90)).round(3).tolist(),
            "without_any": int(np.sum(true == 0)),
            "of_them_scoring_over_10": int(np.sum((true == 0) & (said > OFF_POINTS))),
        }
    return figures


def inserted_figures(cases: Sequence[Case], model_for: ModelFor) -> dict[str, Any]:
    outcomes = [compare(case, model_for(case.patient), HOST) for case in cases]
    figures = summarise([outcome.of_inserted() for outcome in outcomes])
    sure = [outcome for outcome in outcomes if outcome.patient not in DOUBTFUL_VALVES]
    figures |= {"valves": _valve_figures(sure), "ranges": _range_figures(cases, model_for)}
    figures["at_even_odds"] = _brief([replace(outcome, cut=0.5) for outcome in outcomes])
    kinds = np.array([kind_of(case.quality) for case in cases])
    for kind in np.unique(kinds).tolist():
        rows = np.flatnonzero(kinds == kind).tolist()
        figures[kind] = _brief([outcomes[i] for i in rows]) | _range_figures([cases[i] for i in rows], model_for)
    return figures


def real_figures(cases: Sequence[Case], model_for: ModelFor) -> dict[str, Any]:
    outcomes = [compare(case, model_for(case.patient), HOST) for case in cases]
    scans = {
        one.id: {
            "reference": round(one.true_agatston, 1),
            "scored": round(one.agatston, 1),
            "range": one.agatston_range,
            "errors": [error._asdict() for error in one.errors],
            "valves": one.valves.round().tolist(),
        }
        for one in outcomes
    }
    return summarise(outcomes) | {"scans": scans}


def site_figures(real: Sequence[Case], test: Sequence[Case], fold_of: dict[str, int], model_for: ModelFor) -> Any:
    """Training on the real scans of other folds, as a site with about ten would: afresh, and from the shipped model."""
    ways: dict[str, Callable[[list[Case], CalciumModel], CalciumModel]] = {
        "afresh": lambda site, base: train_model(site, Strategy.network, FeatureSet.ours, base, HOST),
        "from_shipped": lambda site, base: adapt_model(site, base, HOST),
    }
    figures, one_of_fold = {}, {fold: patient for patient, fold in fold_of.items()}
    for way, train in ways.items():
        models = {
            fold: train([case for case in real if fold_of[case.patient] != fold], model_for(patient))
            for fold, patient in one_of_fold.items()
        }
        inserted, own = ([compare(c, models[fold_of[c.patient]], HOST) for c in cases] for cases in (test, real))
        figures[way] = _brief(inserted) | {"real": summarise(own)["counts"]}
    return figures
