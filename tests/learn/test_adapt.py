from dataclasses import replace

import numpy as np

from gpucad.backends import HOST
from gpucad.learn.adapt import adapted, precision_of
from gpucad.learn.classifiers import Networks, Scaler
from gpucad.learn.detector import Detector
from gpucad.learn.trees import NetworksAndTrees, Trees


def test_new_examples_teach_their_own_corner_and_leave_the_rest():
    rng = np.random.default_rng(0)
    old, fresh = rng.standard_normal((2, 3000, 4), "f4")
    y = old[:, 0] + rng.normal(0, 0.3, len(old)) > 0
    scaler = Scaler.of(old)
    networks = Networks.fit(scaler.apply(old), y, hidden=(32, 16), members=3, steps=600, decay=0.03, blur=0.1)
    inner = NetworksAndTrees(networks, Trees.fit(scaler.apply(old), y, 20))
    before = Detector(tuple("abcd"), replace(scaler, inner=inner))
    site, later = np.float32([0.8, 3.5, -3.5, 0]) + 0.3 * rng.standard_normal((2, 30, 4), "f4")
    after, _ = adapted(before, precision_of(before, old, y), site, np.zeros(len(site), bool), 10)

    def positive(detector, x):
        return detector.classifier.score(x, HOST) > 0

    assert positive(before, later).mean() > 0.9 and positive(after, later).mean() < 0.1
    assert np.mean(positive(after, fresh) == positive(before, fresh)) > 0.97
