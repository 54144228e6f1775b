"""A real file system of a few blocks, mounted where only one child process sees it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

_MOUNT = 'mount -t tmpfs -o "size=$1" small "$2" && cd "$2" && shift 2 && exec "$@"'


def on_small_disk(folder, size_kib, *arguments):
    """Run Python with these arguments in `folder`, which is an empty disk of that size for it."""
    folder.mkdir(exist_ok=True)
    command = ["unshare", "-rm", "sh", "-c", _MOUNT, "sh", f"{size_kib}k", folder]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("This system lets no user mount a tmpfs.")
    paths = [Path(__file__).parents[1], *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return subprocess.run(
        [*command, sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))},
    )
