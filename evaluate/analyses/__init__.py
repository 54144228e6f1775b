"""Scores of the whole-picture models: clips, segments and boundaries."""
