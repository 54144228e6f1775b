import json
from dataclasses import replace

import msgspec
import pytest
import torch
from safetensors.torch import save_file

from actedge.cli.main import main
from actedge.evaluate.analyses.segments import detect_all, evaluate_activitynet, evaluate_thumos14
from actedge.export import load_recipe
from actedge.export.stages.segments import SegmentRecipe, SegmentTraining, analysis_of
from actedge.models.tsm import TSM18, Tsm, TsmConfig
from actedge.runtime import ActedgeError, Bundle, Pipeline
from actedge.runtime.video import VideoFile
from actedge.train.tasks.segments.networks import ModelFactory
from actedge.train.tasks.segments.task import SegmentTask
from benchmarks.accuracy.segments import RECIPE
from support.rtx import build_with_rtx
from support.segments import tiny_detector, write_recipe
from support.synthetic import fill_weights, uniform

NARROW = SegmentTraining(width=8, depths=(1, 1, 1, 1), head_width=16, levels=2)
TABLE = SegmentRecipe(size_hw=(16, 16), snippet_frames=2, window_steps=8, train=NARROW)


def reached_by_each_term(fusion, taught):
    """The parts of the student that each term of the loss trains."""
    factory = ModelFactory.of(TABLE, ["a"], from_scratch=True)
    learner, teacher = factory.learner("rgb", fusion), factory.learner("gradient").detector.eval()
    task = SegmentTask(
        learner, teacher if taught else None, None, [], analysis_of(TABLE, ["a"], 2), NARROW
    )
    frames, classes = uniform((2, 8, 2, 16, 16, 3)) * 255, uniform((2, 12, 1)).round()
    batch = {"rgb": frames, "gradient": frames - 128, "mask": torch.ones(2, 1, 8)}
    terms = task.loss(batch | {"classes": classes, "offsets": uniform((2, 12, 2)) * 3})
    parts, reached = (
        ("base_model", "appearance", "motion", "gates", "shared_head", "joint_head"),
        {},
    )
    for term, loss in terms.items():
        learner.zero_grad()
        loss.backward(retain_graph=True)
        names = [n for n, p in learner.named_parameters() if p.grad is not None and p.grad.any()]
        reached[term] = {part for part in parts if any(part in name for name in names)}
    assert all(parameter.grad is None for parameter in teacher.parameters())
    return reached


def test_the_truth_teaches_one_branch_and_the_teacher_the_other():
    assert reached_by_each_term("attention", taught=True) == {
        "detection": {"base_model", "appearance", "motion", "gates", "joint_head"},
        "appearance": {"base_model", "appearance", "shared_head"},
        "response": {"base_model", "motion", "shared_head"},
        "feature": {"base_model", "motion"},
    }


def test_without_branches_one_path_takes_every_loss():
    whole = {"base_model", "joint_head"}
    assert reached_by_each_term(None, taught=False) == {"detection": whole}
    conventional = reached_by_each_term(None, taught=True)
    assert conventional == {"detection": whole, "response": whole, "feature": {"base_model"}}


def test_a_flow_teacher_starts_from_the_mean_colour_of_a_tsm_checkpoint(tmp_path):
    tsm = fill_weights(Tsm(TsmConfig(replace(TSM18, width=16, depths=(1, 1, 1, 1)), 3)))
    save_file(tsm.state_dict(), tmp_path / "tsm.safetensors")
    options = msgspec.structs.replace(NARROW, backbone_weights=str(tmp_path / "tsm.safetensors"))
    factory = ModelFactory.of(
        msgspec.structs.replace(TABLE, train=options), ["a"], from_scratch=False
    )
    backbone = factory.learner("flow").detector.base_model
    torch.testing.assert_close(backbone.conv1.weight[:, 1], tsm.base_model.conv1.weight.mean(1))
    assert backbone.layer4[0].conv2.weight.equal(tsm.base_model.layer4[0].conv2.weight)


