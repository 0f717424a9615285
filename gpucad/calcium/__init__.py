"""Coronary calcium: slabs, anatomy, candidates, features, lesions, scores. `pipeline` joins them."""
