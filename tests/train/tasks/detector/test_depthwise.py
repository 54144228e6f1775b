import pytest
import torch
from torch import nn

from actedge.train.tasks.detector.depthwise import PlanarDepthwise


@pytest.mark.parametrize("frames", [1, 4, 5])
@pytest.mark.parametrize("stride", [1, 2, (1, 2, 2)])
def test_outputs_and_gradients_are_those_of_the_3d_convolution(frames, stride):
    torch.manual_seed(0)
    layer = nn.Conv3d(4, 4, 3, stride, 1, groups=4, bias=False)
    x = torch.randn(2, 4, frames, 5, 6, requires_grad=True)
    plain = layer(x)
    with PlanarDepthwise():
        planar = layer(x)
    assert planar.grad_fn.name() != plain.grad_fn.name()
    expected, found = (
        (y, *torch.autograd.grad(y.square().sum(), (x, layer.weight))) for y in (plain, planar)
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
