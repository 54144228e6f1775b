"""A narrow 2s-AGCN, trained here on Penn Action's training split and scored on its test split.

Penn Action is by Weiyu Zhang, Menglong Zhu and Konstantinos Derpanis (ICCV 2013).
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from actedge.export import Recipe
from actedge.export.recipe import SkeletonRecipe
from actedge.models.agcn import Agcn, AgcnConfig
from actedge.runtime.results import Floats, Ints
from actedge.runtime.skeleton.features import Stream, skeleton_batch
from actedge.train.loop import fit
from actedge.train.starter.stages import save_weights

from .contenders import Row, contenders

_FRAMES, _BATCH, _STEPS = 24, 32, 400
_WIDTHS = (32, 32, 64, 64)
_STREAMS: tuple[Stream, ...] = ("joint", "bone")
_FPS = 30
_ANY_SIZE = (1, 1)  # Centred skeletons do not depend on the frame.


def measure(data: Path, folder: Path) -> list[Row]:
    penn = dict(np.load(data / "skeletons/penn_action.npz"))
    joints = np.concatenate([penn["xy"], penn["visible"][..., None]], axis=-1, dtype=np.float32)
    clips = np.split(joints[:, penn["coco17_index"]], penn["offsets"][1:-1])
    labels, names = penn["label"].astype(np.int64), penn["class_names"].tolist()
    train, test = np.flatnonzero(penn["is_train"]), np.flatnonzero(penn["is_train"] == 0)

    weights = {stream: folder / f"{stream}.safetensors" for stream in _STREAMS}
    for stream, path in weights.items():
        if not path.exists():
            save_weights(_train([clips[i] for i in train], labels[train], len(names), stream), path)
    footage = [folder / f"{index}.npz" for index in train[::4]]
    for index, path in zip(train[::4], footage, strict=True):
        np.savez(path, keypoints=clips[index], fps=_FPS, image_hw=penn["image_hw"][index])
    skeleton = SkeletonRecipe(
        weights={stream: str(path) for stream, path in weights.items()},
        convention="centred",
        labels=names,
        frames=_FRAMES,
        window_s=2,
        min_motion=0,
    )
    recipe = Recipe(name="penn", rate_hz=_FPS, precision="int8", skeleton=skeleton)
    rows = []
    for each in contenders(recipe, footage, folder, ["skeleton"]):
        assert each.chain.classifier
        found = [each.chain.classifier.classify(clips[i][None], _ANY_SIZE).argmax() for i in test]
        rows.append(each.row() | {"top-1": f"{np.mean(found == labels[test]):.2%} of {len(test)}"})
    return rows


def _train(clips: list[Floats], labels: Ints, classes: int, stream: Stream) -> Agcn:
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    network = Agcn(AgcnConfig("mmaction2", "coco17", classes, slots=1, widths=_WIDTHS))

    def sampled(clip: Floats) -> Floats:
        """One frame from each of equal segments, looping a short clip as inference does."""
        if len(clip) < _FRAMES:
            return clip[np.arange(_FRAMES) % len(clip)]
        at = (np.arange(_FRAMES) + random.random(_FRAMES)) * len(clip) / _FRAMES
        frames: Floats = clip[at.astype(int)]
        return frames

    def next_loss() -> Tensor:
        rows = random.integers(len(clips), size=_BATCH)
        features = skeleton_batch(
            np.stack([sampled(clips[row]) for row in rows])[:, None],
            [_FRAMES] * _BATCH,
            _ANY_SIZE,
            convention="centred",
            layout="coco17",
            streams=[stream],
            frames=_FRAMES,
        )
        logits = network(torch.from_numpy(features[:, 0]))
        return torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels[rows]))

    fit(network, next_loss, _STEPS, learning_rate=6e-3)
    return network
