"""VTK's cells as triangles."""

import numpy as np


def triangles_of(corners: np.ndarray, ends: np.ndarray, strips: bool) -> np.ndarray:
    """[n, 3] triangles of polygons or strips, each of which takes `corners` up to one of `ends`.

    >>> triangles_of(np.arange(4), np.array([4]), strips=False).tolist()
    [[0, 1, 2], [0, 2, 3]]
    >>> triangles_of(np.arange(4), np.array([4]), strips=True).tolist()
    [[0, 1, 2], [3, 2, 1]]
    """
    counts = np.diff(ends, prepend=0)
    if counts.min(initial=0) < 0 or counts.sum() != len(corners):
        raise ValueError("the cells do not match their corners")
    first = np.repeat(ends - counts, counts)
    last = np.flatnonzero(np.arange(len(first)) - first >= 2)
    places = np.stack([last - 2 if strips else first[last], last - 1, last], axis=1)
    if strips:  # Every second triangle of a strip is listed the other way round.
        odd = (last - first[last]) % 2 == 1
        places[odd] = places[odd, ::-1]
    return corners[places]
