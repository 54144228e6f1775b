"""Skeleton clips of made-up actions, and small recipes to train on them."""

import numpy as np
import safetensors.torch

from actedge.export import load_recipe
from actedge.train.data.dataset import Dataset, SkeletonClip
from tests.support.networks import tiny_agcn

OLD_LABELS = ["nod", "wave", "kick", "hug"]
_BODY = np.random.default_rng(0).uniform((100, 50), (160, 200), (17, 2))


def skeleton_clip(label, origin, *, frames=12, rate_hz=10, people=1, reach=30):
    """Each label swings a different pair of joints."""
    keypoints = np.ones((people, frames, 17, 3), np.float32)
    keypoints[..., :2] = _BODY + 80 * np.arange(people)[:, None, None, None]
    keypoints[:, :, 2 * label + 5 : 2 * label + 7, 0] += reach * np.sin(np.arange(frames))[:, None]
    return SkeletonClip(keypoints, (240, 320), label, origin, rate_hz)


def skeleton_dataset(labels, each=3, **options):
    clips = [
        skeleton_clip(label, f"{name}/{index}", **options)
        for label, name in enumerate(labels)
        for index in range(each)
    ]
    return Dataset(list(labels), clips=clips)


def skeleton_recipe(folder, *settings, **network):
    """One stream of a tiny seeded 2s-AGCN that knows OLD_LABELS, trained for two steps."""
    weights = tiny_agcn(classes=len(OLD_LABELS), **{"widths": (8, 16)} | network).state_dict()
    safetensors.torch.save_file(weights, folder / "old.safetensors")
    (folder / "old.toml").write_text(
        f"""
        rate_hz = 10
        train.skeleton = {{ steps = 2, batch = 4, widths = [8, 16] }}
        [skeleton]
        weights.joint = "old.safetensors"
        labels = {OLD_LABELS}
        frames = 8
        min_window_s = 0.4
        """
    )
    return load_recipe(folder / "old.toml", settings)
