"""A site's zones, rules and limits, on footage that is named on the command line."""

import json
import shutil
from pathlib import Path

import pytest
from prometheus_client import generate_latest

from actedge.cli import main
from actedge.runtime import Pipeline, load_config
from actedge.runtime.config import Config, DetectorOverrides
from actedge.runtime.live import live_source
from actedge.runtime.outputs.http.metrics import registry_of
from actedge.runtime.outputs.status import Status

SITE = """
[sources.hall]
url = "videos/hall.mp4"
zones.floor = [[0, 0], [1, 0], [1, 1], [0, 1]]

[sources.yard]
url = "rtsp://viewer:secret@192.0.2.1/main"

[rules.inside]
labels = ["person"]
zones = ["floor"]
"""


@pytest.fixture
def actedge(starter_bundle, scene_clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("videos").mkdir()
    Path("site.toml").write_text(SITE)
    for copy in ("videos/hall.mp4", "other.mp4"):
        shutil.copy(scene_clip, copy)

    def run(command, line):
        where = ["--events", "events.jsonl"] if command == "run" else ["-o", "out"]
        options = ["--config", "site.toml", "--backend", "onnxruntime", *where]
        return main([command, str(starter_bundle), *line.split(), *options])

    return run


def written(name):
    (path,) = Path().rglob(name)
    return path.read_text()


@pytest.mark.parametrize("command", ["run", "archive"])
@pytest.mark.parametrize("line", ["./videos/../videos/hall.mp4", "videos", "other.mp4 --as hall"])
def test_a_video_takes_the_zones_of_the_source_that_it_is(actedge, command, line):
    assert actedge(command, line) == 0
    events = list(map(json.loads, written("events.jsonl").splitlines()))
    assert {(event["rule"], event["zone"]) for event in events} == {("inside", "floor")}


@pytest.mark.parametrize("command", ["run", "archive"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("other.mp4", "rules.inside would never fire"),
        ("other.mp4 --as yard", "rules.inside would never fire"),
        ("other.mp4 --as hal", "no source `hal`"),
    ],
)
def test_a_rule_that_cannot_fire_is_an_error(actedge, capsys, command, line, message):
    assert actedge(command, line) == 1
    assert message in capsys.readouterr().err
    assert not list(Path().rglob("events.jsonl"))


def test_a_camera_is_known_by_its_address(actedge):
    config = load_config("site.toml")
    name = live_source(config.addresses["yard"]).name
    assert config.identify([name, "hall"]) == {name: "yard", "hall": "hall"}


def test_an_archive_is_done_again_when_a_zone_or_tracking_changes(actedge, capsys):
    for site in (SITE, SITE.replace("[1, 1]", "[1, 0.9]"), SITE + "[tracking]\nmin_iou = 0.3"):
        Path("site.toml").write_text(site)
        assert actedge("archive", "videos") == 0
        assert capsys.readouterr().out.startswith("1 processed")


def test_a_crowd_is_in_each_video_s_results(actedge):
    Path("site.toml").write_text("[detector]\nmax_people = 1")
    assert actedge("archive", "videos other.mp4") == 0
    receipts = list(Path("out").rglob("done.json"))
    assert len(receipts) == 2
    for path in receipts:
        receipt = json.loads(path.read_text())
        frames = map(json.loads, path.with_name("frames.jsonl").read_text().splitlines())
        assert receipt["crowded_frames"] == sum("left_out" in frame for frame in frames) > 20
        (warning,) = receipt["warnings"]
        assert warning.startswith(f"{receipt['source']} has more people than detector.max_people")


def test_a_crowd_is_in_the_metrics_and_the_health_check(starter_bundle, scene_clip):
    config, status = Config(detector=DetectorOverrides(max_people=1)), Status([], 30)
    with Pipeline(starter_bundle, "onnxruntime", config=config) as pipeline:
        status.write(next(r for r in pipeline.run({"hall": scene_clip}) if r.left_out))
    metrics = generate_latest(registry_of(status)).decode()
    assert 'actedge_people_left_out{source="hall"} 1.0' in metrics
    assert 'actedge_crowded_frames_total{source="hall"} 1.0' in metrics
    assert status.health()["crowded"] == ["hall"]
