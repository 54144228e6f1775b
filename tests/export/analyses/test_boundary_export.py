import numpy as np
import PIL.Image
import pytest
import torch

from actedge.calib import collect_statistics, lint, plan_fp16, plan_int8, realise
from actedge.engines import Graph
from actedge.evaluate.parity.recording import RecordingModel
from actedge.export import Recipe
from actedge.export.motion_picture import learned_motion, write_motion_picture
from actedge.export.recipe.schema import IMAGENET
from actedge.export.stages.boundaries import load
from actedge.export.stages.heads import Normalise
from actedge.runtime import ActedgeError
from actedge.runtime.analyses.boundaries import BoundaryAnalyser
from actedge.runtime.bundle.model import feeds_of
from actedge.runtime.bundle.selfcheck import output_error
from actedge.runtime.video import write_video
from support.boundaries import KINDS, narrow_network, narrow_table, shots
from support.rtx import build_with_rtx

FRAMES = shots(0, (9, 9))


def followed(table):
    """The networks, their graphs, and what each was given while following `FRAMES`."""
    analysis, networks = load(table)
    graphs = {role: network.graphs(None) for role, network in networks.items()}
    models = {role: RecordingModel(each.model(), 100) for role, each in graphs.items()}
    analyser = BoundaryAnalyser(analysis, models, live=False)
    for frame in FRAMES:
        analyser.add(frame)
    analyser.finish()
    return networks, graphs, {role: model.samples() for role, model in models.items()}


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_gives_what_pytorch_gives_and_encodes_each_frame_once(tmp_path, kind):
    network = narrow_network(kind)
    networks, graphs, samples = followed(narrow_table(tmp_path, network))
    np.testing.assert_array_equal(feeds_of(samples["boundaries"])["input"], FRAMES)
    for role, given in samples.items():
        expected, actual = networks[role].reference(given), graphs[role].model().evaluate(given)
        for name in expected:
            assert output_error(name, expected[name], actual[name]) < 1e-4
    logits = actual["logits"]
    assert logits.shape == (len(FRAMES), 2)
    assert logits.std(0).max() > 1e-3

    if kind == "pc":
        ticks = np.clip(np.arange(18)[:, None] + np.r_[-5:0, 1:6], 0, 17)
        with torch.no_grad():
            published = network(Normalise(IMAGENET)(torch.from_numpy(FRAMES))[ticks])
        np.testing.assert_allclose(np.diff(logits), np.diff(published), atol=1e-4)


def test_the_threshold_becomes_a_score_of_a_half(tmp_path):
    judge = load(narrow_table(tmp_path, narrow_network("distance"), threshold=0.2))[1]
    sides = np.zeros((1, 2, 64), "f")
    sides[0, :, :2] = (1, 0), (0.8, 0.6)
    assert judge["boundaries.judge"].reference(sides)["scores"] == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"threshold": None}, "needs a `threshold`"), ({"labels": ["a"]}, "no cl")],
)
def test_a_table_that_cannot_work_is_refused(tmp_path, keys, message):
    with pytest.raises(ActedgeError, match=message):
        load(narrow_table(tmp_path, narrow_network("distance"), **keys))


@pytest.mark.rtx
@pytest.mark.parametrize(
    ("kind", "role", "planner"),
    [
        ("motion", "boundaries", plan_fp16),
        ("motion", "boundaries", plan_int8),
        ("motion", "boundaries.judge", plan_fp16),
        ("distance", "boundaries.judge", plan_fp16),
    ],
)
def test_tensorrt_builds_it_with_the_matching_in_fp32(tmp_path, kind, role, planner):
    _, graphs, samples = followed(narrow_table(tmp_path, narrow_network(kind, width=16)))
    model, feeds = graphs[role].network, feeds_of(samples[role])
    plan = planner(model, collect_statistics(model, [feeds]))
    matching = [n.name for n in model.graph.node if n.op_type in ("Softmax", "Sqrt", "Exp")]
    assert matching
    assert set(matching) <= plan.fp32.keys()
    assert bool(plan.int8) == (planner is plan_int8)
    for dialect in ("tensorrt8", "tensorrt"):
        realised = realise(model, plan, dialect).model
        assert lint(realised, dialect) == []
    (tmp_path / "graph.onnx").write_bytes(realised.SerializeToString())
    shapes = {name: [[1, *rows.shape[1:]]] * 3 for name, rows in feeds.items()}
    assert build_with_rtx(
        Graph(tmp_path / "graph.onnx", "", "int8" if plan.int8 else "fp16", shapes)
    )


def test_the_learned_motion_points_the_way_that_the_picture_moves():
    earlier = np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)
    later = np.roll(earlier, (-8, 16), (0, 1))
    motion = learned_motion(narrow_network().backbone, earlier, later)
    assert np.median(motion[:, 6:10, 6:10], (1, 2)) == pytest.approx([2, -1, 1], abs=0.2)


def test_the_picture_has_a_row_for_each_moment(tmp_path):
    write_video(video := tmp_path / "v.mp4", FRAMES, 10)
    recipe = Recipe(name="r", analyses={"boundaries": narrow_table(tmp_path, narrow_network())})
    for times_s, rows in (((), 4), ((0, 1.7), 2)):
        write_motion_picture(recipe, video, tmp_path / "m.png", times_s)
        with PIL.Image.open(tmp_path / "m.png") as picture:
            assert picture.size == (3 * 322, rows * 233)
    with pytest.raises(ActedgeError, match="no frame at 9 s"):
        write_motion_picture(recipe, video, tmp_path / "m.png", [9])
    narrow_table(tmp_path, narrow_network("pc"))
    with pytest.raises(ActedgeError, match="no MotionSqueeze"):
        write_motion_picture(recipe, video, tmp_path / "m.png")
