"""Temporal action detectors with seeded weights, and their golden data."""

import json
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import save_file

from actedge.models.actionformer import ACTIVITYNET, THUMOS14, ActionFormer, ActionFormerConfig
from actedge.models.segment_detector import (
    CHANNELS,
    SegmentDetector,
    SegmentDetectorConfig,
    fused_width,
)
from actedge.models.tsm import TSM18, TSM50
from tests.support.synthetic import fill_weights, uniform

HEADS = {"actionformer_thumos_i3d": THUMOS14, "actionformer_anet_tsp": ACTIVITYNET}


def golden(test_data, name):
    return dict(np.load(test_data / "reference/tad/golden" / f"{name}.npz"))


def published_layout(test_data, name):
    rows = (test_data / "reference/tad/keys" / f"{name}.tsv").read_text().splitlines()[1:]
    return [(key, json.loads(shape)) for key, shape, _ in (row.split("\t") for row in rows)]


def layout(network):
    return [(key, list(tensor.shape)) for key, tensor in network.state_dict().items()]


def golden_head(name, case):
    return fill_weights(ActionFormer(HEADS[name]), float(case["g1"]), float(case["g2"]))


def golden_window(case):
    shape, steps = tuple(case["input_shape"]), int(case["padded_length"])
    features = torch.nn.functional.pad(uniform(shape), (0, steps - shape[2]))
    return features, (torch.arange(steps) < shape[2]).float()[None, None]


def tiny_detector(fusion="attention", modality="rgb", bottleneck=False, width=8, frames=4):
    backbone = replace(
        TSM50 if bottleneck else TSM18,
        width=width,
        depths=(1, 1, 1, 1),
        in_channels=CHANNELS[modality],
        shift_frames=frames,
    )
    head = ActionFormerConfig(fused_width(backbone, fusion), 16, 2, (19, 19))
    return fill_weights(
        SegmentDetector(SegmentDetectorConfig(backbone, head, fusion, modality)), g2=1.2
    )


def write_recipe(folder, network, size=32):
    save_file(network.state_dict(), folder / "segments.safetensors")
    (folder / "recipe.toml").write_text(
        f"""
        [segments]
        weights = "segments.safetensors"
        labels = ["open", "close"]
        rate_hz = 10
        size_hw = [{size}, {size}]
        snippet_frames = {network.config.backbone.shift_frames}
        window_steps = 8
        """
    )
    return folder / "recipe.toml"
