"""Recipe and checkpoints in, bundle out."""

from .exporter import export_bundle
from .recipe import Recipe
from .recipe_files import load_recipe

__all__ = ["Recipe", "export_bundle", "load_recipe"]
