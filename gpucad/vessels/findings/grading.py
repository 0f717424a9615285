"""How severe a narrowing is: its measured throat, against the healthy vessel on each side."""

from dataclasses import dataclass

import numpy as np

from gpucad.geometry import norm, quantile
from gpucad.vessels.measure.routes import Routes, Walk

SAMPLES, REACH_WIDTHS, MIN_REACH_MM = 64, 9.0, 28.0
"""A side is followed this far, which is past a long plaque or the widening after a throat."""
HIGH, USUAL = 0.85, 0.4
"""Quantiles of a side: one that is above any plaque, and one that is below an aneurysm's shoulders."""
NEAR_ANEURYSM_MM = 4.0
RECOVERED, PAST_SHOULDER = 0.92, 1.2
"""A lesion's shoulder is where the vessel has regained this share of its loss. Health begins a fifth further on."""
HEALTHY_WIDTHS, HEALTHY_FROM = 4.0, 0.85
"""The healthy stretch is at most this long, and leaves out what is under this share of its level."""
LEVEL_WITHIN, SURE_WIDTHS, SURE_RISE = 0.12, 1.5, 0.15
"""A side is fully believed once it holds its level for so many widths, at so much more than the throat."""
ACROSS_JUNCTION, ACROSS_TRUST = 0.8, 0.08
"""With no stretch of its own, a side has what lies past its junction, less a usual step in calibre."""
MAX_TAPER, DOUBTED_TAPER = 1.12, 0.6
"""The reference is at most this much wider than the narrower side, and more as far as that side is doubted."""
WIDENED = 1.12
"""The jet from a throat widens the vessel after it. A side that is this much over the other may be so widened."""
CORE = 0.03
"""The throat is every section within this share of the reference of the narrowest."""


@dataclass(frozen=True)
class Sides:
    """[2, throats]: the healthy vessel upstream and downstream."""

    diameter_mm: np.ndarray
    width_mm: np.ndarray
    """The narrowest calliper."""
    middle_mm: np.ndarray
    """How far from the throat that was measured."""
    lesion: np.ndarray
    """[2, throats, samples]: the walk up to each shoulder."""
    level_widths: np.ndarray
    """For how many of its widths the side holds its level."""
    trust: np.ndarray

    def of(self, throats: np.ndarray) -> "Sides":
        return Sides(*(column[:, throats] for column in vars(self).values()))

    @property
    def reference_mm(self) -> np.ndarray:
        """The taper between the two sides, each counting as far as it is believed."""
        weight = self.trust**2 / self.middle_mm
        between = np.sum(weight * self.diameter_mm, axis=0) / weight.sum(axis=0)
        limits = self.diameter_mm * (MAX_TAPER + DOUBTED_TAPER * (1 - self.trust / self.trust.max(axis=0)))
        return np.asarray(np.minimum(between, limits.min(axis=0)))

    @property
    def trial_widths_mm(self) -> np.ndarray:
        """WASID's reference and NASCET's. As in WASID, a side that is diseased or missing gives way to the other."""
        return np.where(self.trust >= 0.5 * self.trust[::-1], self.width_mm, self.width_mm[::-1])


def walk_from(routes: Routes, throats: np.ndarray) -> Walk:
    return routes.walk(throats, (REACH_WIDTHS * routes.girth[routes.lines.branch[throats]]).clip(MIN_REACH_MM), SAMPLES)


def _past_widening(
    size: np.ndarray, usable: np.ndarray, healthy: np.ndarray, far_mm: np.ndarray, trust: np.ndarray
) -> np.ndarray:
    """`healthy`, moved to the end of any side that is wider than the other at first, and back to its size there."""
    near = quantile(size, healthy, 0.5)
    end = usable & (far_mm > (np.max(far_mm * usable, axis=-1) - near[::-1])[..., None])
    beyond = quantile(size, end, 0.5)
    is_widened = (near > WIDENED * np.maximum(near[::-1], beyond)) & (beyond > HEALTHY_FROM * near[::-1])
    return np.where((is_widened & (trust[::-1] > 0.5))[..., None], end, healthy)


