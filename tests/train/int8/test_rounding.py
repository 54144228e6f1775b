import numpy as np
import pytest
import torch
from torch import nn

from actedge import calib
from actedge.calib.graph import run
from actedge.export.tracing import trace
from actedge.train.int8.rounding import Int8Rounding


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16)), (16, 8, 8)),
        (lambda: nn.Conv2d(3, 8, 3), (3, 8, 8)),
        (lambda: nn.Conv2d(16, 4, 1), (16, 8, 8)),
        (lambda: nn.Conv2d(8, 8, 3, groups=8), (8, 8, 8)),
        (lambda: nn.Conv2d(32, 32, 3, groups=8), (32, 8, 8)),
        (lambda: nn.Conv3d(3, 24, 3), (3, 4, 8, 8)),
        (lambda: nn.Conv3d(8, 8, 3, groups=8), (8, 4, 8, 8)),
        (lambda: nn.Linear(16, 32, bias=False), (17, 16)),
        (lambda: nn.Linear(16, 32), (16,)),
    ],
)
def test_a_layer_is_rounded_as_the_export_rounds_it(make, shape):
    torch.manual_seed(0)
    layer, x = make().eval(), torch.randn(1, *shape)
    for norm in (module for module in layer.modules() if isinstance(module, nn.BatchNorm2d)):
        nn.init.uniform_(norm.weight, 0.5, 2)
    graph, feed = trace(layer, {"x": x}, ["y"]), {"x": x.numpy()}
    plan = calib.plan_int8(graph, calib.collect_statistics(graph, [feed]), "minmax")
    with torch.no_grad():
        exact = layer(x).numpy()
        with Int8Rounding():
            ours = layer(x).numpy() - exact
    assert ours.any() == bool(plan.int8)
    if plan.int8:
        theirs = run(calib.simulate(graph, plan), feed)["y"] - exact
        assert np.std(ours) == pytest.approx(np.std(theirs), rel=0.2)


def test_the_gradient_of_the_noise_shrinks_an_outlier():
    torch.manual_seed(0)
    layer, x = nn.Conv2d(16, 16, 1), torch.randn(1, 16, 16, 16)
    x[0, 0, 0, 0] = 50
    x.requires_grad_()
    with Int8Rounding():
        rounded = layer(x)
    noise = (rounded - layer(x)).square().mean()
    noise.backward()
    # The noise goes with the square of the peak.
    assert x.grad[0, 0, 0, 0].item() == pytest.approx(2 * noise.item() / 50, rel=0.1)
