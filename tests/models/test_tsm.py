import pytest
import torch
from torch.testing import assert_close

from actedge.models.loading import load_network
from actedge.models.resnet2d import shift_in_time
from actedge.models.tsm import TSM18, TSM50, Tsm, TsmConfig
from support.checkpoints import save_container, yowo_container
from support.segments import golden, layout, published_layout
from support.synthetic import fill_weights, uniform


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backbone"), [("tsm_resnet18_k400", TSM18), ("tsm_resnet50_k400", TSM50)]
)
def test_a_published_checkpoint_gives_the_golden_outputs(test_data, tmp_path, name, backbone):
    case = golden(test_data, name)
    written = fill_weights(Tsm(TsmConfig(backbone)), float(case["g1"]), float(case["g2"]))
    assert layout(written) == published_layout(test_data, name)
    path = save_container(yowo_container(written.state_dict()), tmp_path / "tsm.pth", legacy=True)
    network, found = load_network(path), {}
    assert network.config == written.config
    names = ("layer1_mean", "layer2_mean", "layer3_mean", "frame_features")
    for key, stage in zip(names, network.base_model.stages, strict=True):
        stage.register_forward_hook(lambda _, __, y, key=key: found.update({key: y.mean((2, 3))}))
    with torch.no_grad():
        found["logits"] = network(uniform(tuple(case["input_shape"])))
    for key in (*names, "logits"):
        assert_close(found[key], torch.from_numpy(case[key]), atol=1e-4, rtol=0)


def test_the_shift_stays_within_each_snippet():
    frames = torch.arange(1.0, 7).view(6, 1, 1, 1).expand(6, 8, 1, 1)
    shifted = shift_in_time(frames, 3)[:, :3, 0, 0].T
    assert shifted.tolist() == [[2, 3, 0, 5, 6, 0], [0, 1, 2, 0, 4, 5], [1, 2, 3, 4, 5, 6]]
