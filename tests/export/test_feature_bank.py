"""The feature bank, from a recipe to results, against the paper's method written out in PyTorch."""

import json
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from actedge.cli import main
from actedge.export import export_bundle, load_recipe
from actedge.export.stages.table import load_stages
from actedge.models.yowo import Yowo
from actedge.runtime import ActedgeError, Bundle, Pipeline
from actedge.runtime.bundle.model import FunctionEngine
from actedge.runtime.people.chain import Chain
from actedge.runtime.preprocess.image_ops import HostImageOps
from actedge.runtime.streams.scheduler import run_sources
from actedge.runtime.video import Frame
from support.cameras import MjpegCamera
from support.checkpoints import save_official
from support.recipes import copy_bundle, edit_manifest, plant_fault, write_recipe
from support.rtx import build_with_rtx
from support.synthetic import relative_error, uniform
from support.yowo import tiny_yowo, tiny_yowov2, with_measured_norms

RATE_HZ, SIZE_HW = 10, (32, 64)
RECIPE = f"""
rate_hz = {RATE_HZ}
[detector]
weights = "net.pth"
size_hw = {list(SIZE_HW)}
input = {{ std = [255, 255, 255] }}
anchors = [[1, 1], [1, 2], [2, 1], [2, 2], [1, 3]]
feature_bank = true
"""
STARTER = ["pose=false", "skeleton=false", "detector.feature_bank=true", "detector.bank_clips=2"]


@dataclass
class Noise:
    """Frames of the detector's size. After the first, each stands for one of `gaps` ticks."""

    gaps: list
    seed: int = 0
    skipped: int = 0
    frame_count = None

    @property
    def name(self):
        return f"noise {self.seed}"

    def __iter__(self):
        random, tick, nudge = np.random.default_rng(self.seed), 0, 0
        random.integers(0, 256, (self.skipped, *SIZE_HW, 3), np.uint8)
        for index, gap in enumerate([0, *self.gaps]):
            tick, nudge = tick + gap, 0 if gap or not index else nudge + 1e-3
            pixels = random.integers(0, 256, (*SIZE_HW, 3), np.uint8)
            yield Frame(index, (tick + nudge) / RATE_HZ, SIZE_HW, pixels)


@torch.no_grad()
def as_the_paper_says(network, source, clips, past_only):
    """The raw output for each frame that has a tick."""
    counts = torch.tensor([1, *source.gaps])
    frames = torch.tensor(np.stack([frame.image for frame in source])).permute(0, 3, 1, 2) / 255
    video = frames.repeat_interleave(counts, 0)
    starts = np.arange(-7, len(video) - 7, 8) if past_only else np.arange(0, len(video), 8)
    ticks = (starts[:, None] + np.arange(8)).clip(0, len(video) - 1)
    features = network.backbone_3d(video[ticks].transpose(1, 2))
    keys, means = (counts.cumsum(0) - 1)[counts > 0].tolist(), []
    for key in keys:
        if past_only:
            whole = np.flatnonzero((starts >= 0) & (starts + 7 <= key))
            chosen = whole[-clips:] if len(whole) else [0]
        else:
            first = min(
                range(-clips, len(starts)), key=lambda f: abs(8 * f + 4 * clips - 0.5 - key)
            )
            chosen = [each for each in range(first, first + clips) if 0 <= each < len(starts)]
        means.append(features[chosen].mean(0))
    image = network.backbone_2d(video[keys])
    return network.fuse(*([image] if isinstance(network, Yowo) else image), torch.stack(means))


@dataclass(repr=False)
class Exported:
    network: torch.nn.Module
    manifest: object
    models: dict


@pytest.fixture(scope="module", params=["yowo", "yowov2"])
def exported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bank")
    network = tiny_yowo(backbone="resnet18") if request.param == "yowo" else tiny_yowov2()
    numb = network if request.param == "yowo" else network.backbone_3d
    with_measured_norms(numb, uniform((8, 3, 8, *SIZE_HW)))
    save_official(network, folder / "net.pth")
    stages = load_stages(load_recipe(write_recipe(folder, RECIPE)))
    models = {role: each.graphs("cpu").model() for role, each in stages.networks.items()}
    return Exported(network, stages.manifest, models)


def run(exported, sources, clips=8, past_only=False):
    """The results, the detector's raw output for each row that it ran, and the chain."""
    manifest, models = exported.manifest, exported.models
    detector = msgspec.structs.replace(manifest.detector, bank_clips=clips)
    manifest = msgspec.structs.replace(manifest, detector=detector)
    engine, rows = models["detector"].network, []

    def watched(feeds):
        outputs = engine.run(feeds)
        rows.extend(outputs["raw"])
        return outputs

    models = {
        "detector": replace(models["detector"], network=FunctionEngine(watched, engine.inputs)),
        "bank": replace(models["bank"], max_batch=3),
    }
    chain = Chain(manifest, models, HostImageOps(manifest), past_only)
    return list(run_sources(chain, sources, len(sources))), np.array(rows), chain


