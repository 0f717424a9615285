import numpy as np
import pytest

FEATURE_TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}
"""Features are float32, and a GPU's sums and functions differ from NumPy's in the last bit."""
PROBABILITY_TOLERANCE = 1.5e-4
"""One step of the four decimals that a result gives."""


def _assert_same(result, reference):
    ours, theirs = ({**each.to_json(), "seconds": None, "backend": None} for each in (result, reference))
    probabilities = [[lesion.pop("probability") for lesion in each["lesions"]] for each in (ours, theirs)]
    assert (result.backend, reference.backend, ours) == ("cuda", "cpu", theirs)
    np.testing.assert_allclose(*probabilities, rtol=0, atol=PROBABILITY_TOLERANCE)
    np.testing.assert_array_equal(result.labels(), reference.labels())
    if reference.detail.survey.features:
        tables = (each.detail.survey.features.on_host for each in (result, reference))
        np.testing.assert_allclose(*tables, **FEATURE_TOLERANCE)


@pytest.fixture
def assert_same_result():
    return _assert_same
