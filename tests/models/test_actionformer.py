import pytest
import torch
from torch.testing import assert_close

from actedge.models.actionformer import level_masks, position_encoding
from actedge.models.loading import load_network
from support.checkpoints import save_container
from support.segments import HEADS, golden, golden_head, golden_window, layout, published_layout


@pytest.mark.slow
@pytest.mark.parametrize("name", HEADS)
def test_a_published_checkpoint_gives_the_golden_outputs(test_data, tmp_path, name):
    case = golden(test_data, name)
    written = golden_head(name, case)
    assert layout(written) == published_layout(test_data, name)
    averaged = {f"module.{key}": tensor for key, tensor in written.state_dict().items()}
    last = {key: torch.zeros(()) for key in averaged}
    contents = {"epoch": 34, "state_dict": last, "state_dict_ema": averaged}
    network = load_network(save_container(contents, tmp_path / "epoch_034.pth.tar"))
    assert network.config == HEADS[name]

    raw = []
    network.reg_head.offset_head.register_forward_hook(lambda _, __, y: raw.append(y[0].T))
    features, mask = golden_window(case)
    with torch.no_grad():
        logits, offsets = network(features, mask)
    assert torch.cat(level_masks(mask, 6), 2)[0, 0].tolist() == case["valid"].tolist()
    found = {"cls_logits": logits[0], "offsets": offsets[0], "offsets_raw": torch.cat(raw)}
    for key, values in found.items():
        assert_close(values, torch.from_numpy(case[key]), atol=1e-4, rtol=0)


def test_the_position_encoding_is_cut_for_short_inputs_and_stretched_for_long_ones():
    table = position_encoding(8, 16, 16)
    assert_close(position_encoding(8, 16, 4), table[..., :4])
    assert_close(position_encoding(8, 16, 48)[..., 1::3], table)
