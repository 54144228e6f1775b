"""The files in deploy/, as far as they can be checked without a board."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from actedge.runtime import Bundle, load_config
from actedge.runtime.live import live_source
from actedge.runtime.rules.events import EventRules
from actedge.scenes import LABELS
from support.mosquitto import find_program

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.mark.service
def test_systemd_finds_nothing_wrong_with_the_unit(tmp_path):
    unit = tmp_path / "actedge.service"
    text = (DEPLOY / unit.name).read_text()
    unit.write_text(text.replace("/opt/actedge/env/bin/actedge", sys.executable))
    command = [find_program("systemd-analyze"), "verify", unit]
    ended = subprocess.run(command, capture_output=True, text=True)
    # An unknown key gives only a warning.
    assert ended.returncode == 0 and unit.name not in ended.stderr, ended.stderr


@pytest.mark.parametrize("uncommented", [False, True])
def test_the_example_config_suits_the_starter_and_the_unit(
    starter_bundle, tmp_path, monkeypatch, uncommented
):
    for assignment in shlex.split((DEPLOY / "secrets.env").read_text(), comments=True):
        monkeypatch.setenv(*assignment.split("=", 1))
    text = (DEPLOY / "site.toml").read_text()
    if uncommented:
        text = re.sub(r"(?m)^# (?=\[|\w+ = )", "", text)
    (tmp_path / "site.toml").write_text(text)
    config = load_config(tmp_path / "site.toml")
    EventRules(config, LABELS, config.apply(Bundle(starter_bundle).manifest))
    assert list(config.sources) == (["hall", "desk", "door"] if uncommented else ["hall"])
    assert "change" not in live_source(config.addresses["hall"]).name
    for written in (config.outputs.events, config.outputs.evidence.folder):
        assert Path(written).parent == Path("/var/lib/actedge")
