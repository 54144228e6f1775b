"""What release 0.2.0 documented and what it stored, tested through what it documented.

These tests must outlive any renaming, so they use no other name of actedge's.
"""

import os
import runpy
import signal
import sys
from unittest.mock import patch

import pytest


def _python_m(module, *arguments):
    """`python -m`, in this process, which spares each command the import of PyTorch."""
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with patch.object(sys, "argv", [module, *map(os.fspath, arguments)]):
            runpy.run_module(module, run_name="__main__")
    except SystemExit as stop:
        return stop.code or 0
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)
    return 0


@pytest.fixture(scope="session")
def python_m():
    return _python_m


@pytest.fixture(scope="session")
def actedge():
    def command(*arguments, status=0):
        assert _python_m("actedge.cli", *arguments) == status, arguments

    return command


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
