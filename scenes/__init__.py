"""Generated videos of articulated figures, with exact boxes, joints and action tubes."""

from .motion import LABELS
from .scene import MAX_PEOPLE, Scene, Truth, TruthTube

__all__ = ["LABELS", "MAX_PEOPLE", "Scene", "Truth", "TruthTube"]
