import json
import pickle

import numpy as np
import pytest
import torch

from actedge.cli import main
from actedge.evaluate.datasets.boundaries import RatedVideo
from actedge.export import load_recipe
from actedge.export.stages.boundaries import BoundaryRecipe, analysis_of, load_networks
from actedge.models.boundaries import Encoder, EncoderConfig
from actedge.models.motion_squeeze import MsNet
from actedge.runtime import ActedgeError
from actedge.train.batches import collate
from actedge.train.frame_cache import TickCache
from actedge.train.tasks.boundaries.networks import read_encoder, with_motion
from actedge.train.tasks.boundaries.pretraining import (
    Pretraining,
    Queue,
    Tuples,
    intra_frame_loss,
    nce,
)
from actedge.train.tasks.boundaries.task import BoundaryExamples, Curves
from actedge.train.tasks.boundaries.videos import read_videos
from support.boundaries import SIZE_HW, narrow_network, write_shots

TABLE = BoundaryRecipe(size_hw=SIZE_HW)


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    return write_shots(tmp_path_factory.mktemp("shots"), range(12))


@pytest.fixture(scope="module")
def store(marks, tmp_path_factory):
    videos = [marks.with_name(f"{seed}.mp4") for seed in range(3)]
    return TickCache(videos, analysis_of(TABLE), tmp_path_factory.mktemp("store"))


def test_the_losses_give_the_golden_values(test_data):
    golden = np.load(test_data / "reference/gebd/golden/vclr_losses.npz")
    query, queue = torch.tensor(golden["q"]), torch.tensor(golden["queue"])
    keys = torch.stack([torch.tensor(golden[name]) for name in ("k1", "k2", "k3")], 1)
    actual = {
        "loss_intra": intra_frame_loss(query, keys),
        "loss_inter": nce(query, keys, query @ queue.T),
        "loss_segment": nce(query, keys[:, :1], query @ queue.T),
    }
    for name, loss in actual.items():
        assert loss.item() == pytest.approx(golden[name], abs=1e-5), name


def test_a_queued_key_is_a_negative_only_for_other_videos():
    queue, key = Queue(3), torch.eye(128)[:1]
    for _ in range(2):
        queue.loss(key, key[:, None], torch.tensor([7]))
    assert queue.loss(key, key[:, None], torch.tensor([7])) == pytest.approx(0)
    assert queue.loss(key, key[:, None], torch.tensor([8])) == pytest.approx(np.log(3))


