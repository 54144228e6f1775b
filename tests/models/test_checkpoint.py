import collections
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from actedge.common.errors import CheckpointError
from actedge.models.checkpoint import read_tensors
from support import checkpoints
from support.checkpoints import save_container
from support.synthetic import uniform

TENSORS = {"conv.weight": uniform((4, 3, 2)), "conv.bias": uniform((4,))}
FORMATS = pytest.mark.parametrize("legacy", [False, True], ids=["zip", "legacy"])


@FORMATS
@pytest.mark.parametrize("numpy1", [False, True])
@pytest.mark.parametrize(
    "container",
    [
        checkpoints.yowo_container,
        checkpoints.yowov2_container,
        checkpoints.openmmlab_container,
        checkpoints.openmmlab_training_container,
        checkpoints.paper_agcn_container,
        lambda tensors: {"state_dict": tensors, "meta": collections.defaultdict(int, a=Path("b"))},
    ],
)
def test_containers(tmp_path, container, legacy, numpy1):
    path = save_container(container(TENSORS), tmp_path / "weights.pth", legacy, numpy1)
    torch.testing.assert_close(read_tensors(path), TENSORS, rtol=0, atol=0)


def test_the_written_containers_hold_what_the_real_ones_do(tmp_path):
    contents = checkpoints.openmmlab_training_container(TENSORS)
    data = save_container(contents, tmp_path / "weights.pth").read_bytes()
    for text in (b"cuda:0", b"numpy.core.multiarray\n", b"history_buffer\n", b"\ngetattr\n"):
        assert text in data


def test_the_format_is_read_from_the_contents_not_the_name(tmp_path):
    safetensors.torch.save_file(TENSORS, tmp_path / "weights.pth")
    torch.save(TENSORS, tmp_path / "weights.safetensors")
    for path in tmp_path.iterdir():
        torch.testing.assert_close(read_tensors(path), TENSORS, rtol=0, atol=0)


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


@FORMATS
def test_a_pickled_callable_is_not_run(tmp_path, legacy):
    marker = tmp_path / "marker"
    contents = {"state_dict": TENSORS, "meta": Call(shutil.copyfile, __file__, marker)}
    path = save_container(contents, tmp_path / "weights.pth", legacy)
    assert read_tensors(path).keys() == TENSORS.keys()
    assert not marker.exists()
    torch.load(path, map_location="cpu", weights_only=False)
    assert marker.exists(), "an unrestricted load should have run it"


@FORMATS
def test_a_pickled_system_call_is_refused_by_name(tmp_path, legacy):
    marker = tmp_path / "marker"
    contents = {"state_dict": TENSORS, "meta": Call(os.mkdir, str(marker))}
    with pytest.raises(CheckpointError, match=r"pickled code, which is never run.*mkdir"):
        read_tensors(save_container(contents, tmp_path / "weights.pth", legacy))
    assert not marker.exists()


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/end2end.onnx", "")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "No such file"),
        (Path.mkdir, "Is a directory"),
        (Path.touch, "is empty"),
        (lambda path: path.write_text("\n<!DOCTYPE html><title>404</title>"), "is a web page"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda path: path.write_bytes(pickle.dumps([1])), "is not a PyTorch checkpoint"),
        (write_zip, "is a zip archive"),
        (lambda path: torch.jit.script(torch.nn.ReLU()).save(path), "TorchScript"),
        (lambda path: torch.save(torch.nn.Linear(2, 2), path), "holds no state dict"),
        (lambda path: torch.save({"epoch": 3, "net": TENSORS}, path), "holds no state dict"),
        (lambda path: torch.save(torch.ones(2), path), "holds no state dict"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, write, cause):
    path = tmp_path / "weights.pth"
    write(path)
    with pytest.raises(CheckpointError, match=cause) as raised:
        read_tensors(path)
    assert str(raised.value).startswith(f"{path}: ")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    "save",
    [
        save_container,
        lambda tensors, path: save_container(tensors, path, legacy=True),
        safetensors.torch.save_file,
    ],
    ids=["zip", "legacy", "safetensors"],
)
@given(kept=st.floats(0.1, 0.9999))
def test_a_truncated_file_is_refused(tmp_path_factory, save, kept):
    path = tmp_path_factory.getbasetemp() / "truncated.pth"
    save(TENSORS, path)
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(CheckpointError, match="damaged"):
        read_tensors(path)
