"""Write checkpoints in the containers that the networks' authors publish."""

import argparse
import pickle
import sys
import types
from collections import OrderedDict
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch


class HistoryBuffer:
    """Pickles as mmengine's does: by that name, with NumPy arrays and methods in its state."""

    __module__ = "mmengine.logging.history_buffer"

    def __init__(self):
        self._log_history = np.linspace(1, 0, 5)
        self.statistics_methods = {"mean": self.mean}

    def mean(self):
        return self._log_history.mean()


class _NumPy1Pickler(pickle._Pickler):
    """Names NumPy's reconstructors as NumPy 1 did."""

    def save_global(self, obj, name=None):
        if getattr(obj, "__module__", None) != "numpy._core.multiarray":
            return super().save_global(obj, name)
        self.write(pickle.GLOBAL + f"numpy.core.multiarray\n{obj.__name__}\n".encode())
        return self.memoize(obj)


@contextmanager
def _as_on_a_training_machine():
    """Tag tensors as CUDA's, and make mmengine's module name resolve."""
    module = types.ModuleType(HistoryBuffer.__module__)
    module.HistoryBuffer = HistoryBuffer
    names = ("mmengine", "mmengine.logging", module.__name__)
    with (
        mock.patch("torch.serialization.location_tag", return_value="cuda:0"),
        mock.patch.dict(sys.modules, dict.fromkeys(names, module)),
    ):
        yield


def save_container(contents, path, legacy=False, numpy1=True):
    """`torch.save` as from a GPU, in the zip or the legacy format, with NumPy 1's or 2's names."""
    old_names = types.SimpleNamespace(__name__="pickle", Pickler=_NumPy1Pickler, dump=pickle.dump)
    with _as_on_a_training_machine():
        torch.save(
            contents,
            path,
            pickle_module=old_names if numpy1 else pickle,
            _use_new_zipfile_serialization=not legacy,
        )
    return path


def yowo_container(tensors):
    return {
        "epoch": 5,
        "state_dict": OrderedDict((f"module.{key}", value) for key, value in tensors.items()),
        "optimizer": {"state": {}, "param_groups": [{"lr": np.float64(1e-4), "params": [0]}]},
        "score": np.float64(0.87),
    }


def yowov2_container(tensors):
    return {"model": tensors, "epoch": 7, "args": argparse.Namespace(len_clip=16, cuda=True)}


def openmmlab_container(tensors):
    dataset = {"sigmas": np.full(17, 0.05, np.float32), "colors": np.zeros((17, 3), np.uint8)}
    return {"meta": {"epoch": 80, "dataset_meta": dataset}, "state_dict": tensors}


def openmmlab_training_container(tensors):
    statistics = {f"data_preprocessor.{name}": torch.ones(3, 1, 1) for name in ("mean", "std")}
    return openmmlab_container(OrderedDict(statistics | tensors)) | {
        "message_hub": {"log_scalars": OrderedDict(loss=HistoryBuffer())},
        "optimizer": {"state": {0: {"momentum_buffer": torch.zeros(3)}}},
        "param_schedulers": [{"last_step": 9, "base_values": [0.1]}],
    }


def paper_agcn_container(tensors):
    return OrderedDict(item for item in tensors.items() if "num_batches_tracked" not in item[0])


def save_official(network, path):
    """Write `network` to `path` as its authors would have, and return `path`."""
    name = type(network).__name__
    if name == "Agcn":
        name = network.config.flavour
    container, legacy = {
        "Yowo": (yowo_container, True),
        "YowoV2": (yowov2_container, False),
        "RtmPose": (openmmlab_container, True),
        "mmaction2": (openmmlab_container, True),
        "paper": (paper_agcn_container, True),
    }[name]
    return save_container(container(network.state_dict()), path, legacy)