@pytest.mark.slow
@pytest.mark.parametrize("past_only", [False, True])
@settings(max_examples=6)
@example(gaps=[], clips=8)
@example(gaps=[1] * 7, clips=8)
@example(gaps=[1] * 80, clips=8)
@given(gaps=st.lists(st.sampled_from([0, 1, 1, 2, 19]), max_size=20), clips=st.integers(1, 5))
def test_every_tick_is_as_the_paper_says(exported, past_only, gaps, clips):
    source = Noise(gaps)
    results, raw, chain = run(exported, [source], clips, past_only)
    assert [result.frame for result in results] == list(range(len(gaps) + 1))
    assert [result.is_last for result in results] == [False] * len(gaps) + [True]
    assert relative_error(raw, as_the_paper_says(exported.network, source, clips, past_only)) < 1e-4
    assert chain.timings.rows["bank"] <= sum(gaps) // 8 + 1


@pytest.mark.slow
def test_that_comparison_would_notice_other_clips(exported):
    network, source = exported.network, Noise([1] * 80)
    usual = as_the_paper_says(network, source, 8, False)
    for other in ((7, False), (8, True)):
        assert relative_error(as_the_paper_says(network, source, *other), usual) > 1e-2


@pytest.mark.slow
def test_sources_that_run_together_keep_their_own_banks(exported):
    sources = [Noise([1] * length, seed) for seed, length in enumerate([20, 3, 12])]
    results, raw, _ = run(exported, sources)
    for source in sources:
        own = [result.source == source.name for result in results]
        assert (
            relative_error(raw[own], as_the_paper_says(exported.network, source, 8, False)) < 1e-4
        )


@pytest.mark.slow
def test_a_long_pause_parts_a_source_in_two(exported):
    _, raw, _ = run(exported, [Noise([1] * 9 + [30] + [1] * 9)])
    halves = [Noise([1] * 9, skipped=skipped) for skipped in (0, 10)]
    expected = torch.cat([as_the_paper_says(exported.network, half, 8, False) for half in halves])
    assert relative_error(raw, expected) < 1e-4


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, calibration_clips):
    """The starter's detector with a bank, in INT8 and FP16."""
    budget = "budget={people_matched=0.9, labels_unchanged=0.9}"
    recipe, folder = load_recipe("starter", [*STARTER, budget]), tmp_path_factory.mktemp("bundle")
    footage = sorted(calibration_clips.iterdir())[:3]
    return export_bundle(recipe, folder, calibration=footage).bundle


@pytest.mark.slow
def test_a_calibrated_bundle_agrees_with_pytorch(bundle, scene_clip, capsys):
    for model in Bundle(bundle).manifest.models.values():
        assert {each.network.precision for each in model.variants} == {"fp32", "fp16", "int8"}
    changes = [f"--set={setting}" for setting in STARTER]
    command = ["verify", str(bundle), str(scene_clip), "--backend=onnxruntime", "--threads=1"]
    assert main([*command, "--recipe=starter", *changes]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if "whole chain" in line]
    assert any(row.count("100.0%") == 2 for row in rows)
    assert main([*command, "--recipe=starter", *changes[:-1]]) != 0
    assert "differ in their detector stage" in capsys.readouterr().err


@pytest.mark.slow
def test_the_self_check_finds_a_fault_in_the_bank(bundle, tmp_path):
    def swap_frames(model):
        for node in model.graph.node:
            node.input[:] = ["frame0" if name.startswith("frame") else name for name in node.input]

    def keep_fp32(manifest):
        manifest["models"]["bank"]["variants"] = [manifest["models"]["bank"]["reference"]]

    faulty = copy_bundle(bundle, tmp_path)
    edit_manifest(faulty, keep_fp32)
    plant_fault(faulty, "bank", swap_frames)
    # A failed self-check is not the end: the reference graph, which has no fault, takes over.
    with Pipeline(faulty, "onnxruntime", threads=1) as pipeline:
        (fallback,) = pipeline.fallbacks
        assert "the bank stage's output `features` is off" in fallback.reason
        assert pipeline.forms["bank"] == "FP32 (reference)"


@pytest.mark.slow
def test_one_bundle_serves_files_either_way_and_cameras(bundle, scene_clip, capsys):
    def people(*options):
        command = ["run", str(bundle), str(scene_clip), "--backend=onnxruntime", "--threads=1"]
        assert main([*command, "--frames=-", *options]) == 0
        return [json.loads(line)["people"] for line in capsys.readouterr().out.splitlines()]

    ahead, past = people(), people("--past-only")
    assert len(ahead) == len(past) == 40
    assert ahead != past
    with MjpegCamera() as camera, Pipeline(bundle, "onnxruntime", threads=1) as pipeline:
        for result in pipeline.run(camera.url):
            if result.is_frame and result.frame >= 3:
                pipeline.stop()
        assert pipeline.timings.rows["bank"] >= 1


@pytest.mark.slow
@pytest.mark.rtx
def test_tensorrt_builds_both_networks_in_both_precisions(bundle):
    opened = Bundle(bundle)
    for model in opened.manifest.models.values():
        for variant in model.variants:
            if variant.dialect == "tensorrt":
                assert build_with_rtx(opened.graph(variant.network))


@pytest.mark.parametrize("branches", ["2d", "3d"])
def test_a_bank_needs_both_branches(tmp_path, branches):
    save_official(tiny_yowo(), tmp_path / "net.pth")
    recipe = load_recipe(write_recipe(tmp_path, f'{RECIPE}branches = "{branches}"'))
    with pytest.raises(ActedgeError, match="feature_bank needs both"):
        load_stages(recipe)
