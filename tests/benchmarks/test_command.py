import runpy
import subprocess
import sys

import pytest

from benchmarks.speed.runner import SOURCES
from benchmarks.worker import ROOT

# Not imported, since Python warns when another test then runs it as a program.
ENTRY = runpy.run_module("benchmarks")
BENCHMARKS, main = ENTRY["BENCHMARKS"], ENTRY["main"]


@pytest.mark.slow
def test_the_command_prints_its_table_and_resumes(tmp_path):
    def run():
        command = [sys.executable, "-m", "benchmarks", "--tiny", "--only", "agcn"]
        command += ["--backend", "onnxruntime", "--seconds", "0.01", "--folder", tmp_path]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    first = run()
    assert first.stderr.count("Making") == 2
    assert "Timing" in first.stderr
    header, _, row = (line for line in first.stdout.splitlines() if line.startswith("|"))
    assert "| PyTorch eager, ms | Plain export, ms | actedge, ms |" in header
    assert row.startswith("| 2s-AGCN")
    assert row.count("|") == header.count("|")

    again = run()
    assert again.stdout == first.stdout
    assert "Making" not in again.stderr
    assert "Timing" not in again.stderr


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_benchmark_has_its_own_help(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmarks", name, "--help"])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert capsys.readouterr().out.startswith(f"usage: python -m benchmarks {name} ")


def test_an_unknown_benchmark_is_named(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["benchmarks", "abacus"])
    assert main().startswith("There is no benchmark abacus.")


def test_the_gpu_check_loads_no_pytorch():
    command = [sys.executable, "-X", "importtime", "-m", "benchmarks", "gpu-check", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    loaded = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "psutil" in loaded
    assert not loaded & {"torch", "onnx"}


def test_every_source_that_outdates_a_result_exists():
    patterns = " ".join(SOURCES.values()).split()
    assert [pattern for pattern in patterns if not any(ROOT.glob(pattern))] == []
