"""`make gpu-check`, rehearsed on the stand-in with each of the ways in which a visit goes wrong."""

import os
import subprocess
import sys
import time

import pytest

from benchmarks.gpu_check.steps import LONGEST_STEP_S, STEPS, TEST_LIST
from benchmarks.worker import ROOT, OutOfTimeError, TaskError, WorkerTask
from standin import control


def only_as(version):
    """The versions run side by side, and each takes one of the long tests."""
    return pytest.mark.skipif(
        not (control.version() or "").startswith(version), reason="it runs as the other version"
    )


def command(name, folder, *arguments, **faults):
    return subprocess.run(
        [sys.executable, "-m", "benchmarks", name, *arguments, "--tiny", "--folder", folder],
        cwd=ROOT,
        env=os.environ | control.fault_variables(**faults),
        capture_output=True,
        text=True,
    )


def gpu_check(folder, *arguments, **faults):
    """How it ended, and its table's rows by step."""
    done = command("gpu-check", folder, *arguments, **faults)
    assert done.stdout == (folder / "rehearsal.md").read_text(), done.stderr
    assert "no GPU and no TensorRT took part" in done.stdout
    lines = [line for line in done.stdout.splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    rows = [dict(zip(header, row, strict=True)) for row in rows]
    return done, {step: [row for row in rows if row["Step"] == step] for step in STEPS}


def test_the_limits_fit_a_half_hour_visit():
    assert sum(step.seconds for step in STEPS.values()) <= 22 * 60
    assert max(step.seconds for step in STEPS.values()) <= LONGEST_STEP_S < 9 * 60
    assert next(iter(STEPS)) == "starter" and STEPS["starter"].seconds <= 5 * 60


def test_a_task_gives_the_reason_for_its_failure():
    with pytest.raises(TaskError, match="no backend 'abacus'"):
        WorkerTask(sys.executable, "machine.describe", {"backend": "abacus"}).run()


def test_a_task_and_its_children_are_killed_at_the_deadline(tmp_path):
    never_answers = tmp_path / "python"
    never_answers.write_text("#!/bin/sh\nsleep 600 &\necho {}\nwait\n")
    never_answers.chmod(0o755)
    task = WorkerTask(str(never_answers), "")
    with pytest.raises(OutOfTimeError), task.start(time.monotonic() + 2) as rounds:
        next(rounds)
        next(rounds)  # The child holds the pipe, so this would hang if it were left alive.


@pytest.mark.standin
@only_as("8")
def test_a_fallback_fails_its_row_and_the_rest_is_kept(
    tmp_path, monkeypatch, test_data, starter_bundle, starter_int8_bundle
):
    clips = tmp_path / "data/actions/gmdcsa24"
    clips.mkdir(parents=True)
    (clips / "s1_a.mp4").symlink_to(test_data / "data/actions/gmdcsa24/s1_adl_16.mp4")
    for bundle in starter_bundle, starter_int8_bundle:
        (tmp_path / bundle.name).symlink_to(bundle)
    monkeypatch.setenv("ACTEDGE_TEST_DATA", str(tmp_path))
    monkeypatch.setenv("ACTEDGE_TEST_BUNDLES", str(tmp_path))

    done, rows = gpu_check(tmp_path, "starter", "resnext", refuse_build="pose* int8")
    fp16, int8 = rows["starter"]
    assert (done.returncode, fp16["Result"], int8["Result"]) == (1, "passed", "FAILED")
    assert "pose: INT8 does not build" in int8["Faults"]
    assert "detector INT8, pose FP16" in int8["Forms"]
    assert "make gpu-bundles" in rows["resnext"][0]["Faults"]
    assert rows["networks"][0]["Result"] == "not run"

    (tmp_path / TEST_LIST).write_text("tests/engines/test_tensorrt_engine.py\n")
    done, rows = gpu_check(tmp_path, "tests", "--slack", "0.0001")
    assert (done.returncode, rows["tests"][0]["Result"]) == (1, "out of time")
    assert rows["starter"] == [fp16, int8]

    done, rows = gpu_check(tmp_path, "starter", "tests")
    assert done.returncode == 0, done.stdout
    assert "Reusing agreement: The starter in FP16" in done.stderr
    assert rows["starter"][1]["Forms"] == "INT8, resizing GPU"


@pytest.mark.standin
@only_as("10")
def test_a_refused_contender_does_not_cost_the_others_their_times(tmp_path):
    exported = command("gpu-bundles", tmp_path, "--steps", "resnext", "--tensorrt", "10")
    assert exported.returncode == 0, exported.stderr
    done, rows = gpu_check(tmp_path, "resnext", refuse_build="int8", fail_instantiate="detector*")
    assert (done.returncode, len(rows["resnext"])) == (1, 2)
    for row in rows["resnext"]:
        assert row["Result"] == "FAILED"
        assert "told to refuse" in row["Faults"] and "cannot be a CUDA graph" in row["Faults"]
        assert row["Plain export"].endswith(" ms") and row["actedge"].endswith("x)")
        assert not row["actedge INT8"]
