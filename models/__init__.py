"""The PyTorch networks as published, and checkpoint loading."""

from .checkpoint import read_tensors
from .errors import CheckpointError
from .loading import Network, load_network

__all__ = ["CheckpointError", "Network", "load_network", "read_tensors"]
