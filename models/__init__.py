"""The PyTorch networks as published, and checkpoint loading."""

from ..common.errors import CheckpointError
from .checkpoint import read_tensors
from .loading import Network, load_network

__all__ = ["CheckpointError", "Network", "load_network", "read_tensors"]
