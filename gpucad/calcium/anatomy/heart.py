"""Finding the heart: guesses between the lungs, the best of which the shape model refines.

In each round every point says where it would move. The shape that best explains all the moves, given how shapes vary,
starts the next round, with shorter rays. Rays and products run on the backend. Each round's small solve
stays on the host, where it takes 0.1 ms and spares loading cuSOLVER.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.linalg.lapack import dposv, dpotrs

from gpucad.backends.filters import enclosed
from gpucad.backends.tables import Array
from gpucad.calcium.anatomy.atlas import Atlas
from gpucad.calcium.anatomy.landmarks import POINTS
from gpucad.calcium.anatomy.pyramid import EVERY_HU, Pyramid
from gpucad.geometry import norm, sphere_directions
from gpucad.scan import transform

START_CELL_MM, START_EVERY_MM = 8, 32
"""Starts lie closer than the locators reach, so that one of them is near the heart."""
TISSUE_FROM_HU = -300
"""Between lung and fat."""
LATTICE_MM, NEARBY = 12.0, np.array(list(product((-1, 0, 1), repeat=3)))
"""A fit starts from a point of this lattice, and so ends alike whatever lies far from the heart."""
SAME_LOCATED_MM, SAME_START_MM = 6, 25
"""Centres that lie this close would reach the same point of the lattice, and starts the same fit."""
STARTS_FITTED, ROUNDS_A_STAGE = 3, 2
SHIFTS = 3
"""The last modes, which move the whole shape."""
LEAST_TRUST = 1e-3
"""Of a point outside the scan. It keeps the solve well posed."""
IS_FAT, FAT_OFFSETS_MM = ((EVERY_HU > -135) & (EVERY_HU < -45)).astype(np.float64), 10 * sphere_directions(16)
LEAN_UNDER = 0.05
"""The share of fat under which the sac cannot be seen, and the lungs and the chest wall must place it."""
LIKENESS_STAGE = 1
"""The stage whose rays are long enough to meet the lungs, and fine enough to show the fat."""
UNSEEN_ALLOWANCE = 0.4
"""A fit mostly outside the scan has too little to be wrong about, so its merit falls past this share unseen."""


@dataclass(frozen=True)
class Fit:
    weights: np.ndarray  # [modes + 1], on `Atlas.basis`
    factor: np.ndarray  # [modes, modes]: Cholesky's lower factor of the inverse of the weights' covariance

    @classmethod
    def stepped(cls, weights: np.ndarray, system: np.ndarray) -> "Fit":
        """One step of Newton's, which is exact here. `system` has the points' information and then their gradient."""
        information, gradient, weights = system[:-1], system[-1], weights.copy()
        # Each mode's weight is expected to be 0, give or take 1. The heart's place has no such origin.
        gradient[:-SHIFTS] -= weights[: -1 - SHIFTS]
        information.ravel()[:: len(gradient) + 1] += 1
        factor, step, _ = dposv(information.T, gradient, lower=True, overwrite_a=True)
        weights[:-1] += step
        return cls(weights, factor)

    def covariance_times(self, columns: np.ndarray) -> np.ndarray:
        return dpotrs(self.factor, columns, lower=True)[0]


def _between_lungs(xp: Any, tissue: Array, in_body: Array) -> Array:
    return in_body & ~tissue


def _starts(pyramid: Pyramid) -> np.ndarray:
    """At several heights, the middle of the soft tissue that has lung beside it, and the middle of the body."""
    level, backend = pyramid.levels[START_CELL_MM], pyramid.backend
    tissue = level.hu > TISSUE_FROM_HU
    lung = backend.elementwise(_between_lungs, tissue, enclosed(tissue, 1, backend))
    masks = backend.xp.stack([tissue & enclosed(lung, 2, backend), tissue], axis=1)
    # For each slice and mask: the count of cells, and the sums of their z, y and x.
    cells = np.ones((3, *tissue.shape[1:]), np.float32)
    cells[1], cells[2] = np.ogrid[: tissue.shape[1], : tissue.shape[2]]
    sums = backend.to_host(masks.reshape(2 * len(tissue), -1) @ backend.upload(cells.reshape(3, -1).T))
    sums = sums.reshape(len(tissue), 2, 3)[..., [0, 0, 1, 2]].astype(np.float64)
    sums[..., 1] *= np.arange(len(tissue))[:, None]
    bands = max(1, round(len(tissue) * START_CELL_MM / START_EVERY_MM))
    thickness, spare = divmod(len(tissue), bands)
    sums = np.add.reduceat(sums, [band * thickness + min(band, spare) for band in range(bands)]).reshape(-1, 4)
    sums = sums[sums[:, 0] > 0]
    return transform(level.affine, sums[:, 1:] / sums[:, :1] if len(sums) else np.array([tissue.shape]) / 2)


def _distinct(centres: np.ndarray, apart_mm: float) -> np.ndarray:
    distinct: list[list[float]] = []
    for centre in centres.tolist():
        if all(math.dist(centre, other) > apart_mm for other in distinct):
            distinct.append(centre)
    return np.array(distinct)


def _located(pyramid: Pyramid, atlas: Atlas, starts: np.ndarray) -> np.ndarray:
    """Where the locators take each start, with any that meet counted once."""
    centres = pyramid.backend.upload(starts[None])
    for stage in atlas.locators:
        for _ in range(ROUNDS_A_STAGE):
            centres = centres + stage.predict(pyramid, centres)[..., :3]
    return _distinct(pyramid.backend.to_host(centres)[0], SAME_LOCATED_MM)


def _steadied(pyramid: Pyramid, atlas: Atlas, centres: np.ndarray) -> np.ndarray:
    """Each centre as the last locator finds it from the point of the lattice that it would move least."""
    backend, origin = pyramid.backend, transform(pyramid.finest.affine, -pyramid.finest.phase)
    points = origin + LATTICE_MM * (np.rint((centres - origin) / LATTICE_MM)[:, None] + NEARBY)
    moves = backend.to_host(atlas.locators[-1].predict(pyramid, backend.upload(points.reshape(1, -1, 3))))
    moves = moves[0, :, :3].reshape(points.shape)
    steadiest = (points + moves)[np.arange(len(points)), norm(moves).argmin(axis=1)]
    return _distinct(steadiest[norm(moves).min(axis=1).argsort(kind="stable")], SAME_START_MM)


def _shapes(pyramid: Pyramid, atlas: Atlas, weights: np.ndarray) -> Array:
    """[POINTS, tries, 3], on the backend."""
    shapes = pyramid.backend.constant(atlas.basis) @ pyramid.backend.upload(weights.T)
    return shapes.reshape(POINTS, 3, -1).swapaxes(1, 2)


def _correlation(moments: list[list[float]]) -> float:
    """From sums of products of powers: `moments[i][j]` is that of a ** i * b ** j."""
    (count, b, bb), (a, ab, _), (aa, _, _) = moments
    if count <= POINTS or (spread := aa - a * a / count) < 1e-6:
        return 0.0
    return (ab - a * b / count) / math.sqrt(spread * (bb - b * b / count))


def likeness(pyramid: Pyramid, atlas: Atlas, shapes: Array) -> list[float]:
    """How what surrounds each of [POINTS, tries, 3] shapes correlates with what usually does: near 1 on a heart."""
    stage, backend = atlas.stages[LIKENESS_STAGE], pyramid.backend
    hu = pyramid.levels[stage.cell_mm].around(shapes.swapaxes(0, 1), backend.constant(stage.offsets))
    found = backend.constant(stage.powers_of_found).take(hu, axis=0)
    moments = backend.constant(stage.powers_of_usual).T @ found.reshape(shapes.shape[1], -1, 3)
    return [_correlation(each) for each in backend.to_host(moments).swapaxes(1, 2).tolist()]


def _best_first(pyramid: Pyramid, atlas: Atlas, weights: np.ndarray) -> np.ndarray:
    if len(weights) == 1:
        return weights
    shapes = _shapes(pyramid, atlas, weights)
    merit = likeness(pyramid, atlas, shapes) * np.minimum(1.0, UNSEEN_ALLOWANCE + pyramid.share_seen(shapes))
    return weights[np.argsort(-merit, kind="stable")]


def _trusted(xp: Any, precise_modes: Array, is_pull: Array, pull: Array, seen: Array) -> Array:
    """Rays outside the scan add nothing to a point's pull, and it counts for less again."""
    trust = seen * seen + LEAST_TRUST
    return xp.where(is_pull, pull * trust, precise_modes * (trust * seen + LEAST_TRUST))


