"""Learning the shape model and its ray regressors from the traces."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress

import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits

from gpucad.backends import HOST
from gpucad.calcium.anatomy.atlas import Atlas, Stage
from gpucad.calcium.anatomy.heart import LEAN_UNDER, fat_share
from gpucad.calcium.anatomy.landmarks import POINTS, ROWS, centre_of
from gpucad.calcium.anatomy.pyramid import MAX_HU, TISSUES, UNSEEN, Level, Pyramid
from gpucad.calcium.volume.slabs import to_slabs
from gpucad.geometry import sphere_directions
from gpucad.scan import AIR_HU, open_grid, regrid, transform
from training.chests import finest_in_lps, true_heart, without_contrast
from training.habitus import Funnel, starve
from training.patients import FOLDS, Patient

VIEWS, DRAWS = 20, 12
LEAN, FUNNEL, CALCIFIED, WITH_CONTRAST = 0.4, 0.15, 0.5, 0.2
"""Shares of the views. Contrast hides the chest wall's bone, but a scan that has it must still be told by its heart."""
MAX_RISE_MM = 28
"""Rays reach no further up or down, so that the slices beyond do not matter."""
MODES = 150
SHARED_ERROR = 0.35
"""Neighbouring points see the same tissue and err together, so each counts for less than it would alone."""


@dataclass(frozen=True)
class Plan:
    cell_mm: int
    offsets: np.ndarray
    tissues: int
    error_mm: float
    """How far from the truth the stage learns to start."""
    ridge: float


def _lattice(step_mm: float, count: tuple[int, int, int]) -> np.ndarray:
    points = np.indices(count).reshape(3, -1).T - (np.array(count) - 1) / 2
    return (points + np.random.default_rng(0).uniform(-0.3, 0.3, points.shape)) * step_mm


def _rays(length_mm: float) -> np.ndarray:
    directions = sphere_directions(32) * [1, 1, min(1, MAX_RISE_MM / length_mm)]
    return np.vstack([directions * (-1) ** i * length_mm * part for i, part in enumerate((0.15, 0.33, 0.52, 0.75, 1))])


LOCATORS = (Plan(16, _lattice(26, (10, 9, 9)), 3, 32, 0.3), Plan(8, _lattice(18, (11, 10, 8)), 2, 12, 0.3))
FIRST_STAGE = Plan(8, _rays(52), 2, 10, 0.1)
STAGES = (Plan(4, _rays(36), 2, 6, 0.1), Plan(2, _rays(22), 2, 4, 0.1), Plan(2, _rays(14), 2, 3, 0.1))
LEAN_STAGES = (replace(STAGES[0], tissues=3), replace(STAGES[1], tissues=3), STAGES[2])
"""With no fat to part the heart from the chest wall, they heed its bone."""
EITHER = 1.4
"""Views whose fat is within this factor of the limit teach both kinds of stage."""


def _distortions(count: int, rng: np.random.Generator) -> np.ndarray:
    """Random changes of the heart's size, proportions and tilt."""
    turn = Rotation.from_rotvec(rng.normal(0, [5, 5, 8], (count, 3)), degrees=True).as_matrix()
    return turn * np.exp(rng.normal(0.02, 0.06, (count, 1, 1)) + rng.normal(0, 0.05, (count, 1, 3)))


def _calcify(hu: np.ndarray, affine: np.ndarray, shape: np.ndarray, rng: np.random.Generator) -> None:
    """Dense spots on the arteries, the valves and the sac, so that they are not taken for the chest wall."""
    sites = np.vstack([shape, *[shape[ROWS["ascending"].start :]] * 3])
    seeds = sites[rng.integers(len(sites), size=rng.integers(1, 25))]
    spots = np.repeat(seeds, rng.integers(1, 30, len(seeds)), axis=0)
    cells = np.rint(transform(np.linalg.inv(affine), spots + rng.normal(0, 2.2, spots.shape))).astype(int)
    cells = cells[np.all((cells >= 0) & (cells < hu.shape), axis=1)]
    hu[tuple(cells.T)] = rng.uniform(150, 700, len(cells))


