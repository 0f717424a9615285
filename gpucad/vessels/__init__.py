"""Vessel trees: image, lumen, centrelines, sections, junctions, findings. `pipeline` joins them."""
