"""Read the tensors of a PyTorch or safetensors file without running anything stored in it."""

import os
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch
from torch import Tensor
from torch._weights_only_unpickler import get_globals_in_pkl

from ..common.errors import CheckpointError

# The public `get_unsafe_globals_in_checkpoint` wraps this, but cannot read the legacy format.


_ZIP_MAGIC = b"PK\x03\x04"
_LEGACY_MAGIC = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
# A legacy file starts with four pickles: magic number, version, platform, then the contents.
_LEGACY_PICKLES = 4
# ActionFormer stores the running average that it is evaluated with beside its last weights.
_WEIGHT_ENTRIES = ("state_dict_ema", "state_dict", "model")
Tensors = Mapping[str, Tensor]


class _InertArray:
    """Stands in for NumPy's arrays, scalars and dtypes, which restore themselves from tuples."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _InertObject:
    """Stands in for any other class or function.

    It yields an `OrderedDict`, the one type on which PyTorch's restricted unpickler will set
    both attributes and items, so it serves for a `Namespace` and for a dict subclass alike.
    """

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


def read_tensors(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """The network's tensors by key, on the CPU, without a wrapper's `module.` prefix.

    Raises `CheckpointError` if the file is missing, damaged or not a checkpoint.
    """
    contents = read_contents(Path(path))
    if isinstance(contents, dict):
        entries = (contents.get(name) for name in _WEIGHT_ENTRIES)
        weights = next((entry for entry in entries if isinstance(entry, dict)), contents)
        tensors = {
            key.removeprefix("module."): value
            for key, value in weights.items()
            if isinstance(key, str)
            and isinstance(value, Tensor)
            and not key.removeprefix("module.").startswith("data_preprocessor.")
        }
        if tensors:
            return tensors
    raise CheckpointError(
        f"{path}: holds no state dict, at its top level or under 'state_dict' or 'model'; "
        "save one with torch.save(network.state_dict(), path)"
    )


def read_contents(path: Path) -> object:
    """All that the file holds, with inert stand-ins for objects of other classes than PyTorch's."""
    try:
        with path.open("rb") as file:
            return _read_contents(file, path)
    except OSError as error:
        raise CheckpointError(f"{path}: cannot be read: {error.strerror}") from error


def _read_contents(file: BinaryIO, path: Path) -> object:
    head = file.read(64)
    file.seek(0)
    is_zip, is_legacy = head.startswith(_ZIP_MAGIC), head.startswith(_LEGACY_MAGIC)
    # Safetensors starts with the length of its JSON header, in eight bytes.
    is_safetensors = head[4:9] == b"\0\0\0\0{"
    if not (is_zip or is_legacy or is_safetensors):
        raise CheckpointError(f"{path}: {_describe_other_file(head)}")
    try:
        if is_safetensors:
            return safetensors.torch.load_file(path)
        names = _zip_globals(file, path) if is_zip else _legacy_globals(file)
        file.seek(0)
        with torch.serialization.safe_globals([(_stand_in(name), name) for name in names]):
            return torch.load(file, map_location="cpu", weights_only=True)
    except CheckpointError:
        raise
    except pickle.UnpicklingError as error:
        # PyTorch wraps the reason in advice to turn the restrictions off.
        reason = error.__context__ or error
        raise CheckpointError(
            f"{path}: is damaged, or holds pickled code, which is never run ({reason})"
        ) from error
    except Exception as error:  # Damage can surface as almost any exception.
        raise CheckpointError(
            f"{path}: is truncated or damaged; download or copy it again"
        ) from error


def _stand_in(name: str) -> Callable[..., object]:
    """The placeholder for a pickled name. PyTorch's own allow-list takes precedence over it."""
    return _InertArray if name.startswith("numpy.") else _InertObject


def _zip_globals(file: BinaryIO, path: Path) -> set[str]:
    with zipfile.ZipFile(file) as archive:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if "constants.pkl" in members:
            raise CheckpointError(f"{path}: is a TorchScript program, not a checkpoint")
        if "data.pkl" not in members:
            raise CheckpointError(f"{path}: is a zip archive, not a checkpoint; unpack it first")
        with archive.open(members["data.pkl"]) as contents:
            return get_globals_in_pkl(contents)


def _legacy_globals(file: BinaryIO) -> set[str]:
    return {name for _ in range(_LEGACY_PICKLES) for name in get_globals_in_pkl(file)}


def _describe_other_file(head: bytes) -> str:
    if not head:
        return "is empty; download or copy it again"
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return "is a web page, not a checkpoint; the download probably failed"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not a checkpoint; run `git lfs pull`"
    return "is not a PyTorch checkpoint or a safetensors file"


def out_channels(tensors: Tensors, layer: str) -> int:
    return tensors[f"{layer}.weight"].shape[0]


def holds(tensors: Tensors, module: str) -> bool:
    prefix = f"{module}."
    return any(key.startswith(prefix) for key in tensors)


def count_children(tensors: Tensors, parent: str) -> int:
    """How many of the modules directly under `parent` hold tensors."""
    prefix = f"{parent}."
    return len({key[len(prefix) :].split(".")[0] for key in tensors if key.startswith(prefix)})