def _view(finest: Level, shape: np.ndarray, rng: np.random.Generator) -> tuple[Pyramid, np.ndarray]:
    """The scan as another protocol, build or disease would show it, and its shape then."""
    heart, centre = shape[ROWS["heart"]], centre_of(shape)
    zoomed, short = rng.random(2) < (0.45, 0.55)
    radius = rng.uniform(80, 130) if zoomed else 190
    middle = centre + rng.normal(0, 7, 3)
    bottom = heart[:, 2].min() - (rng.uniform(-8, 30) if short else 170)
    top = heart[:, 2].max() + (rng.uniform(-15, 35) if short else 170)
    corners = np.array([[*(middle[:2] - radius), bottom], [*(middle[:2] + radius), top]])
    low, high = transform(np.linalg.inv(finest.affine), corners).clip(0).astype(int)
    hu, affine = finest.hu[tuple(map(slice, low, high))].astype(np.float32), regrid(finest.affine, low)
    if rng.random() < FUNNEL:
        funnel = Funnel.random(shape, rng)
        hu, shape = funnel.volume(hu, affine, order=1), funnel.points(shape)
    if rng.random() < LEAN:
        starve(hu, affine, rng.uniform(0.4, 1))
    if rng.random() < CALCIFIED:
        _calcify(hu, affine, shape, rng)
    z, y, x = open_grid(hu.shape, affine)
    for _ in range(rng.choice([0, 0, 1, 2])):
        blob, size = centre + (heart[rng.integers(len(heart))] - centre) * rng.uniform(1.1, 1.7), rng.uniform(15, 55, 3)
        inside = ((x - blob[0]) / size[0]) ** 2 + ((y - blob[1]) / size[1]) ** 2 + ((z - blob[2]) / size[2]) ** 2 < 1
        hu[inside & (hu < -170)] = rng.uniform(0, 45)
    hu += rng.standard_normal(hu.shape, "f4") * rng.choice([4, 8, 14, 40]) + rng.normal(0, 7)
    if zoomed and rng.random() < 0.6:
        hu[:, ((x - middle[0]) ** 2 + (y - middle[1]) ** 2 > radius**2)[0]] = AIR_HU
    return Pyramid.above(Level.placed(hu.clip(AIR_HU, MAX_HU).astype(np.int16), affine, HOST)), shape


def _views(patient: Patient) -> list[tuple[Pyramid, np.ndarray]]:
    rng = np.random.default_rng(zlib.crc32(patient.id.encode()))
    level = plain = finest_in_lps(to_slabs(patient.scan(), HOST))
    if patient.contrast:
        hu = without_contrast(level.hu.astype(np.float32), level.affine, true_heart(patient, level), rng)
        plain = Level.placed(hu.astype(np.int16), level.affine, HOST)
    return [_view(level if rng.random() < WITH_CONTRAST else plain, patient.shape, rng) for _ in range(VIEWS)]


