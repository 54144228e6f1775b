"""Labelled data, from the formats that users have it in."""

from .dataset import Dataset, Keyframe, LabelledVideo, SkeletonClip
from .reading import read_material

__all__ = ["Dataset", "Keyframe", "LabelledVideo", "SkeletonClip", "read_material"]
