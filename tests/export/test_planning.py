import numpy as np
import pytest

from actedge.common.progress import no_progress
from actedge.evaluate.parity.agreement import Agreement
from actedge.evaluate.parity.recording import run_chain
from actedge.evaluate.parity.stages import raw_error
from actedge.evaluate.parity.verification import reference_candidate
from actedge.export import export_bundle, load_recipe
from actedge.export.footage.gathering import Splits
from actedge.export.precision.graphs import StageGraphs
from actedge.export.precision.lowering import StageCalibration
from actedge.export.stages.table import load_stages
from actedge.runtime import Pipeline
from actedge.scenes import Scene
from support.onnx_graphs import Sketch
from support.scenes import scene_source


@pytest.mark.slow
def test_the_detector_is_repaired_when_its_boxes_move_the_joints(
    tmp_path, calibration_clips, caplog
):
    """Alone, the detector is within this budget in INT8. Only the chain shows what it does."""
    settings = ["skeleton=false", "detector.precision=int8", "pose.precision=fp32"]
    budget = "budget={people_matched=0.5, keypoint_oks=0.985, labels_unchanged=0.5}"
    recipe = load_recipe("starter", [*settings, budget])
    with caplog.at_level("INFO"):
        summary = export_bundle(recipe, tmp_path / "bundle", calibration=[calibration_clips])
    assert "Repairing: detector" in caplog.text
    assert summary.chain.agreement.shortfalls(recipe.budget) == []

    unseen, agreement = scene_source(Scene(7, people=3)), Agreement()
    with Pipeline(summary.bundle, "onnxruntime") as pipeline:
        fp32 = reference_candidate(pipeline.bundle).models
        agreement.add_run(run_chain(summary.manifest, fp32, unseen), pipeline.run(unseen))
    assert agreement.keypoint_oks.mean > 0.975


def test_a_stage_that_keeps_no_int8_is_held_to_the_limit_of_fp16():
    # Too narrow for INT8, and FP16 loses a tenth of the difference between its two huge biases.
    g = Sketch(4, 4, 4)
    offset, identity = np.full(4, 600, "f"), np.eye(4, dtype="f")[..., None, None]
    x = g.Conv(g.Conv("x", identity, offset), identity, -offset)
    model = g.model(g.ReduceMax(g.Conv(x, identity, 0 * offset), axes=[2, 3], keepdims=0))
    model.graph.input[0].name = model.graph.node[0].input[0] = "input"
    model.graph.output[0].name = model.graph.node[-1].output[0] = "scores"
    samples = np.random.default_rng(0).uniform(-2, -1, (3, 4, 4, 4)).astype("f")
    graphs, manifest = StageGraphs(model), load_stages(load_recipe("starter")).manifest
    stage = StageCalibration(
        manifest, "skeleton", graphs, Splits(*[samples] * 3), "mse", no_progress
    )
    outputs = stage.lower("int8", 0.6).simulated().model().evaluate(samples)
    assert raw_error(graphs.model().evaluate(samples), outputs) < 0.02
