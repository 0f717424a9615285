"""One simulated patient's deposits."""

import numpy as np

from gpucad.simulate import mimics
from gpucad.simulate.deposits import (
    Deposit,
    Heart,
    aortic_plaque,
    deep_calcium,
    lead,
    mitral_calcium,
    node,
    plaque,
    valve_calcium,
)

HEAVY_BLOBS = 8
"""A valve with so many casts streaks."""


def disease(heart: Heart, rng: np.random.Generator) -> list[Deposit]:
    """From none through specks to fused three-vessel disease, with all that is not coronary."""
    burden = rng.beta(0.8, 1.1)
    count = 0 if rng.random() < 0.1 else 1 + rng.poisson(0.5 + 17 * burden**1.7)
    deposits = [plaque(heart, rng, burden * rng.uniform(0.2, 1.2)) for _ in range(count)]
    age = (burden + rng.random()) / 2
    for site, rate in (("root", 1.6), ("ostium", 1.4), ("ascending", 1.2), ("descending", 2.5)):
        deposits += [aortic_plaque(heart, rng, age * rng.uniform(0, 1.5), site) for _ in range(rng.poisson(rate * age))]
    valves = [valve_calcium(heart, rng, rng.random() ** 1.5) for _ in range(rng.poisson(0.5))]
    valves += [mitral_calcium(heart, rng, rng.random()) for _ in range(rng.poisson(0.7))]
    heavy = [valve for valve in valves if len(valve.centres) >= HEAVY_BLOBS]
    deposits += valves + [mimics.streak_from(valve, rng) for valve in heavy for _ in range(rng.poisson(1.2))]
    deposits += [node(heart, rng) for _ in range(rng.poisson(2.5))]
    deposits += [deep_calcium(heart, rng) for _ in range(rng.poisson(0.3))]
    deposits += [lead(heart, rng) for _ in range(rng.random() < 0.06)]
    if rng.random() < 0.25:
        deposits += [mimics.plate(heart, rng, "pericardium", rng.uniform(-4.5, 1.5)) for _ in range(1 + rng.poisson(1))]
    deposits += [mimics.plate(heart, rng, "other", rng.uniform(3, 9)) for _ in range(rng.poisson(0.1))]  # Pleural.
    deposits += [mimics.cartilage(heart, rng) for _ in range(rng.poisson(3) * (rng.random() < 0.4))]
    deposits += [mimics.rib(heart, rng) for _ in range(rng.poisson(0.4))]
    deposits += [mimics.wall_motion(heart, rng) for _ in range(rng.poisson(2) * (rng.random() < 0.3))]
    return [deposit for deposit in deposits if len(deposit.centres)]
