"""From the model's opinion of each part to whole lesions, each with one label."""

from dataclasses import dataclass

import numpy as np

from gpucad.backends import Backend
from gpucad.calcium.candidates.parts import Candidates
from gpucad.calcium.model import NAMES, CalciumModel
from gpucad.calcium.scoring import ARTERIES, CORONARY, Rule, voxel_weights
from gpucad.calcium.volume.slabs import Grid
from gpucad.learn.classifiers import logistic
from gpucad.learn.features import Features

COUPLING_MM = 2.0
"""A part heeds a neighbour as much as this depth of itself behind their shared face."""
SURE_LOG_ODDS = 7.0
MIN_BRANCH_MM3, MIN_BRANCH_SHARE = 12.0, 0.2
"""An artery's share of an object stays apart only if it reaches one of these."""


@dataclass(frozen=True)
class Lesions:
    """A label for each candidate voxel, through the lesion that it belongs to."""

    of_voxel: np.ndarray  # [voxels], -1 for none
    label: np.ndarray  # [lesions], text
    probability: np.ndarray  # [lesions], of being coronary
    artery: np.ndarray  # [lesions], text: where it would count if it were coronary

    @property
    def coronary(self) -> np.ndarray:
        return np.isin(self.label, CORONARY)


def _agreed(values: np.ndarray, mm3: np.ndarray, candidates: Candidates) -> np.ndarray:
    """Pull each part's values towards those of the parts it touches, so that objects split only on good evidence."""
    into, other = np.vstack([candidates.contacts, candidates.contacts[:, ::-1]]).T
    pull = COUPLING_MM * np.tile(candidates.contact_mm2, 2)
    total = mm3 + np.bincount(into, pull, len(mm3))
    out = []
    for own in values.T:
        agreed = own
        for _ in range(8):
            agreed = (mm3 * own + np.bincount(into, pull * agreed[other], len(mm3))) / total
        out.append(agreed)
    return np.stack(out, axis=1)


def _pooled(group: np.ndarray, weight: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    total = np.zeros((count, values.shape[1]))
    np.add.at(total, group, weight[:, None] * values)
    return total


def judge(
    candidates: Candidates, features: Features, model: CalciumModel, backend: Backend, cut: float = 0.5
) -> Lesions:
    """Parts of one object that agree form a lesion. Those with a probability of at least `cut` are coronary."""
    mm3, owner, arteries = features["volume"].astype(np.float64), candidates.part_object, len(ARTERIES)
    logits = model.namer.logits(features)
    artery_logits = logits[:, :arteries] - logits[:, :arteries].max(axis=1, keepdims=True)
    opinions = np.column_stack(
        [model.detector.log_odds(features, backend), logits[:, arteries] - logits[:, arteries + 1], artery_logits]
    )
    agreed = _agreed(opinions.clip(-SURE_LOG_ODDS, SURE_LOG_ODDS), mm3, candidates)
    probability = logistic(agreed[:, 0])
    coronary = probability >= cut

    artery = agreed[:, 2:].argmax(axis=1)
    shares = _pooled(owner, mm3 * coronary, np.eye(arteries)[artery], len(candidates.object_mm3))[owner]
    sliver = shares[np.arange(len(owner)), artery] < np.minimum(MIN_BRANCH_MM3, MIN_BRANCH_SHARE * shares.sum(axis=1))
    name = np.where(coronary, np.where(sliver, shares.argmax(axis=1), artery), arteries + (agreed[:, 1] <= 0))
    # Parts that only just fail stay apart from the bone or aorta that they touch, so that a review can take them.
    doubtful = ~coronary & (probability >= cut / 3)
    keys, lesion = np.unique((owner * 2 + doubtful) * len(NAMES) + name, return_inverse=True)
    means = (
        _pooled(lesion, mm3, np.column_stack([probability, agreed[:, 2:]]), len(keys))
        / np.bincount(lesion, mm3)[:, None]
    )
    names, label = np.array(NAMES), keys % len(NAMES)
    return Lesions(
        lesion[candidates.part],
        names[label],
        means[:, 0],
        names[np.where(label < arteries, label, means[:, 1:].argmax(axis=1))],
    )


def agatston_scores(
    index: np.ndarray,
    hu: np.ndarray,
    lesion: np.ndarray,
    coronary: np.ndarray,
    grid: Grid,
    rule: Rule,
    backend: Backend,
) -> np.ndarray:
    """Each lesion's score. Coronary voxels form their pieces together, and never with other voxels."""
    shape, pixel_mm2, voxel_mm3 = grid
    scores = np.zeros(len(coronary))
    for side in (coronary, ~coronary):
        mine = np.flatnonzero(np.append(side, False)[lesion])
        scores += np.bincount(
            lesion[mine], voxel_weights(index[mine], hu[mine], shape, pixel_mm2, rule, backend), len(scores)
        )
    return scores * voxel_mm3 / 3
