from support.small_disk import on_small_disk

SAVE_TWICE = """
from pathlib import Path
import torch
from actedge.common.errors import ActedgeError
from actedge.train.snapshot import Snapshot, TrainHistory

path = Path("snapshot.safetensors")
Snapshot({}, TrainHistory(), {}, {"w": torch.ones(8)}).write(path)
try:
    Snapshot({}, TrainHistory(), {}, {"w": torch.ones(100_000)}).write(path)
except ActedgeError as error:
    print(error)
assert len(Snapshot.read(path).network["w"]) == 8 and list(Path().iterdir()) == [path]
"""


def test_a_full_disk_is_named_and_keeps_the_last_checkpoint(tmp_path):
    done = on_small_disk(tmp_path, 64, "-c", SAVE_TWICE)
    assert done.returncode == 0, done.stderr
    assert "snapshot.safetensors" in done.stdout and "No space left on device" in done.stdout
