"""Stage 2: from the lumen to branches that run away from their roots."""
