"""Training and evaluating a calcium model against references."""
