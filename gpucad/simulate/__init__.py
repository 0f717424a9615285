"""Phantoms and inserted disease with exact truth, for the demo, training, tests and benchmarks."""
