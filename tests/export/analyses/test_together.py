"""One bundle holds the main chain and every analysis, and decodes a video once."""

import numpy as np
import pytest
from safetensors.torch import save_file

from actedge.export import export_bundle, load_recipe
from actedge.export.stages.table import ANALYSES, STAGES
from actedge.runtime import Pipeline
from actedge.runtime.video import ArraySource, VideoFile
from support.boundaries import narrow_network
from support.c3d import tiny_c3d
from support.recipes import write_recipe
from support.segments import tiny_detector

# No two stages share a rate or a size, and some rates are above the video's.
RECIPE = """
extends = "starter"

[clips]
weights = "clips.safetensors"
rate_hz = 25
size_hw = [32, 32]

[segments]
weights = "segments.safetensors"
rate_hz = 15
size_hw = [48, 32]
snippet_frames = 4
window_steps = 8

[boundaries]
weights = "boundaries.safetensors"
rate_hz = 7
size_hw = [32, 48]
threshold = 0.000001
"""


def run(bundle, video):
    # A generator, which cannot be read a second time.
    frames = ((frame.time_s, frame.image) for frame in VideoFile(video))
    with Pipeline(bundle, "onnxruntime", threads=1) as pipeline:
        return list(pipeline.run(ArraySource("scene", frames)))


def of_stage(results, stage):
    """By frame: a stage's segments and events. The main chain's is None."""
    return [[each for each in (*r.segments, *r.events) if each.stage == stage] for r in results]


def of_people(results):
    return [[vars(each) for each in (r.people, *r.tubes)] for r in results]


@pytest.mark.slow
def test_each_stage_gives_what_it_gives_alone(tmp_path, starter_bundle, scene_clip):
    networks = tiny_c3d(), tiny_detector(), narrow_network("distance")
    for name, network in zip(ANALYSES, networks, strict=True):
        save_file(network.state_dict(), tmp_path / f"{name}.safetensors")
    recipe = write_recipe(tmp_path, RECIPE)
    together = run(export_bundle(recipe, tmp_path / "together").bundle, scene_clip)

    alone = run(starter_bundle, scene_clip)
    assert any(result.tubes for result in alone)
    np.testing.assert_equal(of_people(together), of_people(alone))
    assert of_stage(together, None) == of_stage(alone, None)
    for name in ANALYSES:
        others = [f"{s}=false" for s in STAGES if s != name]
        bundle = export_bundle(load_recipe(recipe, others), tmp_path / name).bundle
        alone = run(bundle, scene_clip)
        assert any(result.segments for result in alone), name
        assert of_stage(together, name) == of_stage(alone, name)
