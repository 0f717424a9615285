"""Where the heart, the aorta, the valves and the coronary arteries lie. Positions are in the slabs' frame."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpucad.calcium.anatomy.aorta import Tube, trace_tube
from gpucad.calcium.anatomy.atlas import Atlas
from gpucad.calcium.anatomy.heart import fit_heart, heart_rings
from gpucad.calcium.anatomy.landmarks import ROWS
from gpucad.calcium.anatomy.pyramid import Pyramid
from gpucad.calcium.anatomy.surface import Surface

ASCENDING_MM, DESCENDING_MM = 17.0, 12.5
"""Usual radii."""
CIRCLE_PRECISION = np.diag([1 / 2.5**2, 1 / 2.5**2, 0])


@dataclass(frozen=True, eq=False)
class Anatomy:
    shape: np.ndarray
    """The shape model's points, as `layout` orders them."""
    heart: Surface
    ascending: Tube
    descending: Tube
    given_aorta: Surface | None
    likeness: float
    pyramid: Pyramid

    @cached_property
    def aorta(self) -> Surface:
        return self.given_aorta or self.ascending.surface + self.descending.surface


def find_anatomy(pyramid: Pyramid, atlas: Atlas, heart: Surface | None = None, aorta: Surface | None = None) -> Anatomy:
    """Outline the organs. A given surface replaces ours; the coronary courses always come from the shape model."""
    fit = fit_heart(pyramid, atlas, heart.box.mean(axis=0) if heart else None)
    tubes = {"descending": trace_tube(pyramid.finest, fit.shape[ROWS["descending"]], (9, 6), DESCENDING_MM)}
    # The descending aorta is the easier to see, and says how wide the ascending one is likely to be.
    expected = ASCENDING_MM * np.sqrt(np.median(tubes["descending"].radii) / DESCENDING_MM)
    tubes["ascending"] = trace_tube(pyramid.finest, fit.shape[ROWS["ascending"]], (6, 6), float(expected))
    # The circles are surer than the rays, and the ostia follow the aorta.
    for name, tube in tubes.items():
        points = fit.shape[ROWS[name]]
        precision = np.broadcast_to(CIRCLE_PRECISION, (len(points), 3, 3))
        fit = atlas.constrain(fit, ROWS[name], (tube.centre_at(points[:, 2]) - points) @ CIRCLE_PRECISION, precision)
    heart = heart or Surface.of_rings(heart_rings(fit.shape))
    return Anatomy(
        fit.shape, heart, tubes["ascending"], tubes["descending"], aorta, atlas.likeness(pyramid, fit.shape), pyramid
    )
