"""Recipe and checkpoints in, bundle out."""

from .exporter import export_bundle
from .recipe.loading import load_recipe
from .recipe.schema import Recipe

__all__ = ["Recipe", "export_bundle", "load_recipe"]
