"""Stage 3: the bright objects on or near the heart and aorta, cut into parts."""

CANDIDATES_VERSION = 2
"""Models record it. Raise it when the same scan and anatomy would give other parts."""
