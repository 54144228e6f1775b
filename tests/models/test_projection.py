"""No network can be trained through a strided 1x1 convolution, whose backward pass may crash."""

import pytest
import torch
from torch import nn

from actedge.models.layers import Projection2d, Projection3d
from support.boundaries import KINDS, narrow_network
from support.c3d import tiny_c3d
from support.networks import tiny_agcn, tiny_rtmpose
from support.segments import tiny_detector
from support.synthetic import uniform
from support.yowo import NARROW_BACKBONES, NARROW_CLIP_BACKBONES, tiny_yowo, tiny_yowov2

NETWORKS = [
    *((narrow_network, {"kind": kind}) for kind in KINDS),
    *((tiny_yowo, {"backbone": name}) for name in NARROW_CLIP_BACKBONES),
    *((tiny_yowov2, {"style": style}) for style in NARROW_BACKBONES),
    *((tiny_detector, {"bottleneck": each}) for each in (False, True)),
    *((tiny_agcn, {"flavour": each}) for each in ("paper", "mmaction2")),
    (tiny_rtmpose, {}),
    (tiny_c3d, {}),
]
LAYERS = {
    "image": (lambda: Projection2d(8, 16, (2, 2), bias=False), (3, 8, 8, 12)),
    "skeleton": (lambda: Projection2d(8, 16, (2, 1), bias=True), (3, 8, 7, 12)),
    "clip": (lambda: Projection3d(8, 16, 2), (3, 8, 3, 7, 12)),
}


@pytest.mark.parametrize(("make", "options"), NETWORKS)
def test_no_backward_pass_is_of_a_strided_1x1_convolution(make, options):
    layers = [
        each for each in make(**options).modules() if isinstance(each, nn.modules.conv._ConvNd)
    ]
    assert layers
    for layer in (each for each in layers if max(each.kernel_size) == 1):
        x = torch.zeros(1, layer.in_channels, *[2] * len(layer.stride), requires_grad=True)
        assert max(layer(x).grad_fn._saved_stride) == 1, layer


@pytest.mark.parametrize(("make", "shape"), LAYERS.values(), ids=LAYERS)
def test_values_and_gradients_are_those_of_the_strided_convolution(make, shape):
    # In double precision the strided one runs in PyTorch's own kernel, which is sound.
    layer, x = make().double(), uniform(shape).double().requires_grad_()
    answers = []
    for y in (layer(x), layer._conv_forward(x, layer.weight, layer.bias)):
        answers.append([y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])])
    torch.testing.assert_close(*answers)


@pytest.mark.filterwarnings("ignore:`torch.jit.trace:DeprecationWarning")
@pytest.mark.parametrize(("make", "shape"), LAYERS.values(), ids=LAYERS)
def test_a_trace_has_the_convolution_alone(make, shape):
    graph = torch.jit.trace(make(), uniform(shape), check_trace=False).inlined_graph
    assert [n.kind() for n in graph.nodes() if "aten" in n.kind()] == ["aten::_convolution"]
