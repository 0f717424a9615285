"""Connected objects above the threshold, freed from the noise that joins them in noisy scans."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpucad.backends.filters import add, slide
from gpucad.backends.tables import HU, Array, Labels, Runs, Statistics
from gpucad.calcium.scoring import Rule
from gpucad.calcium.volume.search_box import Noise, SearchBox

NOISY_WITHIN_SD = 3.5
"""A scan is noisy when the threshold is fewer standard deviations than this above blood."""
CORE_SD, CORE_BELOW_THRESHOLD_HU = 3.5, 45
"""A core is this far above the smoothed noise, and at most this far under the threshold, since smoothing dims it."""
PEAK_SD = 3.6
"""An object with no core still stands out if its peak is this far above the noise."""
SPRAWL_MM3, SPRAWL_SHARE = 40.0, 0.3
"""An object sprawls when this much of it lies away from any core. A true lesion's fringe of noise is less."""
LESION_LIMIT_MM3 = 1387.0
"""The largest coronary calcification that Išgum et al. met."""


@dataclass(frozen=True)
class Objects(Labels):
    statistics: Statistics
    plausible: Array
    """Whether an object would score, and stands out from the noise."""


def _label(box: SearchBox, volume: Array, rule: Rule) -> tuple[Runs, Objects]:
    backend = box.backend
    runs = backend.label(volume, rule.threshold_hu)
    pieces, objects = backend.statistics(volume, runs)
    scoring = backend.totals(runs.piece_object, pieces.count >= rule.least_pixels(box.slabs.pixel_mm2), runs.objects)
    return runs, Objects(**vars(Labels.of(runs, backend)), statistics=objects, plausible=scoring > 0)


def is_noisy(noise: Noise, rule: Rule) -> bool:
    return rule.threshold_hu - noise.blood_hu < NOISY_WITHIN_SD * noise.sd


def _sprawls(xp: Any, stray: Array, count: Array, voxel_mm3: float) -> Array:
    is_much = (stray > SPRAWL_SHARE * count) | (count * voxel_mm3 > LESION_LIMIT_MM3)
    return (stray * voxel_mm3 > SPRAWL_MM3) & is_much


def _merged(first: Objects, second: Objects, kept: Array) -> Objects:
    """Those of both that are `kept`, which must not overlap. The others keep their numbers, and have no runs."""
    xp = first.backend.xp
    start, stop = xp.concatenate([first.start, second.start]), xp.concatenate([first.stop, second.stop])
    owner = xp.concatenate([first.owner, second.owner + first.objects])
    order = xp.flatnonzero(kept.take(owner))
    order = order.take(xp.argsort(start.take(order), kind="stable"))
    return Objects(
        start.take(order),
        stop.take(order),
        owner.take(order),
        len(kept),
        first.backend,
        Statistics(xp.concatenate([first.statistics.table, second.statistics.table], axis=1)),
        xp.concatenate([first.plausible, second.plausible]) & kept,
    )


def find_objects(box: SearchBox, noise: Noise, rule: Rule) -> Objects:
    """Label the box. In a noisy scan, an object that sprawls far from any core is regrown from its cores alone.

    A core is a voxel that is still bright in the smoothed image. Compact objects keep every voxel.
    """
    runs, plain = _label(box, box.hu, rule)
    if not is_noisy(noise, rule) or not plain.objects:
        return plain
    backend, xp = box.backend, box.backend.xp
    core_hu = max(rule.threshold_hu - CORE_BELOW_THRESHOLD_HU, noise.blood_hu + CORE_SD * noise.smoothed_sd)
    core = box.smooth >= int(core_hu)
    near_core = slide(core, tuple(pixels + 1 for pixels in box.reach), add, backend)
    stray = backend.statistics((~near_core).astype(np.int16), runs)[1].table[HU]
    sprawls = backend.elementwise(_sprawls, stray, plain.statistics.count, box.slabs.voxel_mm3)

    _, regrown = _label(box, box.hu * near_core, rule)
    from_sprawl = sprawls.take(plain.at(regrown.statistics.peak_index))
    objects = _merged(plain, regrown, xp.concatenate([~sprawls, from_sprawl]))
    has_core = xp.zeros(objects.objects + 1, bool)  # The last is for cores that lie in no object.
    has_core[objects.at(xp.flatnonzero(core))] = True
    stands_out = has_core[:-1] | (objects.statistics.peak_hu >= noise.blood_hu + PEAK_SD * noise.sd)
    return replace(objects, plausible=objects.plausible & stands_out)