def test_the_order_label_says_which_tuple_is_shuffled(store, monkeypatch):
    def numbered(_, ticks):
        return np.reshape(ticks, (-1, 1, 1, 1))

    monkeypatch.setattr(store, "frames", numbered)
    monkeypatch.setattr("actedge.train.tasks.boundaries.pretraining.STRONG", lambda x, _: x)
    examples = [Tuples(store, [0], 10).example(0, np.random.default_rng(s)) for s in range(40)]
    for example in examples:
        for bit, name in enumerate(("anchor", "positive")):
            clips = example[name].reshape(3, 4)
            assert (np.diff(clips) == 1).all()
            segments = (clips[:, 0] // 13).tolist()
            assert sorted(segments) == [0, 1, 2]
            assert segments != [2, 1, 0]
            assert (segments != [0, 1, 2]) == bool(example["order"] >> bit & 1)
        assert example["query"] == example["keys"][0]
    assert {int(example["order"]) for example in examples} == {0, 1, 2, 3}


def test_the_four_losses_reach_every_weight_of_the_query_network_alone(store):
    task = Pretraining(narrow_network("distance").train(), Tuples(store, range(3), 10), 100, 3)
    rng = np.random.default_rng(0)
    terms = task.loss(collate([task.examples.example(index, rng) for index in range(3)]))
    assert list(terms) == ["intra", "inter", "segment", "order"]
    sum(terms.values()).backward()
    assert all(each.grad.any() for each in task.network.query.parameters())
    assert all(each.grad is None for each in task.network.key.parameters())


def test_a_stretch_labels_only_whole_windows_by_the_most_agreed_rater(store):
    stretches = BoundaryExamples(
        store, {0: RatedVideo(4, [[0.5], [2.0]], best_rater=1)}, TABLE, True
    )
    drawn = [stretches.example(0, np.random.default_rng(seed)) for seed in range(8)]
    first = max(drawn, key=lambda example: example["labels"][0])
    assert first["labels"].tolist() == [0] * 19 + [1] * 3 + [0] * 5 + [-1] * 5
    assert first["windows"][3].tolist() == [[1, 1, 1, 1, 2], [4, 5, 6, 7, 8]]
    last = stretches.example(1, np.random.default_rng(0))
    assert last["labels"].tolist() == [-1] * 6 + [0] * 5 + [1] * 3 + [0] * 18


def test_held_out_videos_are_not_pretrained_on(marks):
    videos = read_videos([marks.parent, marks], [], 0.25, 0)
    assert (len(videos.labelled), len(videos.validation)) == (9, 3)
    assert not set(videos.training) & videos.validation.keys()
    with pytest.raises(ActedgeError, match="both training and validation"):
        read_videos([marks], [marks], 0.25, 0)


@pytest.mark.parametrize("name", ["boundaries.csv", "boundaries.json"])
def test_a_file_means_the_videos_beside_it_before_their_namesakes(marks, tmp_path, name):
    write_shots(tmp_path, [0])
    (tmp_path / "boundaries.json").write_text(
        '{"0": {"video_duration": 4, "substages_timestamps": [[1.2]]}}'
    )
    videos = read_videos([marks.parent], [tmp_path / name], 0, 0)
    assert [videos.paths[number] for number in videos.validation] == [tmp_path / "0.mp4"]
    assert len(videos.training) == 12


@pytest.mark.parametrize("layout", ["torchvision", "moco", "msnet", "pc"])
def test_training_starts_from_any_published_resnet(tmp_path, layout):
    pc = narrow_network("pc")
    resnet, head = pc.backbone.state_dict(), narrow_network("distance").fc_tsn.state_dict()
    moco = resnet | {f"fc.{key}": tensor for key, tensor in head.items()}
    tensors = {
        "torchvision": resnet | {"fc.weight": torch.ones(1000, 64), "fc.bias": torch.ones(1000)},
        "moco": {f"module.encoder_q.{key}": tensor for key, tensor in moco.items()},
        "msnet": MsNet(pc.backbone.config, 5, 16).state_dict()
        | {f"base_model.{key}": tensor for key, tensor in resnet.items()},
        "pc": pc.state_dict(),
    }[layout]
    torch.save({"state_dict": tensors}, tmp_path / "start.pth")
    start = read_encoder(tmp_path / "start.pth")
    assert bool(start.encoder.motion) == (layout == "msnet")
    start = with_motion(start, True)
    vclr, classifier = start.vclr(), start.boundary_net(compares=True)
    for encoder in (vclr, classifier.backbone):
        assert encoder.motion
        assert all(torch.equal(encoder.state_dict()[key], resnet[key]) for key in resnet)
    assert torch.equal(vclr.fc_order[2].weight, head["2.weight"]) == (layout == "moco")
    assert torch.equal(classifier.fc.weight[:, :128], pc.fc.weight) == (layout == "pc")


def test_a_start_that_lacks_a_tensor_is_refused(tmp_path):
    tensors = Encoder(EncoderConfig(narrow_network().backbone.config, 0)).state_dict()
    del tensors["layer3.0.conv2.weight"]
    torch.save(tensors, tmp_path / "start.pth")
    with pytest.raises(ActedgeError, match=r"lacks the ResNet tensor layer3\.0\.conv2"):
        read_encoder(tmp_path / "start.pth")


@pytest.mark.slow
@pytest.mark.parametrize("labelled", [False, True])
def test_train_export_run_and_eval_find_unseen_cuts(marks, tmp_path, capsys, labelled):
    def actedge(*words):
        capsys.readouterr()
        assert main([str(word) for word in words]) == 0
        return capsys.readouterr().out

    # With a fifth of this training, rounding alone decided between an F1 of 0.56 and one of 0.91.
    (tmp_path / "narrow.toml").write_text(
        '[boundaries]\nsize_hw = [32, 48]\n[boundaries.train]\nbackbone = "resnet10"\nwidth = 8\n'
        "event_s = 4\npretraining = {steps = 10, batch = 4}\nclassifier = {steps = 300, batch = 8}"
    )
    data, out, bundle = marks if labelled else marks.parent, tmp_path / "out", tmp_path / "bundle"
    actedge("train", tmp_path / "narrow.toml", "--from-scratch", "--data", data, "-o", out)
    actedge("export", out / "recipe.toml", "-o", bundle)
    unseen, found = write_shots(tmp_path / "unseen", range(20, 26)), tmp_path / "found.pkl"
    scoring = ("boundaries", unseen.parent, unseen, "--json", "--predictions", found)
    assert json.loads(actedge("eval", bundle, *scoring))["f1"] > 0.7

    video, events = unseen.with_name("20.mp4"), tmp_path / "events.jsonl"
    actedge("run", bundle, video, "--events", events)
    times_s = [json.loads(line)["time_s"] for line in events.read_text().splitlines()]
    assert times_s == pytest.approx(pickle.loads(found.read_bytes())["20.mp4"])
    table = load_recipe(out / "recipe.toml").analyses["boundaries"]
    curves = Curves(*load_networks(table), TickCache([video], analysis_of(table), tmp_path), table)
    level = np.log(table.threshold / (1 - table.threshold))
    assert times_s == pytest.approx(curves.of(0).boundaries_s(level, table.window, 10))
    actedge("motion", out / "recipe.toml", video, "-o", tmp_path / "motion.png")
    assert (tmp_path / "motion.png").stat().st_size


def test_validation_needs_a_boundary_to_find(marks, tmp_path):
    write_shots(tmp_path, [0])
    (tmp_path / "none.json").write_text(
        '{"0": {"video_duration": 4, "substages_timestamps": [[]]}}'
    )
    with pytest.raises(ActedgeError, match="validation videos hold no boundary"):
        read_videos([marks], [tmp_path / "none.json"], 0, 0)
