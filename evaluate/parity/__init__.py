"""Agreement between a bundle and its reference, which needs no labels."""
