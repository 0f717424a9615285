"""From the model's opinion of each part to whole lesions, each with one label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from gpucad.backends import HOST, Backend
from gpucad.calcium.candidates.parts import Candidates
from gpucad.calcium.model import NAMES, CalciumModel
from gpucad.calcium.scoring import ARTERIES, CORONARY
from gpucad.learn.classifiers import logistic
from gpucad.learn.features import Features
from gpucad.results import EVEN_ODDS

IN_ARTERY, ELSEWHERE = slice(len(ARTERIES)), slice(len(ARTERIES), None)
"""Of NAMES."""
COUPLING_MM = 8.0
"""A part heeds a neighbour as much as this depth of itself behind their shared face."""
AGREEING_ROUNDS = 16
"""An opinion travels one part a round, and fades within a few."""
SURE_LOG_ODDS = 7.0
"""No part is surer than about 999 in 1,000, so that none can overrule all its neighbours."""
SPEAKS_FROM = 0.02
"""A noisy scan has thousands of less likely objects, which together would pass for one sure lesion."""
DOUBTFUL_FROM = 1 / 6
"""Parts that fail only this narrowly stay apart from the bone or aorta that they touch, for review."""
MIN_BRANCH_MM3, MIN_BRANCH_SHARE = 12.0, 0.2
"""An artery's share of an object stays apart only if it reaches one of these."""


@dataclass(frozen=True)
class Lesions:
    """A label for each candidate voxel, through the lesion that it belongs to."""

    of_voxel: np.ndarray  # [voxels], -1 for none
    label: np.ndarray  # [lesions], text
    probability: np.ndarray  # [lesions], of being coronary
    artery: np.ndarray  # [lesions], text: where it would count if it were coronary

    @cached_property
    def coronary(self) -> np.ndarray:
        return np.array([label in CORONARY for label in self.label.tolist()], bool)


def _agreed(opinions: np.ndarray, mm3: np.ndarray, candidates: Candidates) -> np.ndarray:
    """Pull each part's opinions towards those of the parts it touches, so that objects split only on good evidence."""
    (part, other), pull, count = candidates.touching, COUPLING_MM * candidates.contact_mm2, len(mm3)
    total = mm3 + np.bincount(part, pull, count)
    heeds = csr_array((pull / total[part], other, part.searchsorted(np.arange(count + 1))), shape=(count, count))
    agreed, own = opinions, opinions * (mm3 / total)[:, None]
    for _ in range(AGREEING_ROUNDS):
        agreed = heeds @ agreed
        agreed += own
    return agreed


def _opinions(features: Features, model: CalciumModel, backend: Backend) -> np.ndarray:
    """[parts, 1 + NAMES] log odds: of being coronary, and of each name against the likeliest of its kind."""
    logits = model.namer.logits(features, backend).T
    opinions = np.vstack([model.detector.log_odds(features, backend), logits])
    for names in (opinions[1:][IN_ARTERY], opinions[1:][ELSEWHERE]):
        names -= names.max(axis=0)
    return np.ascontiguousarray(opinions.clip(-SURE_LOG_ODDS, SURE_LOG_ODDS).T)


def _as_a_patient(probability: np.ndarray, owner: np.ndarray, healthy_odds: float) -> np.ndarray:
    """By Bayes's rule, where more people have no calcium than in training. One sure lesion leaves all as it is."""
    of_object = np.zeros(owner.max(initial=0) + 1)
    np.maximum.at(of_object, owner, probability)
    return np.asarray(probability / (1 + (healthy_odds - 1) * np.prod(1 - of_object[of_object >= SPEAKS_FROM])))


def _arteries(likeliest: np.ndarray, coronary_mm3: np.ndarray, owner: np.ndarray, objects: int) -> np.ndarray:
    """Each part's likeliest artery, unless that has only a sliver of its object, which then goes to the main one."""
    shares = np.bincount(owner * len(ARTERIES) + likeliest, coronary_mm3, objects * len(ARTERIES))
    shares = shares.reshape(objects, len(ARTERIES))
    least = np.minimum(MIN_BRANCH_MM3, MIN_BRANCH_SHARE * shares.sum(axis=1))
    return np.where(shares[owner, likeliest] < least[owner], shares.argmax(axis=1)[owner], likeliest)


def judge(candidates: Candidates, features: Features, model: CalciumModel, backend: Backend) -> Lesions:
    """Parts of one object that agree form a lesion. Once one reaches the model's cut, all likely ones count.

    The classifiers run on the backend. What follows is work on a small graph, and stays on the host.
    """
    mm3, owner = features["volume"].astype(np.float64), candidates.part_object
    agreed = _agreed(_opinions(features, model, backend), mm3, candidates)
    probability = _as_a_patient(logistic(agreed[:, 0]), owner, model.healthy_odds)
    artery_odds, other_odds = agreed[:, 1:][:, IN_ARTERY], agreed[:, 1:][:, ELSEWHERE]
    coronary = (probability >= EVEN_ODDS) & (np.bincount(owner, probability >= model.cut) > 0)[owner]
    artery = _arteries(artery_odds.argmax(axis=1), mm3 * coronary, owner, len(candidates.object_mm3))
    name = np.where(coronary, artery, len(ARTERIES) + other_odds.argmax(axis=1))
    doubtful = ~coronary & (probability >= DOUBTFUL_FROM)
    keys, lesion = np.unique((owner * 2 + doubtful) * len(NAMES) + name, return_inverse=True)
    means = HOST.totals(lesion, np.vstack([probability, artery_odds.T]) * mm3, len(keys)) / np.bincount(lesion, mm3)
    names, label = np.array(NAMES), keys % len(NAMES)
    would_count_in = np.where(label < len(ARTERIES), label, means[1:].argmax(axis=0))
    return Lesions(lesion.take(candidates.part), names[label], means[0], names[would_count_in])
