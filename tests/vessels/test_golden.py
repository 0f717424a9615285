"""A feature keeps its meaning for good, since users' models ask for it by name. Add to golden.npz; never rewrite it."""

from pathlib import Path

import numpy as np
from version1.frozen import tree_of_version_1

from gpucad.learn.features import Features
from gpucad.vessels.centreline.polylines import Lines
from gpucad.vessels.findings.sac_features import described
from gpucad.vessels.findings.spindles import find_spindles
from gpucad.vessels.findings.throats import find_throats
from gpucad.vessels.measure.routes import Routes


def beaded():
    s = np.arange(0, 90, 0.5)
    size = 3 + 4 * np.exp(-(((s - 30) / 6) ** 2)) - 1.7 * np.exp(-(((s - 62) / 3) ** 2)) + 0.1 * np.sin(s)
    points = 40 * np.stack([np.sin(s / 40), np.cos(s / 40), s / 200], axis=1)
    lines, sound = Lines(points, size / 2 - 0.2, np.array([0, len(s)]), np.array([[0, 1]])), s % 7 > 0
    return Routes(lines, size, 0.9 * size, 1.1 * size, sound, sound, s > 1, np.array([True, False]), s + 50, 0.4, False)


def features():
    """Of frozen trees, so that a better centreline moves none of them."""
    (tree, balls), routes = tree_of_version_1("noisy"), beaded()
    tables = {
        "sac": Features.of(described(tree, tree.tubes, balls)[1]),
        "throat": find_throats(tree.routes, tree.blur_mm * 0 + 0.4, tree.blur_mm < 0).features,
        "beaded throat": find_throats(routes, routes.diameter * 0 + 0.4, routes.diameter < 0).features,
        "spindle": find_spindles(routes, routes.diameter / 20).features,
    }
    return {f"{kind}: {name}": table[name] for kind, table in tables.items() for name in table.names}


def test_features_keep_their_meaning():
    found, golden = features(), np.load(Path(__file__).parent / "golden.npz")
    assert found.keys() == set(golden)
    for name, values in golden.items():
        assert len(values)
        np.testing.assert_allclose(found[name], values, atol=2e-3, err_msg=name)
