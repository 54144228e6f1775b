import re
import traceback
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from msgspec.structs import replace

from actedge.common.errors import ActedgeError
from actedge.runtime.config import Config, load_config
from actedge.runtime.rules.events import EventRules
from actedge.scenes import LABELS
from support.manifests import manifest

EXAMPLE = re.search(
    r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/events.md").read_text("utf-8"), re.S
)[1]
HALL = '[sources.hall]\nurl = "rtsp://camera.invalid/1"\n'
DOOR = "zones.door = [[0, 0], [1, 0], [1, 1]]\n"
YARD = '[sources.yard]\nurl = "/dev/video0"\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("HALL_PASSWORD", "hunter2")

    def load(text):
        (tmp_path / "site.toml").write_bytes(text.encode())
        return load_config(tmp_path / "site.toml")

    return load


def test_the_example_in_the_manual(load, tmp_path):
    config = load(EXAMPLE)
    assert config.addresses == {
        "hall": "rtsp://viewer:hunter2@192.168.1.20/stream1",
        "kitchen": "/dev/video0",
    }
    assert list(config.rules_of("hall")) == ["fall", "lingering"]
    assert list(config.rules_of("kitchen")) == list(config.rules_of("clip.mp4")) == ["fall"]
    assert config.outputs.events == str(tmp_path / "events.jsonl")
    assert "hunter2" not in repr(config)
    assert config.start_delay_s(manifest(max_delay_s=1)) == 31
    EventRules(config, LABELS, config.apply(manifest()))


def test_a_file_from_notepad_reads_like_a_clean_one(load):
    assert load("\ufeff" + EXAMPLE.replace("\n", "\r\n")) == load(EXAMPLE)


def test_an_empty_file_changes_nothing(load):
    assert load("") == Config()
    assert Config().apply(manifest()) == manifest()


def test_paths_start_from_the_file(load, tmp_path):
    (tmp_path / "a@b $5.mp4").touch()
    assert load('sources.a.url = "a@b $5.mp4"').addresses == {"a": str(tmp_path / "a@b $5.mp4")}


@pytest.mark.parametrize("password", ["p@ss/w#r?d", "100%40", "a b:é", "${HALL_PASSWORD}"])
def test_any_password_can_come_from_the_environment(load, monkeypatch, password):
    monkeypatch.setenv("PASSWORD", password)
    monkeypatch.setenv("REST", "camera.invalid:554/a/b")
    config = load(
        'sources.a.url = "rtsp://me:${PASSWORD}@${REST}"\n'
        'outputs.mqtt.url = "mqtt://me:${PASSWORD}@broker.invalid"'
    )
    parts = urlsplit(config.addresses["a"])
    assert (unquote(parts.password), parts.port, parts.path) == (password, 554, "/a/b")
    assert config.outputs.mqtt.password == password


def test_overrides_replace_only_what_they_name(load):
    bundled = manifest(smoothing_s=0.3)
    changed = load("linking = {threshold=0.7, max_delay_s=inf}\ndetector.nms_iou=0").apply(bundled)
    assert changed.linking == replace(bundled.linking, threshold=0.7, max_delay_s=None)
    assert changed.detector == replace(bundled.detector, nms_iou=0)
    with pytest.raises(ActedgeError, match="has no detector"):
        load("detector.threshold = 0.5").apply(replace(bundled, detector=None))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[source.hall]", "no key `source`. Did you mean `sources`"),
        (HALL + "zone = {}", "no key `sources.hall.zone`. Did you mean `zones`"),
        ("[sources.hall]", "`sources.hall.url` is missing"),
        ('sources.hall = "/dev/video0"', "Write [sources.hall], then url"),
        ('sources.hall.url = "gone.mp4"', "there is nothing at"),
        (
            'sources.hall.url = "${NOT_SET}"',
            "`sources.hall.url` needs the environment variable NOT",
        ),
        ('sources.hall.url = "C:\\Users\\a.mp4"', "single quotes"),
        ("[[rules]]", "Write [rules.NAME]"),
        ("rules.a.treshold = 0.5", "no key `rules.a.treshold`. Did you mean `threshold`"),
        ("rules.a.xyz = 1", "The keys there are labels, threshold"),
        ("rules.a.threshold = 60", "`rules.a.threshold`: Expected `float` < 1"),
        ("rules.a.labels = []", "`rules.a.labels`: Expected `array` of length >= 1"),
        ('rules.a.labels = ["FALL"]', "`FALL`, which the bundle lacks. Did you mean `fall`"),
        ('rules.a.labels = ["xyz"]', "Its labels are: walk"),
        (HALL + '[rules.a]\nsources = ["hal"]', "Did you mean `hall`"),
        (HALL + DOOR + '[rules.a]\nzones = ["dor"]', "zone `dor`, which is not in any"),
        (HALL + DOOR + YARD + '[rules.a]\nzones = ["door"]\nsources = ["yard"]', "zone `door`"),
        (
            HALL + DOOR + YARD + '[rules.a]\nzones = ["door"]\nsources = ["hall", "yard"]',
            "never fire on `yard`",
        ),
        (HALL + "zones = [[0, 0], [1, 0], [1, 1]]", "Write zones.NAME ="),
        (HALL + "zones.a = [0, 0, 1, 1]", "A zone is [[x, y]"),
        (HALL + "zones.a = [[0, 0], [1, 1]]", "`sources.hall.zones.a` needs at least three"),
        (HALL + "zones.a = [[0, 0], [640, 0], [0, 360]]", "divide pixels"),
        (HALL + "zones.a = [[0, 0], [nan, 0], [0, 1]]", "fractions from 0 to 1"),
        (HALL + "zones.a = [[0, 0], [1, 0], [0, 1], [1, 1]]", "crosses itself"),
        (HALL + "zones.a = [[0, 0], [0.3, 0.3], [1, 1]]", "no area"),
        ("linking.smoothing = 1", "no key `linking.smoothing`. Did you mean `smoothing_s`"),
        ("linking.max_gap_s = 5", "raise max_delay_s"),
        ("detector.max_people = 65", "`detector.max_people`: Expected `int` <= 64"),
        ("live.stal_s = 1", "Did you mean `stall_s`"),
        ("outputs.mqtt.ulr = 'x'", "no key `outputs.mqtt.ulr`"),
    ],
)
def test_a_mistake_is_named_with_its_fix(load, text, message):
    with pytest.raises(ActedgeError, match=re.escape(message)):
        config = load(text)
        EventRules(config, LABELS, config.apply(manifest()))


@pytest.mark.parametrize(
    "text",
    [
        'sources.a.url = "me:hunter2@camera.invalid/1"',
        'sources.a.url = "me:${HALL_PASSWORD}@camera.invalid/1"',
        'sources.a.url = "camera.invalid/1?password=hunter2"',
        "sources.a.url = rtsp://me:hunter2@camera.invalid",
        'sources.a = "rtsp://me:hunter2@camera.invalid"',
        '[sources."rtsp://me:hunter2@camera.invalid"]',
        '[sources."rtsp://me:hunter2@camera.invalid"]\n' * 2,
        'rules.a.sources = ["rtsp://me:hunter2@camera.invalid"]',
        'outputs.mqtt.url = "tcp://me:hunter2@broker.invalid"',
    ],
)
def test_no_error_quotes_a_password(load, text):
    with pytest.raises(ActedgeError) as caught:
        load(text)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