def _shape_model(shapes: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The mean and modes of the traces under distortion, widened by smooth bends that so few traces would miss."""
    centred = shapes - centre_of(shapes)[:, None]
    mean = centred.mean(axis=0)
    varied = np.repeat(centred, 3, axis=0) @ _distortions(3 * len(shapes), rng).transpose(0, 2, 1)
    apart = cdist(mean, mean, "sqeuclidean")
    structure = np.concatenate([np.full(rows.stop - rows.start, i) for i, rows in enumerate(ROWS.values())])
    bends = 4**2 * np.exp(-apart / (2 * 40**2)) + 2.5**2 * np.exp(-apart / (2 * 22**2)) * (
        structure[:, None] == structure
    )
    values, vectors = np.linalg.eigh(np.cov(varied.reshape(len(varied), -1).T) + np.kron(bends, np.eye(3)))
    anywhere = np.kron(np.ones((POINTS, 1)), 1000 * np.eye(3))
    return mean, np.hstack([vectors[:, -MODES:] * np.sqrt(values[-MODES:]), anywhere]).reshape(POINTS, 3, -1)


def _samples(
    views: list[tuple[Pyramid, np.ndarray]], plan: Plan, locator: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """HU met from displaced anchors, [anchors, draws, samples], and the moves back, [anchors, draws, 3]."""
    seen, moves = [], []
    for pyramid, shape in views:
        truth, draws = (centre_of(shape)[None], 3 * DRAWS) if locator else (shape, DRAWS)
        back = np.linalg.inv(_distortions(draws, rng)).transpose(0, 2, 1)
        move = rng.normal(0, plan.error_mm, (draws, len(truth), 3))
        seen.append(
            pyramid.levels[plan.cell_mm].around(truth - move @ back, (plan.offsets @ back)[:, None]).swapaxes(0, 1)
        )
        moves.append(move.swapaxes(0, 1))
    return np.concatenate(seen, axis=1), np.concatenate(moves, axis=1).astype(np.float32)


def departures(hu: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The tissues met, less their usual values. What lies outside the scan counts as usual, as in `Stage.predict`."""
    return (TISSUES[:, : mean.shape[-1]].take(hu, axis=0) - mean) * (hu != UNSEEN)[..., None]


def _anchor(
    hu: np.ndarray, moves: np.ndarray, fold: np.ndarray, plan: Plan, locator: bool
) -> Callable[[int], tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For one anchor, a function from the fold left out to the usual tissues, the weights and the precision."""
    seen = (hu != UNSEEN)[..., None]
    tissues = TISSUES[:, : plan.tissues].take(hu, axis=0) * seen
    rows = [fold == k for k in range(FOLDS)]
    sums = np.array([tissues[mine].sum(axis=0) for mine in rows])
    counts = np.array([seen[mine].sum(axis=0) for mine in rows])
    # All folds share one centring, so that they can share their sums of products. It uses no label of position.
    mean = (sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)).astype(np.float32)
    x = [departures(hu[mine], mean).reshape(mine.sum(), -1) for mine in rows]
    gram, cross = [part.T @ part for part in x], [part.T @ moves[mine] for part, mine in zip(x, rows, strict=True)]

    @cache
    def ridge(without: frozenset[int]) -> np.ndarray:
        kept = [k for k in range(FOLDS) if k not in without]
        penalty = plan.ridge * sum(len(x[k]) for k in kept) * np.eye(len(gram[0]), dtype=np.float32)
        return np.linalg.solve(sum(gram[k] for k in kept) + penalty, sum(cross[k] for k in kept))

    def learn(left_out: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weights = ridge(frozenset({left_out}))
        if locator:
            return mean, weights, np.eye(3)
        # On patients it has not met, the regressor says `move @ gain + noise`: a measurement of known precision.
        kept = [k for k in range(FOLDS) if k != left_out]
        said = np.vstack([x[k] @ ridge(frozenset({left_out, k} & set(range(FOLDS)))) for k in kept])
        true = np.vstack([moves[rows[k]] for k in kept])
        gain = np.linalg.lstsq(true, said)[0]
        to_pull = SHARED_ERROR * np.linalg.solve(np.cov((said - true @ gain).T), gain.T)
        return mean, weights @ to_pull, gain @ to_pull

    return learn


def train_atlases(patients: list[Patient], seed: int = 0) -> list[Atlas]:
    """One atlas for each fold, which never saw that fold's patients, and last the one from all patients."""
    rng, views = np.random.default_rng(seed), [view for views in HOST.map(_views, patients) for view in views]
    of_view = np.repeat([patient.fold for patient in patients], VIEWS)
    fat = np.array([fat_share(*view) for view in views])

    def learn(plan: Plan, taught: np.ndarray, locator: bool = False) -> list[Stage]:
        hu, moves = _samples(list(compress(views, taught)), plan, locator, rng)
        fold = np.repeat(of_view[taught], hu.shape[1] // taught.sum())
        with threadpool_limits(None if locator else 1):
            anchors = HOST.map(
                lambda i: list(map(_anchor(hu[i], moves[i], fold, plan, locator), range(FOLDS + 1))), range(len(hu))
            )
        return [
            Stage(plan.cell_mm, plan.offsets, *(np.array(part, np.float32) for part in zip(*each, strict=True)))
            for each in zip(*anchors, strict=True)
        ]

    groups = (
        [learn(plan, fat >= 0, locator=True) for plan in LOCATORS],
        [learn(FIRST_STAGE, fat >= 0), *(learn(plan, fat > LEAN_UNDER / EITHER) for plan in STAGES)],
        [learn(plan, fat < LEAN_UNDER * EITHER) for plan in LEAN_STAGES],
    )
    shapes, atlases = np.array([shape for _, shape in views]), []
    for k in range(FOLDS + 1):
        locators, stages, lean_stages = ([each[k] for each in group] for group in groups)
        atlases.append(Atlas(*_shape_model(shapes[of_view != k], rng), locators, stages, lean_stages))
    return atlases
