"""Timing gpucad, and its peers, on this machine."""
