"""Narrow detectors, which need no test data."""

import pytest
import torch

from actedge.models.layers import attend
from actedge.models.yowo import YowoConfig
from support.synthetic import relative_error, uniform
from support.yowo import tiny_yowo, tiny_yowov2


@pytest.mark.parametrize("style", ["v1", "nano", "tiny", "large"])
@torch.no_grad()
def test_narrow_networks_give_back_their_config_and_the_stated_shape(style):
    network = tiny_yowo(classes=7) if style == "v1" else tiny_yowov2(7, style)
    assert network.config.from_tensors(network.state_dict()) == network.config
    expected = (2, 5 * (5 + 7), 1, 3) if style == "v1" else (2, 48 + 12 + 3, 1 + 7 + 4)
    assert network(uniform((2, 3, 8, 32, 96))).shape == expected


def test_an_output_layer_that_is_not_five_anchors_is_refused():
    tensors = tiny_yowo().state_dict() | {"conv_final.weight": torch.zeros(42, 16, 1, 1)}
    with pytest.raises(ValueError, match="42 outputs"):
        YowoConfig.from_tensors(tensors)


def test_attention_equals_the_form_that_the_weights_were_trained_with():
    x = uniform((2, 6, 3, 5)) - 0.5
    rows = x.flatten(2)
    gram = rows @ rows.mT
    expected = torch.softmax(gram.amax(-1, keepdim=True) - gram, -1) @ rows
    assert relative_error(attend(x, 6).flatten(2), expected) < 1e-6
