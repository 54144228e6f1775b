"""Reading an architecture's widths and depths from the tensors of a checkpoint."""

from collections.abc import Mapping

from torch import Tensor

Tensors = Mapping[str, Tensor]


def out_channels(tensors: Tensors, layer: str) -> int:
    return tensors[f"{layer}.weight"].shape[0]


def holds(tensors: Tensors, module: str) -> bool:
    prefix = f"{module}."
    return any(key.startswith(prefix) for key in tensors)


def count_children(tensors: Tensors, parent: str) -> int:
    """How many of the modules directly under `parent` hold tensors."""
    prefix = f"{parent}."
    return len({key[len(prefix) :].split(".")[0] for key in tensors if key.startswith(prefix)})
