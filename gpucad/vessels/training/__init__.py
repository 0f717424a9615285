"""Training and evaluating a vessel model against marks."""
