import csv
import json

import numpy as np
import pytest
import torch

from actedge.models.boundaries import BoundaryNet, EncoderConfig, SideDistance, Vclr
from actedge.models.loading import load_network
from actedge.models.motion_squeeze import MotionSqueeze, MsNet
from actedge.models.resnet2d import ResNet2dConfig
from support.boundaries import KINDS, narrow_network
from support.checkpoints import save_container, yowo_container, yowov2_container
from support.synthetic import fill_weights, uniform

PUBLISHED = {
    "ms_module_c512": lambda: MotionSqueeze(512),
    "msnet_resnet18": lambda: MsNet(ResNet2dConfig(shift_frames=8), 174),
    "pc_resnet50": lambda: BoundaryNet(EncoderConfig(motion_width=0), compares=False),
    "vclr_resnet50": lambda: Vclr(EncoderConfig(motion_width=0)),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_tensors_are_those_of_the_published_checkpoints(test_data, name):
    with (test_data / f"reference/gebd/keys/{name}.tsv").open() as file:
        rows = list(csv.reader(file, delimiter="\t"))[1:]
    with torch.device("meta"):
        tensors = PUBLISHED[name]().state_dict()
    assert {key: list(tensor.shape) for key, tensor in tensors.items()} == {
        key: json.loads(shape) for key, shape, _ in rows
    }


def msnet_outputs(network, clips):
    backbone, seen = network.base_model, {}
    backbone.flow_refinement.register_forward_pre_hook(lambda _, x: seen.update(displacement=x[0]))
    backbone.register_forward_hook(lambda *call: seen.update(frame_features=call[2].mean((2, 3))))
    return {"logits": network(clips)} | seen


def pc_outputs(network, windows):
    seen = {}
    network.fc.register_forward_pre_hook(lambda _, x: seen.update(context_features=x[0].flatten(1)))
    return {"logits": network(windows)} | seen


def vclr_outputs(network, frames):
    inter, intra = network.frame_embeddings(frames[:, 0])
    segment, order = network.tuple_embeddings(frames[:, :, None])
    return {
        "pooled": network.encode_stills(frames[:, 0]),
        "inter": inter,
        "intra": intra,
        "segment": segment,
        "order": order,
        "order_logits": network.fc_order_classifier(torch.cat([order, order.flip(0)], 1)),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "container", "outputs"),
    [
        ("msnet_resnet18", yowo_container, msnet_outputs),
        ("pc_resnet50", yowo_container, pc_outputs),
        ("vclr_resnet50", yowov2_container, vclr_outputs),
    ],
)
def test_a_published_checkpoint_gives_the_golden_outputs(
    test_data, tmp_path, name, container, outputs
):
    golden = np.load(test_data / f"reference/gebd/golden/{name}.npz")
    tensors = fill_weights(PUBLISHED[name](), float(golden["g1"]), float(golden["g2"])).state_dict()
    network = load_network(save_container(container(tensors), tmp_path / "published.pth"))
    with torch.no_grad():
        actual = outputs(network, uniform(golden["input_shape"]))
    assert actual.keys() == set(golden) - {"g1", "g2", "input_shape", "argmax_margin"}
    for key, values in actual.items():
        np.testing.assert_allclose(values, golden[key], rtol=0, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("kind", KINDS)
def test_a_narrow_network_loads_back(tmp_path, kind):
    network = narrow_network(kind)
    torch.save(network.state_dict(), tmp_path / "narrow.pth")
    assert repr(load_network(tmp_path / "narrow.pth")) == repr(network)


def test_without_a_classifier_the_score_is_the_cosine_distance():
    sides = uniform((6, 2, 16)) ** 4
    expected = 1 - torch.cosine_similarity(sides[:, 0], sides[:, 1])
    torch.testing.assert_close(SideDistance()(sides).softmax(1)[:, 1], expected, atol=2e-4, rtol=0)
    assert SideDistance()(torch.zeros(1, 2, 16)).isfinite().all()
