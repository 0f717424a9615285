"""Measurements that `gpucad bench` does not make. Run each with `python -m bench.NAME` from the repository."""
