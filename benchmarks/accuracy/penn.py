"""What INT8 costs the 2s-AGCN that `skeletons` trains on Penn Action, on its test split."""

from __future__ import annotations

from pathlib import Path

import msgspec
import numpy as np

from ..console import TableRow
from .contenders import contenders
from .skeletons import penn_split, train_on_penn


def measure(data: Path, folder: Path) -> list[TableRow]:
    split = penn_split(data)
    recipe = msgspec.structs.replace(train_on_penn(split, folder), precision="int8")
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
