"""Stage 3: cross-sections, the diameter along the tree, and its bifurcations."""
