"""Collected only under this plugin."""

import pytest
from emulator.ledger import LEDGER

from gpucad import score_calcium
from gpucad.simulate.chest import simulate_chest
from stand_in_driver.calls import COUNTS


@pytest.mark.parametrize("noise_hu", [14, 50])
def test_the_emulator_counts_what_cupy_launches(cuda, emulated, noise_hu):
    scan = simulate_chest(1, (46, 128, 128), field_mm=210, noise_hu=noise_hu)[0]
    for backend, counts in ((cuda, COUNTS), (emulated, LEDGER)):
        score_calcium(scan, backend=backend)
        counts.clear()
        score_calcium(scan, backend=backend)
    assert LEDGER.synchronisations == COUNTS["synchronisations"]
    assert LEDGER.launches == pytest.approx(COUNTS["launches"], rel=0.05)
