"""Recipes: their schema, their files and the weights that they name."""