def test_fine_tuning_keeps_the_rows_of_known_classes_and_refuses_an_unfit_teacher(tmp_path):
    old = tiny_detector()
    table = load_recipe(write_recipe(tmp_path, old)).analyses["segments"]
    factory = ModelFactory.of(table, ["close", "knock", "open"], from_scratch=False)
    new = factory.learner("rgb", "attention").detector
    rows = [each.joint_head.cls_head.cls_head.conv.weight for each in (old, new)]
    assert rows[1][[2, 0]].equal(rows[0])
    assert new.branches.motion.first.conv.weight.equal(old.branches.motion.first.conv.weight)
    with pytest.raises(ActedgeError, match=r"has rgb input.*2 classes.*needs gradient.*3 classes"):
        factory.stored_teacher(table.weights, table)


@pytest.fixture(scope="module")
def trained(gestures, tmp_path_factory):
    output = tmp_path_factory.mktemp("runs") / "gestures"
    settings = [
        "window_steps=8",
        "train.motion=flow",
        "train.steps=12",
        "train.levels=2",
        "threshold=0.02",
    ]
    options = [part for each in settings for part in ("--set", f"segments.{each}")]
    data = ["--data", str(gestures), "--validation", str(gestures)]
    assert not main(["train", str(RECIPE), *data, "-o", str(output), *options])
    footage = ["--calib", str(gestures.parent / "videos")]
    assert not main(["export", str(output / "recipe.toml"), "-o", str(output / "bundle"), *footage])
    return output


@pytest.mark.slow
def test_train_export_run_and_eval_agree(trained, gestures, capsys):
    video, predictions = gestures.parent / "videos/validation-1.mp4", trained / "predictions.json"
    command = ["eval", str(trained / "bundle"), "thumos14", str(video.parent), str(gestures)]
    capsys.readouterr()
    assert not main([*command, "--json", "--predictions", str(predictions)])
    figures = json.loads(capsys.readouterr().out)
    report = json.loads((trained / "training.json").read_text())["networks"]
    assert list(report) == ["segments-teacher", "segments"]
    # The one validation video holds one of the three classes, and the score must say so.
    validated = report["segments"]["validation"]["average_map without shake and spin"]
    assert figures["average_map"] == pytest.approx(validated, abs=0.02)
    classes = json.loads((trained / "training.json").read_text())["classes"]["segments"]
    assert [own["score"] for own in classes.values()] == [pytest.approx(validated), None, None]
    assert json.loads(predictions.read_text())["results"]["validation-1"]

    document = json.loads(gestures.read_text())
    document["database"]["validation-1"]["annotations"] *= 2
    (repeated := trained / "repeated.json").write_text(json.dumps(document))
    with Pipeline(trained / "bundle", threads=1) as pipeline:
        once, twice = (
            evaluate_activitynet(pipeline, video.parent, f) for f in (gestures, repeated)
        )
        assert twice.average_map < once.average_map
        thumos14 = evaluate_thumos14(pipeline, video.parent, repeated)
        assert thumos14.average_map == pytest.approx(figures["average_map"], abs=1e-3)

    with Pipeline(trained / "bundle", threads=1) as pipeline:
        segments = [segment for result in pipeline.run(video) for segment in result.segments]
        scored = detect_all(pipeline, VideoFile(video))
    best, best_scored = (max(each, key=lambda found: found.score) for each in (segments, scored))
    assert best.label == best_scored.label
    assert (best.start_s, best.end_s) == pytest.approx(best_scored[1:3], abs=1 / 8)


@pytest.mark.slow
@pytest.mark.rtx
def test_tensorrt_builds_both_networks_in_fp16_and_int8(trained):
    bundle, built = Bundle(trained / "bundle"), set()
    for role, model in bundle.manifest.models.items():
        for variant in model.variants:
            if variant.dialect == "tensorrt":
                assert build_with_rtx(bundle.graph(variant.network))
                built.add((role, variant.network.precision))
    assert built == {(r, p) for r in ("segments", "segments.backbone") for p in ("fp16", "int8")}
