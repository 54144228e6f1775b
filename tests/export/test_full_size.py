"""The published recipes at full size, from files in the official layouts with seeded weights."""

import numpy as np
import pytest

from actedge.export import export_bundle, load_recipe
from actedge.export.recipe.weights import cached_path
from actedge.runtime import Bundle, Pipeline
from actedge.runtime.video import VideoFile
from support.checkpoints import save_official
from support.networks import golden_agcn, golden_rtmpose
from support.rtx import build_with_rtx
from support.yowo import golden_network

# Seeded weights see people everywhere and are sure of nothing.
LOOK_AT_TWO = [
    "detector.max_people=2",
    "detector.threshold=0.01",
    "skeleton.min_window_s=0.1",
    "skeleton.min_motion=0",
]


def place(network, url):
    """Put a checkpoint where its download would be, and return its address without the checksum."""
    url = url.partition("#")[0]
    cached_path(url).parent.mkdir(parents=True, exist_ok=True)
    save_official(network, cached_path(url))
    return url


@pytest.mark.slow
@pytest.mark.rtx
@pytest.mark.parametrize(
    ("name", "detector", "labels"),
    [
        ("ava", "v2_nano_ava", 82),
        ("ucf24", "v2_nano_ucf24", 30),
        ("ucf24-tiny", "v2_tiny_ucf24", 30),
        ("ucf24-medium", "v2_medium_ucf24", 30),
        ("ucf24-large", "v2_large_ucf24", 30),
        ("paper", "v1_resnext101_ucf24", 424),
    ],
)
def test_a_recipe_exports_builds_and_runs_on_a_real_clip(
    test_data, tmp_path, monkeypatch, name, detector, labels
):
    monkeypatch.setenv("ACTEDGE_CACHE", str(tmp_path / "cache"))
    yowo = golden_network(test_data, detector)
    if name == "paper":
        agcn = save_official(golden_agcn(test_data, "orig_openpose18"), tmp_path / "agcn.pt")
        files = {"detector.weights": save_official(yowo, tmp_path / "yowo.pth")}
        files |= {f"skeleton.weights.{stream}": agcn for stream in ("joint", "bone")}
    else:
        official, agcn = load_recipe(name), golden_agcn(test_data, "mm_coco17")
        files = {"detector.weights": place(yowo, official.detector.weights)}
        files |= {
            f"skeleton.weights.{s}": place(agcn, url)
            for s, url in official.skeleton.weights.items()
        }
    settings = [*LOOK_AT_TWO, *(f"{key}={value}" for key, value in files.items())]
    pose_url = load_recipe(name, settings).pose.weights
    pose = golden_rtmpose(test_data, pose_url.partition("rtmpose-")[2][0])
    recipe = load_recipe(name, [*settings, f"pose.weights={place(pose, pose_url)}"])

    bundle = Bundle(export_bundle(recipe, tmp_path / "bundle").bundle)
    clip = VideoFile(test_data / "data/actions/ucf101_24/v_Fencing_g01_c06.mp4").segment(0, 0.6)
    with Pipeline(bundle, "onnxruntime") as pipeline:
        results = list(pipeline.run(clip))
        assert pipeline.timings.rows["skeleton"]
    assert len(results) >= 15
    for result in results:
        assert result.people.keypoints.shape == (2, 17, 3)
        assert result.people.actions.shape == (2, labels)
        assert np.isfinite(result.people.actions).all()
    if name in ("ava", "paper"):
        for model in bundle.manifest.models.values():
            (variant,) = (v for v in model.variants if v.dialect == "tensorrt")
            for graph in filter(None, (variant.network, variant.history)):
                assert build_with_rtx(bundle.graph(graph))
