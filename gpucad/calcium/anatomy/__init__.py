"""Stage 2: where the heart, the aorta, the valves and the coronary arteries lie. Positions are in the slabs' frame."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dposv

from gpucad.backends.tables import Array
from gpucad.calcium.anatomy.aorta import Tube, trace_aorta
from gpucad.calcium.anatomy.atlas import Atlas
from gpucad.calcium.anatomy.heart import Fit, fit_heart, likeness
from gpucad.calcium.anatomy.landmarks import HEART_RAYS, POINTS, ROWS, SIZES, centre_of, heart_rings
from gpucad.calcium.anatomy.pyramid import UNSEEN, Pyramid
from gpucad.calcium.anatomy.surface import Patches, Surface
from gpucad.geometry import sphere_directions

CIRCLE_SD_MM = 2.5
"""How well a circle places the aorta within its slice. It says nothing of height."""


def _chamber_shares(count: int = 3000, reach: float = 0.55) -> np.ndarray:
    """[3, count]: a ball filled evenly, small enough against the heart's box to stay clear of the fat round it."""
    depth = np.cbrt((np.arange(count) * 0.7548776662) % 1)  # Multiples of the plastic number's inverse spread evenly.
    return np.ascontiguousarray(reach * depth * sphere_directions(count).T)


CHAMBER_SHARES = _chamber_shares()


@dataclass(frozen=True, eq=False)
class Anatomy:
    shape: np.ndarray
    """The shape model's points, as `landmarks` orders them."""
    heart: Surface
    ascending: Tube
    descending: Tube
    given_aorta: Surface | None
    likeness: float
    pyramid: Pyramid

    @cached_property
    def aorta(self) -> Surface:
        return self.given_aorta or self.ascending.surface + self.descending.surface

    @cached_property
    def heart_patches(self) -> Patches:
        return self.heart.on(self.pyramid.backend)

    @cached_property
    def aorta_patches(self) -> Patches:
        return self.aorta.on(self.pyramid.backend)

    @cached_property
    def chambers(self) -> Array:
        """[n, 3] points spread through the chambers, on the backend."""
        points = CHAMBER_SHARES * ((self.heart.box[1] - self.heart.box[0])[:, None] / 2)
        points += centre_of(self.shape)[:, None]
        return self.pyramid.backend.upload(points.T.copy())

    @cached_property
    def hu_at_landmarks(self) -> np.ndarray:
        return self.pyramid.finest.at(self.shape)

    @cached_property
    def diameters_mm(self) -> tuple[float | None, ...]:
        """Of the ascending and descending aorta at the right pulmonary artery, which the heart's top ring marks."""
        z = float(self.shape[:HEART_RAYS, 2].mean())
        rings = np.array([tube.ring_at(z) for tube in (self.ascending, self.descending)])
        is_seen = np.all(self.pyramid.finest.at(rings) != UNSEEN, axis=1)
        sizes = (tube.diameter_at(z) for tube in (self.ascending, self.descending))
        return tuple(round(size, 1) if seen else None for size, seen in zip(sizes, is_seen, strict=True))


def _following(fit: Fit, atlas: Atlas, tubes: dict[str, Tube]) -> np.ndarray:
    """The shape once it has heeded each tube in turn: circles are surer than rays, and the ostia follow the aorta.

    This is Kalman's update, with each tube's x and y as the measurement.
    """
    basis = np.concatenate([atlas.basis.reshape(POINTS, 3, -1)[ROWS[name]] for name in tubes])
    before, measured = basis @ fit.weights, basis[:, :2, :-1].reshape(2 * len(basis), -1)
    gain = fit.covariance_times(measured.T)
    spread = measured @ gain + CIRCLE_SD_MM**2 * np.eye(len(measured))
    weights, targets, end = fit.weights.copy(), before.copy(), 0
    for name, tube in tubes.items():
        start, end = end, end + SIZES[name]
        targets[start:end] = tube.centre_at(basis[start:end, 2] @ weights)
        surprise = (targets - before)[:end, :2].ravel()
        weights[:-1] = fit.weights[:-1] + gain[:, : 2 * end] @ dposv(spread[: 2 * end, : 2 * end], surprise)[1]
    return atlas.shape(weights)


def find_anatomy(pyramid: Pyramid, atlas: Atlas, start: np.ndarray | None = None) -> Anatomy:
    """Outline the organs. The heart is sought everywhere, unless a `start` near its middle is given."""
    fit, atlas = fit_heart(pyramid, atlas, start)
    shape = atlas.shape(fit.weights)
    ascending, descending = trace_aorta(pyramid.finest, shape[ROWS["ascending"]], shape[ROWS["descending"]])
    shape = _following(fit, atlas, {"descending": descending, "ascending": ascending})
    (alike,) = likeness(pyramid, atlas, pyramid.backend.upload(shape[:, None]))
    return Anatomy(shape, Surface.of_rings(heart_rings(shape)), ascending, descending, None, alike, pyramid)
