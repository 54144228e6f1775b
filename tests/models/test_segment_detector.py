import pytest
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from actedge.models.loading import load_network
from actedge.models.segment_detector import LocalAttention
from support.segments import tiny_detector
from support.synthetic import fill_weights, uniform


@pytest.mark.parametrize(
    ("fusion", "modality"),
    [("attention", "rgb"), ("concat", "rgb"), ("sum", "rgb"), (None, "gradient"), (None, "flow")],
)
def test_a_checkpoint_tells_its_own_fusion_and_input(tmp_path, fusion, modality):
    network = tiny_detector(fusion, modality, frames=8)
    save_file(network.state_dict(), tmp_path / "w.safetensors")
    assert load_network(tmp_path / "w.safetensors").config == network.config


def test_local_attention_gates_each_step_by_the_mean_of_the_unpadded_target():
    gate = fill_weights(LocalAttention(6))
    target, reference = uniform((1, 6, 5), 1), uniform((1, 6, 5), 2)
    found = gate(target, reference, torch.tensor([[[1.0, 1, 1, 0, 0]]]))
    query = gate.query.weight[..., 0] @ target[0, :, :3].mean(1)
    for step in range(3):
        key = gate.key.weight[..., 0] @ reference[0, :, step]
        assert_close(found[0, :, step], torch.sigmoid(query * key) * target[0, :, step])


def test_videos_of_different_lengths_share_a_batch_without_mixing():
    network, frames = tiny_detector(), uniform((20, 3, 16, 16))
    mask = torch.tensor([[[1.0, 1, 0, 0]], [[1.0, 1, 1, 0]]])
    with torch.no_grad():
        both = network(network.encode(frames, mask), mask)
        alone = network(network.encode(frames[8:], mask[1:]), mask[1:])
    assert_close(both.logits[1:], alone.logits, atol=1e-4, rtol=0)
