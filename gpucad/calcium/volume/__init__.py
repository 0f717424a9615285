"""Stage 1: the volume that is scored, and the box of it that is searched."""
