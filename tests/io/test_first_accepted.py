from dataclasses import replace

import numpy as np
import pytest

from gpucad import RefusedError, Scan
from gpucad.errors import AccessError
from gpucad.flag import Flag
from gpucad.io import first_accepted

SCAN = Scan(np.zeros((2, 2, 2)), np.eye(4))


def refuse(scan):
    raise RefusedError("it has contrast.")


def test_a_later_series_that_is_withheld_is_tried_again():
    def series():
        yield SCAN
        raise AccessError("denied")

    with pytest.raises(AccessError):
        first_accepted(series(), refuse)


def test_a_refusal_tells_of_the_better_series_that_could_not_be_read():
    scan = replace(SCAN, info=replace(SCAN.info, flags=(Flag("series_passed_over", "Series 2 is damaged."),)))
    with pytest.raises(RefusedError, match=r"it has contrast\. Series 2 is damaged"):
        first_accepted([scan], refuse)
