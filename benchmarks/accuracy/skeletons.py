"""2s-AGCN from scratch through `train_recipe`, scored on the test splits of two public sets.

Penn Action is by Weiyu Zhang, Menglong Zhu and Konstantinos Derpanis (ICCV 2013). J-HMDB's joints
are by Hueihan Jhuang, Juergen Gall, Silvia Zuffi, Cordelia Schmid, Michael J. Black and their
annotators (ICCV 2013); the 14 classes here are those that DD-Net distributes.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import msgspec
import numpy as np
import torch

from actedge.export import Recipe, load_recipe
from actedge.export.recipe.schema import SkeletonRecipe, SkeletonTraining, Training
from actedge.export.stages.skeleton import StreamFusionHead
from actedge.models.loading import load_network
from actedge.runtime.people.skeleton.features import InputStream, skeleton_batch
from actedge.train.data.dataset import Dataset, SkeletonClip
from actedge.train.trainer import train_recipe

from ..console import TableRow
from .contenders import contenders

_STREAMS: tuple[InputStream, ...] = ("joint", "bone")
_STEPS = 400
_ANY_SIZE = (1, 1)  # Centred skeletons do not depend on the frame.


@dataclass(frozen=True)
class Split:
    labels: list[str]
    training: list[SkeletonClip]
    test: list[SkeletonClip]


def measure(data: Path, folder: Path) -> list[TableRow]:
    torch.set_flush_denormal(True)
    penn = _penn_split(data)
    results = {"Penn Action": _top_1(_train_on_penn(penn, folder), penn.test)}
    for number, split in enumerate(_read_splits(data / "skeletons/jhmdb14.npz"), 1):
        recipe = _trained(split, folder / f"jhmdb-{number}", frames=12)
        results[f"J-HMDB, split {number}"] = _top_1(recipe, split.test)
    results["J-HMDB, mean"] = np.mean(list(results.values())[1:], axis=0).tolist()
    columns = (*_STREAMS, "fused")
    return [
        {"": name} | {column: f"{x:.1%}" for column, x in zip(columns, shares, strict=True)}
        for name, shares in results.items()
    ]


def penn_int8(data: Path, folder: Path) -> list[TableRow]:
    """What INT8 costs the network that is trained on Penn Action, on its test split."""
    split = _penn_split(data)
    recipe = msgspec.structs.replace(_train_on_penn(split, folder), precision="int8")
    footage = []
    for clip in split.training[::4]:
        footage.append(folder / f"{clip.origin}.npz")
        np.savez(footage[-1], keypoints=clip.keypoints[0], fps=30, image_hw=(360, 480))
    rows = []
    for each in contenders(recipe, footage, folder, ["skeleton"]):
        classifier = each.chain.classifier
        assert classifier
        right = [
            classifier.classify(c.keypoints, c.frame_hw).argmax() == c.label for c in split.test
        ]
        rows.append(each.row() | {"top-1": f"{np.mean(right):.2%} of {len(right)}"})
    return rows


def _penn_split(data: Path) -> Split:
    return _read_splits(data / "skeletons/penn_action.npz")[0]


def _train_on_penn(split: Split, case_folder: Path) -> Recipe:
    """Beside the cases' folders, since two of them use it."""
    return _trained(split, case_folder.parent / "penn-trained", frames=16)


def _read_splits(path: Path) -> list[Split]:
    arrays = dict(np.load(path))
    scores = arrays.get("visible", np.ones(arrays["xy"].shape[:2]))
    joints = np.concatenate([arrays["xy"], scores[..., None]], axis=-1, dtype=np.float32)
    sequences = np.split(joints[:, arrays["coco17_index"]], arrays["offsets"][1:-1])
    clips = [
        SkeletonClip(sequence[None], _ANY_SIZE, int(arrays["label"][index]), str(index))
        for index, sequence in enumerate(sequences)
    ]
    labels = arrays["class_names"].tolist()
    return [
        Split(labels, list(compress(clips, is_train)), list(compress(clips, ~is_train)))
        for is_train in arrays["is_train"].astype(bool).reshape(len(clips), -1).T
    ]


def _trained(split: Split, folder: Path, frames: int) -> Recipe:
    """The last step of a run on the whole training split. A finished run is not repeated."""
    if not (folder / "recipe.toml").exists():
        weights = dict.fromkeys(_STREAMS, "")
        recipe = Recipe(
            name=folder.name,
            skeleton=SkeletonRecipe(weights=weights, frames=frames, window_s=2, min_motion=0),
            train=Training(
                from_scratch=True, validation_share=0, skeleton=SkeletonTraining(steps=_STEPS)
            ),
        )
        train_recipe(recipe, Dataset(split.labels, clips=split.training), folder)
    return load_recipe(folder / "recipe.toml")


@torch.no_grad()
def _top_1(recipe: Recipe, clips: list[SkeletonClip]) -> list[float]:
    """Of each stream and of both, with one view of each clip, prepared as the runtime does."""
    stage = recipe.skeleton
    assert stage and stage.convention
    features = np.concatenate(
        [
            skeleton_batch(
                clip.keypoints[None],
                [clip.keypoints.shape[1]],
                clip.frame_hw,
                convention=stage.convention,
                layout="coco17",
                streams=_STREAMS,
                frames=stage.frames,
            )
            for clip in clips
        ]
    )
    streams = zip(_STREAMS, torch.from_numpy(features).unbind(1), strict=True)
    logits = [load_network(stage.weights[stream])(skeletons) for stream, skeletons in streams]
    fused = StreamFusionHead(_STREAMS, add_logits=False)(torch.stack(logits, dim=1))[1]
    labels = torch.tensor([clip.label for clip in clips])
    return [(each.argmax(dim=1) == labels).float().mean().item() for each in (*logits, fused)]
