"""C3D: what happens in each clip of 16 ticks, and which videos are alike."""

from .describer import Describer
from .descriptions import Description, similarity_vector
from .index import Index, Match

__all__ = ["Describer", "Description", "Index", "Match", "similarity_vector"]
