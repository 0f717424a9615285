"""Stage 3: the bright objects on or near the heart and aorta, cut into parts."""
