import numpy as np
import pytest
import torch

from actedge.models.rtmpose import RtmPose, RtmPoseConfig, ScaleNorm
from support.networks import golden_rtmpose, key_table, keys_of, record_outputs, tiny_rtmpose
from support.synthetic import uniform


@pytest.mark.parametrize("size", "tsml")
def test_keys_match_the_published_checkpoints(test_data, size):
    network = RtmPose(RtmPoseConfig.preset(size))
    assert keys_of(network) == key_table(test_data / f"reference/pose/keys/rtmpose_{size}.tsv")
    assert RtmPoseConfig.from_tensors(network.state_dict()) == network.config


@pytest.mark.parametrize("size", ["t", *(pytest.param(s, marks=pytest.mark.slow) for s in "sm")])
@torch.no_grad()
def test_golden_outputs(test_data, size):
    golden = np.load(test_data / f"reference/pose/golden/rtmpose_{size}.npz")
    network = golden_rtmpose(test_data, size)
    head = {name: getattr(network.head, name) for name in ("final_layer", "mlp", "gau")}
    outputs = record_outputs(dict(network.backbone.named_children()) | head)
    outputs["simcc_x"], outputs["simcc_y"] = network(uniform(golden["input_shape"]))
    for name in ("stem", "stage1", "stage2", "stage3"):
        outputs[name] = outputs[name][:, ::8, ::4, ::4]
    outputs["stage4"] = outputs["stage4"][:, ::8]
    assert set(outputs) == set(golden) - {"g1", "g2", "input_shape"}
    for name, output in outputs.items():
        np.testing.assert_allclose(output, golden[name], rtol=0, atol=1e-3, err_msg=name)


@pytest.mark.parametrize(("size_hw", "joints"), [((64, 48), 17), ((96, 96), 26), ((75, 33), 1)])
def test_other_sizes_and_joint_counts(size_hw, joints):
    network = tiny_rtmpose(size_hw, joints)
    simcc_x, simcc_y = network(uniform((2, 3, *size_hw)))
    assert simcc_x.shape == (2, joints, 2 * size_hw[1])
    assert simcc_y.shape == (2, joints, 2 * size_hw[0])
    assert RtmPoseConfig.from_tensors(network.state_dict()) == network.config


def published_norm(x):
    return x / x.square().mean(-1, keepdim=True).sqrt().clamp(min=1e-5)


@pytest.mark.parametrize("magnitude", [1e-7, 1e-5, 1e-3, 1, 300, 1e5])
def test_norm_and_its_gradient_equal_the_published_formula(magnitude):
    x = ((uniform((5, 48)).double() - 0.5) * magnitude).requires_grad_()
    actual, expected = ScaleNorm()(x), published_norm(x)
    torch.testing.assert_close(actual, expected)
    upstream = uniform((5, 48), seed=1).double()
    torch.testing.assert_close(*(torch.autograd.grad(y, x, upstream) for y in (actual, expected)))


@pytest.mark.parametrize("magnitude", [0, 1e-3, 1, 600, 1e5])
@torch.no_grad()
def test_norm_holds_in_fp16(magnitude):
    x = ((uniform((5, 256)) - 0.5) * magnitude).half()
    actual = ScaleNorm().half()(x).float()
    torch.testing.assert_close(actual, published_norm(x.float()), rtol=0, atol=5e-3)
