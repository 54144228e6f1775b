"""Generated scenes as a labelled data set."""

import numpy as np

from actedge.scenes import LABELS, Scene
from actedge.train.data.dataset import Dataset, Keyframe, LabelledVideo
from tests.support.scenes import write_scene

SIZE_HW = (108, 192)


def labelled_scene(path, scene, groups, fps=10):
    """`groups` gives, for each label of the dataset, the scene's actions that count as it."""
    table = np.array([[action in group for group in groups.values()] for action in LABELS])
    keyframes = []
    for time_s in scene.times(fps):
        truth = scene.truth(time_s)
        joints = np.pad(truth.keypoints, ((0, 0), (0, 0), (0, 1)), constant_values=1)
        keyframes.append(Keyframe(time_s, truth.boxes_xyxy, table[truth.labels], joints))
    return LabelledVideo(write_scene(path, scene, fps), scene.size_hw, keyframes)


def scene_dataset(folder, seeds, groups=None, *, duration_s=1.0, people=2, size_hw=SIZE_HW):
    groups = groups or {label: [label] for label in LABELS}
    scenes = (Scene(seed, duration_s=duration_s, size_hw=size_hw, people=people) for seed in seeds)
    videos = [labelled_scene(folder / f"{scene.seed}.mp4", scene, groups) for scene in scenes]
    return Dataset(list(groups), videos)