def _round(pyramid: Pyramid, atlas: Atlas, stage: int, weights: np.ndarray) -> list[Fit]:
    """One round for each of [tries, modes + 1] weights, all at once."""
    backend, (tries, count) = pyramid.backend, weights.shape
    said = atlas.stages[stage].predict(pyramid, _shapes(pyramid, atlas, weights)).transpose(1, 2, 0)[:, None]
    precise_modes, is_pull = backend.constant(atlas.precise_modes[stage]), backend.constant(atlas.is_last)
    terms = backend.elementwise(_trusted, precise_modes, is_pull, said[:, :, :3], said[:, :, 3:])
    systems = backend.to_host(terms.reshape(tries * count, -1) @ backend.constant(atlas.modes_by_axis))
    return [Fit.stepped(*pair) for pair in zip(weights, systems.reshape(tries, count, -1), strict=True)]


def fat_share(pyramid: Pyramid, shape: np.ndarray) -> float:
    """Of what lies round a shape."""
    hu = pyramid.finest.around(pyramid.backend.upload(shape), pyramid.backend.constant(FAT_OFFSETS_MM))
    return float(pyramid.backend.constant(IS_FAT).take(hu).mean())


def fit_heart(pyramid: Pyramid, atlas: Atlas, start: np.ndarray | None = None) -> tuple[Fit, Atlas]:
    """Gives the form of the atlas that suits the patient too."""
    centres = _located(pyramid, atlas, _starts(pyramid)) if start is None else start[None]
    tries = _best_first(pyramid, atlas, atlas.weights_at(_steadied(pyramid, atlas, centres)))[:STARTS_FITTED]
    tries = np.array([fit.weights for fit in _round(pyramid, atlas, 0, tries)])
    weights = _best_first(pyramid, atlas, tries)[0]
    atlas = atlas.lean if fat_share(pyramid, atlas.shape(weights)) < LEAN_UNDER else atlas
    for stage in range(len(atlas.stages)):
        for _ in range(ROUNDS_A_STAGE):
            (fit,) = _round(pyramid, atlas, stage, weights[None])
            weights = fit.weights
    return fit, atlas
