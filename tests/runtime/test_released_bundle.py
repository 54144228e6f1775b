"""A bundle of format 1 opens in every later version, and new bundles stay readable by old ones.

`released/format-1.tar.xz` holds tiny seeded networks for every stage, as commit ee01ee3 exported
them, and that commit's answers. It stands for bundles that users hold: never make it again.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from actedge.cli import main
from actedge.runtime import Pipeline
from actedge.runtime.video import ArraySource


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("released") / "format-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def test_it_gives_the_answers_that_it_gave(released):
    then = np.load(released / "answers.npz")
    source = ArraySource("blocks", [(i / 10, frame) for i, frame in enumerate(then["frames"])])
    with Pipeline(released / "bundle", "onnxruntime", threads=1) as pipeline:
        people = [result.people for result in pipeline.run(source)]
        skeleton_scores = pipeline.classify_skeletons(then["skeletons"], (32, 32))
    assert len(then["tracks"]) >= len(then["frames"])
    np.testing.assert_allclose(skeleton_scores, then["skeleton_scores"], atol=1e-4)
    for field in ("tracks", "boxes_xyxy", "scores", "actions"):
        now = np.concatenate([getattr(each, field) for each in people])
        np.testing.assert_allclose(now, then[field], atol=1e-3, err_msg=field)
    # OpenCV's versions sample crops differently, which moves the odd joint any distance.
    keypoints = np.concatenate([each.keypoints for each in people])
    assert np.median(np.abs(keypoints - then["keypoints"])[..., :2]) < 0.01


def test_it_verifies(released):
    assert main(["verify", str(released / "bundle"), "--backend=onnxruntime", "--threads=1"]) == 0


def key_paths(value, path=()):
    if isinstance(value, list):
        return {each for item in value for each in key_paths(item, path)}
    if isinstance(value, dict) and path[-1:] not in [("shapes",), ("tolerances",)]:
        return {each for key, item in value.items() for each in key_paths(item, (*path, key))}
    return {path}


def test_a_bundle_that_states_format_1_has_no_key_that_its_readers_would_refuse(
    released, starter_bundle
):
    then = json.loads((released / "bundle/manifest.json").read_text())
    now = json.loads((starter_bundle / "manifest.json").read_text())
    assert now["format_version"] == 1
    assert key_paths(now) <= key_paths(then)
