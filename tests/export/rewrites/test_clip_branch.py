"""Every 3D backbone, streamed and whole, against itself as published."""

from functools import cache

import pytest
import torch

from actedge.export.rewrites.yowo.clip_branch import streamed_branch, whole_branch
from actedge.models.clip_backbones import build_clip_backbone
from support.synthetic import fill_weights, relative_error, uniform
from support.yowo import NARROW_CLIP_BACKBONES, with_measured_norms

TOLERANCE = 1e-4
pytestmark = [
    pytest.mark.parametrize("name", NARROW_CLIP_BACKBONES),
    pytest.mark.parametrize("target", ["cpu", "gpu"]),
]


@cache
def narrow(name):
    # The gain drives ReLU6 into its ceiling.
    backbone = fill_weights(build_clip_backbone(NARROW_CLIP_BACKBONES[name]), g1=2.5)
    return with_measured_norms(backbone, video(16, batch=4))


def video(frames, batch=1):
    return (uniform((batch, 3, frames, 32, 64)) - 0.5) * 10


@pytest.mark.parametrize("frames", [7, 16])
@torch.no_grad()
def test_streamed_from_any_state(name, target, frames):
    history, branch = streamed_branch(narrow(name), frames, (32, 64), target)
    source = video(frames + 1)
    state = [uniform(shape, seed=1) * 1000 for shape in history.state_shapes]
    planes = []
    for frame in source.unbind(2):
        state = history(frame, *state)
        planes.append(state[1])
    expected = narrow(name)(torch.cat([source[:, :, :-1], source[:, :, 1:]]))
    assert relative_error(expected[0], expected[1]) > 100 * TOLERANCE
    assert relative_error(branch.in_original_order()(torch.cat(planes[-2:])), expected) < TOLERANCE


@torch.no_grad()
def test_whole(name, target):
    clips = video(8, batch=2)
    branch = whole_branch(narrow(name), 8, target).in_original_order()
    assert relative_error(branch(list(clips.unbind(2))), narrow(name)(clips)) < TOLERANCE