def _usable(routes: Routes, throat: np.ndarray, walk: Walk, in_aneurysm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The samples that may speak for each side, and whether those lie before any junction that changes the calibre."""
    size, is_clear = routes.calibre[walk.rows], ~in_aneurysm[walk.rows]
    own = routes.is_sound[walk.rows] & is_clear & walk.is_own
    has_own = np.sum(own & (size > (1 + SURE_RISE / 2) * throat[:, None]), axis=-1) >= 2
    usable = np.where(has_own[..., None], own, walk.is_real & is_clear)
    usable[..., 0] |= ~usable.any(axis=-1)
    # What rises towards an aneurysm is its shoulder. Past one, only the vessel's usual size counts.
    meets_aneurysm = np.any(~is_clear & (walk.distance_mm < 2 * throat[:, None] + NEAR_ANEURYSM_MM), axis=-1)
    usual = quantile(size, usable, USUAL) * (1 + LEVEL_WITHIN)
    return usable & (~meets_aneurysm[..., None] | (size <= usual[..., None])), has_own


def _recovery(size: np.ndarray, throat: np.ndarray, walk: Walk, usable: np.ndarray) -> tuple[np.ndarray, ...]:
    """The level to which each side rises, the samples up to its shoulder, and those at that level beyond it."""
    high = quantile(size, usable, HIGH)
    risen = usable & (size >= np.minimum((throat + high) / 2, high)[..., None])
    level = quantile(size, risen, 0.5)
    shoulder = np.argmax(size >= np.minimum(throat + RECOVERED * (level - throat), level)[..., None], axis=-1)
    shoulder_mm = np.take_along_axis(walk.distance_mm, shoulder[..., None], -1)
    beyond = risen & (walk.distance_mm >= PAST_SHOULDER * shoulder_mm) & (size >= HEALTHY_FROM * level[..., None])
    at_level = np.where(beyond.any(axis=-1, keepdims=True), beyond, risen & (size >= level[..., None]))
    return level, np.arange(size.shape[-1]) <= shoulder[..., None], at_level


def healthy_sides(routes: Routes, throats: np.ndarray, walk: Walk, in_aneurysm: np.ndarray) -> Sides:
    size, throat = routes.calibre[walk.rows], routes.diameter[throats]
    usable, has_own = _usable(routes, throat, walk, in_aneurysm)
    level, lesion, at_level = _recovery(size, throat, walk, usable)
    stride_mm = walk.distance_mm[..., :1].clip(routes.step_mm)
    healthy = at_level & (np.cumsum(at_level, axis=-1) <= (HEALTHY_WIDTHS * level[..., None] / stride_mm).clip(1))

    is_level = usable & (np.abs(size / quantile(size, healthy, 0.5)[..., None] - 1) < LEVEL_WITHIN)
    level_widths = has_own * np.sum(is_level * stride_mm, axis=-1) / level
    trust = (level_widths / SURE_WIDTHS).clip(0, 1) * ((level / throat - 1) / SURE_RISE).clip(0, 1)
    healthy = _past_widening(size, usable, healthy, walk.distance_mm, trust)

    callipers = np.where(routes.is_sound, routes.narrowest, routes.calibre)[walk.rows]
    diameter, width = (
        quantile(each, healthy, 0.5) * np.where(has_own, 1, ACROSS_JUNCTION) for each in (size, callipers)
    )
    middle_mm = quantile(walk.distance_mm, healthy, 0.5).clip(routes.step_mm)
    return Sides(diameter, width, middle_mm, lesion, level_widths, trust.clip(ACROSS_TRUST))


def unblurred(routes: Routes, throats: np.ndarray, blur_mm: np.ndarray) -> np.ndarray:
    """The throats' diameters, less what blur along the vessel adds to them from their shoulders.

    Blurring the measured areas once more adds about as much again, whatever the lesion's shape. That much is taken off,
    but never more than the blur itself.
    """
    own, walk = routes.diameter[throats], routes.walk(throats, 0, 12)
    course = routes.lines.points[np.insert(walk.rows, 0, throats, axis=-1)]
    far_mm = np.cumsum(norm(np.diff(course, axis=2)), axis=-1)
    weight = np.exp(-0.5 * (far_mm / blur_mm[:, None]) ** 2) * walk.is_real
    # With steps longer than the blur, the samples' own variance falls short of it.
    total = 1 + weight.sum(axis=(0, 2))
    weight *= (blur_mm**2 * total / np.sum(weight * far_mm**2, axis=(0, 2)).clip(1e-30)).clip(1, 1e3)[:, None]
    around = routes.diameter[walk.rows]
    again = np.sqrt((own**2 + np.sum(weight * around**2, axis=(0, 2))) / (1 + weight.sum(axis=(0, 2))))
    return np.asarray(own - (again - own).clip(0, np.minimum(blur_mm, own / 2)))
