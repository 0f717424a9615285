"""The list of lesions in a result, from the model's judgement or from a reader's marks."""

from dataclasses import replace

import numpy as np

from gpucad.backends import Backend
from gpucad.calcium.lesions.classify import Lesions
from gpucad.calcium.lesions.from_marks import MAX_LESION_MM3, claim, is_loose
from gpucad.calcium.result import Lesion, Survey
from gpucad.calcium.scoring import CORONARY, SCORED_APART, Rule, agatston_scores
from gpucad.results import millimetres

LISTED_FROM = 0.02
"""Bone or a rejected object is listed from this probability, or if it lies in the heart and scores as much as:"""
LISTED_AGATSTON, MAX_LISTED_REJECTS = 10.0, 40


def marked_lesions(found: Survey, judged: Lesions | None) -> Lesions:
    """The marked objects alone, after the same splitting as the model's."""
    candidates, hits = found.candidates, found.hits
    owner = candidates.part_object[candidates.part]
    taken = claim(hits, candidates, found.slabs, judged)
    names, name = np.unique(np.array([hit.label for hit in hits], str), return_inverse=True)
    mine, lesion = np.flatnonzero(taken >= 0), np.full(len(taken), -1)
    keys, first, lesion[mine] = np.unique(
        owner[mine] * len(names) + name[taken[mine]], return_index=True, return_inverse=True
    )
    label = names[keys % max(len(names), 1)]
    coronary = np.isin(label, CORONARY)
    artery = np.where(coronary, label, "coronary" if judged is None else judged.artery[judged.of_voxel[mine[first]]])
    return Lesions(lesion, label, coronary * 1.0, artery)


def _with_aorta(marked: Lesions, judged: Lesions) -> Lesions:
    """`marked`, and after them the model's lesions of the aorta and valves, less any voxel that a mark has taken."""
    free = np.flatnonzero((marked.of_voxel < 0) & np.isin(judged.label, SCORED_APART)[judged.of_voxel])
    kept, lesion = np.unique(judged.of_voxel[free], return_inverse=True)
    of_voxel = marked.of_voxel.copy()
    of_voxel[free] = len(marked.label) + lesion
    return Lesions(
        of_voxel,
        np.concatenate([marked.label, judged.label[kept]]),
        np.concatenate([marked.probability, judged.probability[kept]]),
        np.concatenate([marked.artery, judged.artery[kept]]),
    )


def _peaks(group: np.ndarray, hu: np.ndarray) -> np.ndarray:
    """The place of each group's highest value, the first where several tie, with the highest peaks first."""
    order = np.argsort(-hu, kind="stable")
    return order[np.sort(np.unique(group[order], return_index=True)[1])]


def _worth_listing(found: Survey, lesions: Lesions, scores: np.ndarray) -> np.ndarray:
    candidates = found.candidates
    assert found.features
    first_part = np.empty(len(scores), np.intp)
    first_part[lesions.of_voxel[::-1]] = candidates.part[::-1]
    owner = candidates.part_object[first_part]
    inside = (found.features["heart_distance"][first_part] < 0) & (candidates.object_mm3[owner] < MAX_LESION_MM3)
    notable = (scores > 0) & ((lesions.probability >= LISTED_FROM) | (inside & (scores >= LISTED_AGATSTON)))
    is_minor = np.isin(lesions.label, ("bone", "rejected"))
    notable &= is_minor
    notable[np.argsort(-lesions.probability * notable, kind="stable")[MAX_LISTED_REJECTS:]] = False
    listed = notable | (~is_minor & (scores > 0))
    # All of a split object is listed, so that marks made from the list leave no part of it undecided.
    is_split = np.bincount(owner, listed)[owner] > 0
    return listed | (is_split & ~is_loose(lesions.label, candidates.object_mm3[owner]))


def list_lesions(
    found: Survey, judged: Lesions | None, rule: Rule, backend: Backend, *, marked: bool, with_aorta: bool = False
) -> tuple[list[Lesion], np.ndarray]:
    """The lesions to report, and each candidate voxel's place among them, or -1."""
    lesions = marked_lesions(found, judged) if marked or judged is None else judged
    asked_for = len(lesions.label)
    if marked and with_aorta and judged:
        lesions = _with_aorta(lesions, judged)
    candidates, slabs, count = found.candidates, found.slabs, len(lesions.label)
    scores = agatston_scores(
        candidates.index, candidates.hu, lesions.of_voxel, lesions.coronary, slabs.grid, rule, backend
    )
    listed = (np.arange(count) < asked_for) | (scores > 0)
    if not marked:
        listed = _worth_listing(found, lesions, scores)
        lesions = replace(lesions, label=np.where(lesions.coronary & (scores == 0), "rejected", lesions.label))

    voxels = np.flatnonzero(np.append(listed, False)[lesions.of_voxel])
    lesion, hu = lesions.of_voxel[voxels], candidates.hu[voxels]
    mm3, total_hu = np.bincount(lesion, minlength=count) * slabs.voxel_mm3, np.bincount(lesion, hu, count)
    group = lesion if judged is None else judged.of_voxel[voxels] * count + lesion
    peaks = _peaks(group, hu)
    points = slabs.position(np.array(np.unravel_index(candidates.index[voxels[peaks]], slabs.hu.shape)).T)
    marks_mm: dict[int, list[list[float]]] = {}
    peak_hu: dict[int, int] = {}
    for i, point, value in zip(
        lesion[peaks].tolist(), millimetres(points + slabs.origin_lps), hu[peaks].tolist(), strict=True
    ):
        marks_mm.setdefault(i, []).append(point)
        peak_hu.setdefault(i, value)

    def row(i: int) -> Lesion:
        mean_hu = float(total_hu[i] * slabs.voxel_mm3 / mm3[i])
        return Lesion(
            point_mm=marks_mm[i][0],
            label=str(lesions.label[i]),
            probability=round(float(lesions.probability[i]), 4),
            agatston=float(scores[i]),
            volume_mm3=float(mm3[i]),
            mass_mg=rule.mass_factor and float(rule.mass_factor * mm3[i] / 1000 * mean_hu),
            peak_hu=peak_hu[i],
            mean_hu=mean_hu,
            artery=str(lesions.artery[i]),
            marks_mm=marks_mm[i],
        )

    order = np.lexsort((-scores, ~lesions.coronary))
    order = order[listed[order]]
    place = np.full(count + 1, -1)
    place[order] = np.arange(len(order))
    return [row(i) for i in order.tolist()], place.take(lesions.of_voxel)
