"""Stages that look at the whole picture over time, beside the chain that follows people.

Each name here is a table of a recipe, and a module of this package, of `export.analyses` and of
`train.analyses`. docs/extending.md shows how to add one.
"""

NAMES = ["clips", "segments", "boundaries"]
