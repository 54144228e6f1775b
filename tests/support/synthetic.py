"""The seeded weights and inputs that the golden outputs were computed with."""

import zlib

import numpy as np
import torch


def fill_weights(network, g1=1.0, g2=1.0, keep=()):
    """Overwrite every float tensor but those in `keep` with a draw seeded by its key."""
    for key, tensor in network.state_dict().items():
        if not tensor.is_floating_point() or key in keep:
            continue
        random, shape = np.random.RandomState(zlib.crc32(key.encode())), tuple(tensor.shape)
        if key.endswith("running_var"):
            values = random.uniform(0.5, 1.5, shape)
        elif key.endswith(("running_mean", "bias")):
            values = random.normal(0, 0.1, shape)
        elif tensor.ndim <= 1:
            values = random.uniform(0.5, 1.0, shape) * g1
        else:
            values = random.normal(0, g2 / np.sqrt(tensor.numel() / shape[0]), shape)
        tensor.copy_(torch.from_numpy(np.asarray(values, np.float32)))
    return network.eval()


def uniform(shape, seed=0):
    return torch.from_numpy(np.random.RandomState(seed).uniform(0, 1, shape).astype(np.float32))


def relative_error(actual, expected):
    """Largest difference over largest expected magnitude."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return float(np.abs(actual - expected).max() / np.abs(expected).max())
