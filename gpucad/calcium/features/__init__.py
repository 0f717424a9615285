"""Stage 4: a row of features for each part."""
