"""Labelled material, from the formats that users have it in."""

from .dataset import Keyframe, LabelledVideo, Material, SkeletonClip
from .reading import read_material

__all__ = ["Keyframe", "LabelledVideo", "Material", "SkeletonClip", "read_material"]
