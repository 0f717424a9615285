"""From a reader's marks to the voxels they mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpucad.backends import HOST
from gpucad.calcium.candidates.components import LESION_LIMIT_MM3, Objects
from gpucad.calcium.candidates.parts import Candidates
from gpucad.calcium.lesions.classify import Lesions
from gpucad.calcium.scoring import CORONARY
from gpucad.calcium.volume.search_box import SearchBox
from gpucad.calcium.volume.slabs import Slabs
from gpucad.errors import RefusedError
from gpucad.io.marks import Mark
from gpucad.io.tables import word

REACH_MM = 3.0
"""How far a click may miss, beyond half a slice."""
MAX_LESION_MM3 = 8000.0
NON_CORONARY = (
    "aorta",
    "aortic_valve",
    "mitral",
    "valve",
    "pericardium",
    "bone",
    "metal",
    "noise",
    "other",
    "rejected",
)
# A misspelt artery must not pass for a non-coronary word, so every label has to be known.
SPELLINGS = {word(label): label for label in (*CORONARY, *NON_CORONARY)} | {
    spelling: label
    for label, spellings in {
        "LM": "lma lmca lms left_main left_main_artery left_coronary_artery",
        "LAD": "left_anterior_descending left_anterior_descending_artery diagonal d1 d2 ramus",
        "LCX": "cx lcx_artery circumflex left_circumflex left_circumflex_artery marginal om om1 om2",
        "RCA": "right_coronary right_coronary_artery pda posterior_descending posterior_descending_artery",
        "aorta": "aortic aortic_root ascending_aorta descending_aorta",
        "mitral": "mitral_valve mitral_annulus mac",
        "other": "non_coronary noncoronary airway node lymph_node myocardium lung",
        "metal": "stent lead wire",
        "noise": "artefact artifact motion",
        "rejected": "reject",
    }.items()
    for spelling in spellings.split()
}


@dataclass(frozen=True)
class Hit:
    mark: Mark
    label: str
    object: int
    """-1 where the mark meets nothing."""
    index: int
    """Flat, into the slabs."""
    is_firm: bool = False
    """It lies in its voxel, or its object would score. In a noisy scan, any point has a speck within reach."""


def label_of(text: str, origin: str) -> str:
    if word(text) not in SPELLINGS:
        raise RefusedError(
            f"{origin}: the label {text!r} is not known. Use one of {', '.join(CORONARY + NON_CORONARY)}."
        )
    return SPELLINGS[word(text)]


def _refusal(mark: Mark, cause: str) -> RefusedError:
    return RefusedError(f"{mark.origin}: the mark at ({', '.join(f'{v:g}' for v in mark.point_mm)}) {cause}")


def locate_marks(marks: Sequence[Mark], objects: Objects, box: SearchBox) -> list[Hit]:
    """The voxel above the threshold that each mark lies in, or the nearest within reach, preferring likely lesions."""
    if not marks:
        return []
    slabs, hits, low = box.slabs, [], np.array(box.low)
    labels, plausible = objects.moved(HOST), HOST.to_host(objects.plausible)
    reach = np.ceil(REACH_MM / slabs.spacing_mm).astype(int)
    window = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    for mark in marks:
        place = slabs.index(np.array(mark.point_mm) - slabs.origin_lps)
        zyx = np.rint(place + window).clip(low, low + box.shape - 1).astype(int)
        distance = np.linalg.norm((np.abs(zyx - place) - 0.5).clip(0) * slabs.spacing_mm, axis=1)
        owner = labels.at(np.ravel_multi_index(tuple((zyx - low).T), box.shape))
        near = np.flatnonzero((owner >= 0) & (distance <= REACH_MM))
        label = label_of(mark.label, mark.origin)
        if not len(near):
            hits.append(Hit(mark, label, -1, -1))
            continue
        best = near[np.argmin(distance[near] + REACH_MM * ((distance[near] > 0) & ~plausible[owner[near]]))]
        index = int(np.ravel_multi_index(tuple(zyx[best]), slabs.hu.shape))
        hits.append(Hit(mark, label, int(owner[best]), index, bool(distance[best] == 0 or plausible[owner[best]])))
    said: dict[int, Hit] = {}
    for hit in hits:
        first = said.setdefault(hit.index, hit)
        if hit.object >= 0 and first.label != hit.label:
            raise _refusal(hit.mark, f"says {hit.label}, where {first.mark.origin} says {first.label}. Keep one.")
    return hits


def missed(hit: Hit) -> RefusedError:
    return _refusal(hit.mark, "hits no calcium. Check that it is in this scan's LPS millimetres, on a bright voxel.")


def is_loose(label: np.ndarray, object_mm3: np.ndarray) -> np.ndarray:
    """Aorta and bone, which a mark on a lesion that touches them does not take."""
    return (label == "aorta") | (~np.isin(label, CORONARY) & (object_mm3 > MAX_LESION_MM3))


def claim(hits: list[Hit], candidates: Candidates, slabs: Slabs, judged: Lesions | None) -> np.ndarray:
    """For each candidate voxel, the hit that takes it, or -1. Scoring and training both read marks so.

    A mark takes its share of its object as a model has `judged` it. Unmarked shares go to the nearest mark,
    except for aorta or bone that a lesion merely touches. With no judgement, marks share whole objects by distance.
    """
    from scipy.spatial.distance import cdist

    owner = candidates.part_object[candidates.part]
    group, loose = owner, None
    if judged is not None:
        group, loose = judged.of_voxel, is_loose(judged.label[judged.of_voxel], candidates.object_mm3[owner])
    taken = np.full(len(owner), -1)
    voxel = np.searchsorted(candidates.index, [hit.index for hit in hits])
    found = np.array(
        [i < len(owner) and candidates.index[i] == hit.index for i, hit in zip(voxel, hits, strict=True)], bool
    )

    def share(voxels: np.ndarray, among: np.ndarray) -> None:
        positions = (
            slabs.position(np.stack(np.unravel_index(candidates.index[v], slabs.hu.shape), -1))
            for v in (voxels, voxel[among])
        )
        taken[voxels] = among[cdist(*positions).argmin(axis=1)]

    placed = np.flatnonzero(found)
    for whole in np.unique(owner[voxel[placed]]):
        mine = placed[owner[voxel[placed]] == whole]
        members = np.flatnonzero(owner == whole)
        share(members if loose is None else members[~loose[members]], mine)
        for marked in np.unique(group[voxel[mine]]):
            share(members[group[members] == marked], mine[group[voxel[mine]] == marked])

    for i, hit in enumerate(hits):
        if hit.label not in CORONARY:
            continue
        if hit.object < 0:
            raise missed(hit)
        on_bone = found[i] and candidates.object_mm3[owner[voxel[i]]] > MAX_LESION_MM3
        limit = LESION_LIMIT_MM3 if on_bone and (loose is None or loose[voxel[i]]) else MAX_LESION_MM3
        if not found[i] or np.count_nonzero(taken == i) * slabs.voxel_mm3 > limit:
            raise _refusal(hit.mark, "is on an object far too large for a lesion, such as bone. Move or remove it.")
    return taken
