"""Bundles get copied and shared, so they hold nothing of the footage or of the user's machine."""

import numpy as np
import onnx
import pytest
import torch

from actedge.engines import open_backend
from actedge.export import export_bundle, load_recipe
from actedge.export.bundle.report import report_beside
from actedge.export.footage.gathering import generated_split
from actedge.export.stages.table import load_stages
from actedge.export.tracing import trace_raw
from actedge.runtime import Bundle
from actedge.runtime.bundle.model import INPUT, Model
from actedge.runtime.bundle.selfcheck import self_check
from actedge.runtime.video import ArraySource
from support.recipes import write_recipe


def assert_private(bundle, recipe, *words):
    """Every sample is one that is made without any footage, and no file has any of `words`."""
    stages = load_stages(recipe)
    graphs = {role: network.graphs("cpu") for role, network in stages.networks.items()}
    generated = generated_split(stages.manifest, graphs, 0)
    for role, model in bundle.manifest.models.items():
        for sample in bundle.arrays(model.samples)[INPUT]:
            assert any(sample.tobytes() == each.tobytes() for each in generated[role])
    for path in bundle.folder.iterdir():
        assert not [word for word in (*words, "data:image") if word.encode() in path.read_bytes()]


def test_neither_footage_nor_an_onnx_file_s_notes_reach_the_bundle(tmp_path):
    heatmaps = torch.nn.Conv2d(3, 3, 4, stride=4)
    torch.nn.init.constant_(heatmaps.weight, 0.1)
    torch.nn.init.zeros_(heatmaps.bias)
    model = trace_raw(heatmaps, {"image": torch.zeros(1, 3, 32, 32)}, ["maps"])
    for part in (model, model.graph, model.graph.node[0], model.graph.initializer[0]):
        part.doc_string = 'File "/home/ward7/train.py", line 3'
        part.metadata_props.add(key="trace", value="/home/ward7/train.py")
    onnx.save(model, tmp_path / "ward7.onnx")
    # All its joints lie on one spot, which is no person to match.
    keys = 'weights = "ward7.onnx"\nconvention = "heatmap"\n[budget]\npeople_matched = 0'
    recipe = write_recipe(tmp_path, f"[pose]\n{keys}")
    frames = np.full((40, 32, 32, 3), 100, np.uint8)
    frames[:, 4:12, 4:12] = frames[:, 20:28, 20:28, 1] = 255
    footage = ArraySource("/films/ward7.mp4", lambda: ((i / 10, f) for i, f in enumerate(frames)))
    mine = tmp_path / "bundle-report.html"
    mine.write_text("<!doctype html>My own notes")

    summary = export_bundle(recipe, tmp_path / "bundle", precision="fp16", calibration=[footage])
    assert_private(Bundle(summary.bundle), load_recipe(recipe), "ward7", str(tmp_path))
    report = tmp_path / "bundle-report-2.html"
    assert summary.footage_report == report
    assert "/films/ward7.mp4" in report.read_text()
    assert report.stat().st_mode & 0o077 == 0
    assert mine.read_text() == "<!doctype html>My own notes"
    # The next export, even one without footage, leaves no report about the bundle that it replaced.
    assert report_beside(summary.bundle, has_footage=False) == report
    assert report_beside(tmp_path / "another", has_footage=False) is None


@pytest.mark.slow
def test_int8_from_real_footage_is_private_and_still_checks_itself_closely(test_data, tmp_path):
    footage = sorted((test_data / "data/actions/gmdcsa24").glob("s1_*.mp4"))
    loose = "budget={people_matched=0.9, keypoint_oks=0.8, labels_unchanged=0.9}"
    recipe = load_recipe("starter", [loose])
    summary = export_bundle(recipe, tmp_path / "bundle", calibration=footage)
    bundle, backend = Bundle(summary.bundle), open_backend("onnxruntime", threads=1)
    assert_private(bundle, recipe, "s1_", "gmdcsa24", str(tmp_path))
    assert "data:image" in summary.footage_report.read_text()
    for stage in summary.stages:
        role, model = stage.role, bundle.manifest.models[stage.role]
        assert model.variants[0].network.precision == "int8"
        for variant in model.variants:
            checks = self_check(bundle, role, variant, Model.load(bundle, role, variant, backend))
            assert all(check.passed for check in checks)
            # What the footage itself would call for. A fixed figure is wrong here, since each stage
            # has its own error. Against the checkpoint alone, the detector would need twice this.
            assert variant.tolerances.get("raw", 0) <= max(0.1, 3 * stage.raw_error)
