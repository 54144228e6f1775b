import subprocess
import sys

import pytest

from benchmarks.worker import ROOT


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
