"""Train the starter's networks: `python -m actedge.train.starter OUT_DIR FOOTAGE_DIR`."""

from .stages import train_starter

__all__ = ["train_starter"]
