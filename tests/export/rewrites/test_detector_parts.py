"""Each detector rewrite against the layers that it replaces, where no later layer hides a fault."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from actedge.export.rewrites.folded_conv import fold, fold_all
from actedge.export.rewrites.yowo.flat_layers import flat_blocks, widen_groups
from actedge.export.rewrites.yowo.folded_shuffle import FoldedShuffleNet2d, fold_shuffles
from actedge.export.rewrites.yowo.fused_heads import FusedHeads
from actedge.export.rewrites.yowo.streamed_stem import StemHistory
from actedge.export.rewrites.yowo.time_axis import TimeAxis, mean_over_time
from actedge.models.resnext import ResNeXt3d
from actedge.models.shufflenet import ShuffleNet2d, ShuffleNet3d, ShuffleNetConfig
from support.synthetic import fill_weights, relative_error, uniform
from support.yowo import NARROW_RESNEXT, tiny_yowov2

TOLERANCE = 1e-5
targets = st.sampled_from(["cpu", "gpu"])
sizes = st.tuples(st.integers(5, 21), st.integers(5, 21))
batches = st.integers(1, 3)
shufflenets = st.builds(
    ShuffleNetConfig,
    st.integers(2, 9),
    st.tuples(*[st.integers(3, 17).map(lambda half: 2 * half)] * 3),
    st.tuples(st.integers(1, 3), st.integers(1, 6), st.integers(1, 2)),
)


def as_maps(volume, target):
    return list(volume.unbind(2)) if target == "cpu" or volume.shape[2] == 1 else [volume]


def as_volume(maps):
    return maps[0] if maps[0].dim() == 5 else torch.stack(maps, 2)


def in_original_order(x, order):
    return x[:, [order.index(channel) for channel in range(len(order) - order.count(None))]]


@settings(max_examples=25)
@given(targets, st.sampled_from([3, 7]), st.integers(0, 12), sizes)
@torch.no_grad()
def test_streamed_stem_on_every_tick(target, kernel, extra_frames, size_hw):
    frames = kernel + extra_frames
    conv = nn.Conv3d(3, 4, kernel, (1, 2, 2), kernel // 2, bias=False)
    stem = fill_weights(nn.Sequential(conv, nn.BatchNorm3d(4), nn.ReLU(), nn.MaxPool3d(3, 2, 1)))
    history = StemHistory(*fold_all(stem), frames, size_hw, target)
    source = uniform((1, 3, frames + 3, *size_hw)) - 0.5
    state = [uniform(shape, seed=1) * 1000 for shape in history.state_shapes]
    for pushed, frame in enumerate(source.unbind(2), 1):
        state = history(frame, *state)
        if pushed >= frames:
            time = TimeAxis(frames, target)
            pooled = time.pool(time.unfold(state[1], 4, state[1].shape[2:]))
            expected = stem(source[:, :, pushed - frames : pushed])
            assert relative_error(as_volume(pooled), expected) < TOLERANCE
            assert torch.equal(state[0], frame)


@given(targets, st.integers(1, 6), st.sampled_from([1, 3]), st.integers(1, 2), sizes, batches)
@torch.no_grad()
def test_lowered_convolution(target, depth, kernel, stride, size_hw, batch):
    conv = fill_weights(nn.Conv3d(4, 6, kernel, stride, kernel // 2, groups=2))
    volume = uniform((batch, 4, depth, *size_hw))
    maps = TimeAxis(depth, target).lower(fold(conv))(as_maps(volume, target))
    assert relative_error(as_volume(maps), conv(volume)) < TOLERANCE


@pytest.mark.parametrize("depth", range(2, 9))
@torch.no_grad()
def test_wide_convolutions_on_pairs_of_planes(depth):
    conv, volume = fill_weights(nn.Conv3d(32, 6, 3, 1, 1, groups=2)), uniform((2, 32, depth, 5, 7))
    maps = TimeAxis(depth, "cpu").lower(fold(conv))(as_maps(volume, "cpu"))
    assert relative_error(as_volume(maps), conv(volume)) < TOLERANCE


@pytest.mark.parametrize(
    ("groups", "width", "groups_after"), [(4, 4, 2), (8, 2, 2), (2, 8, 2), (2, 16, 2), (3, 4, 3)]
)
@torch.no_grad()
def test_widened_groups(groups, width, groups_after):
    conv = fill_weights(nn.Conv3d(groups * width, groups * width, 3, 1, 1, groups=groups))
    widened, volume = widen_groups(fold(conv), 8), uniform((3, groups * width, 3, 5, 7))
    assert widened.groups == groups_after
    assert relative_error(widened(volume), conv(volume)) < TOLERANCE


@settings(max_examples=8)
@given(targets, st.integers(1, 18), sizes, batches)
@torch.no_grad()
def test_flat_resnext(target, depth, size_hw, batch):
    net = fill_weights(ResNeXt3d(NARROW_RESNEXT), g2=1.6)
    volume = uniform((batch, NARROW_RESNEXT.stem, depth, *size_hw))
    blocks = [*net.layer1, *net.layer2, *net.layer3, *net.layer4]
    actual = mean_over_time(flat_blocks(blocks, TimeAxis(depth, target))(as_maps(volume, target)))
    expected = net.layer4(net.layer3(net.layer2(net.layer1(volume)))).mean(2)
    assert relative_error(actual, expected) < TOLERANCE


@settings(max_examples=8)
@given(targets, shufflenets, st.integers(1, 18), sizes, batches)
@torch.no_grad()
def test_folded_shuffles_3d(target, config, depth, size_hw, batch):
    net = fill_weights(ShuffleNet3d(config), g2=1.6)
    volume = uniform((batch, config.stem, depth, *size_hw))
    stages, orders = fold_shuffles(net, TimeAxis(depth, target))
    actual = in_original_order(mean_over_time(stages(as_maps(volume, target))), orders[-1])
    assert relative_error(actual, net.features(volume).mean(2)) < TOLERANCE


@settings(max_examples=8)
@given(shufflenets, batches)
@torch.no_grad()
def test_folded_shuffles_2d(config, batch):
    net, image = fill_weights(ShuffleNet2d(config), g2=1.6), uniform((batch, 3, 37, 51))
    folded = FoldedShuffleNet2d(net, "cpu")
    for actual, order, expected in zip(folded(image), folded.orders, net(image), strict=True):
        assert relative_error(in_original_order(actual, order), expected) < TOLERANCE


@pytest.mark.parametrize("target", ["cpu", "gpu"])
@pytest.mark.parametrize("style", ["nano", "large"])
@torch.no_grad()
def test_fused_heads(style, target):
    net = tiny_yowov2(style=style)
    pyramid = [uniform((3, net.config.feature_width, 3 * n, 5 * n), seed=n) for n in (4, 2, 1)]
    width = net.backbone_3d.backbone.width
    clip_features = uniform((3, width, 3, 5))
    pairs = list(zip(net.backbone_2d.backbone.non_shared_heads, pyramid, strict=True))
    cls, reg = ([head[side](x) for head, x in pairs] for side in ("cls_feats", "reg_feats"))
    actual = FusedHeads(net, range(width)[::-1], target)(pyramid, clip_features.flip(1))
    assert relative_error(actual, net.fuse(cls, reg, clip_features)) < TOLERANCE
