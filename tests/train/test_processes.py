"""Run as a script, this is what torchrun starts."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from actedge.export import load_recipe
from actedge.train.loop import train
from actedge.train.task import Schedule
from actedge.train.trainer import train_recipe
from support.skeleton_clips import skeleton_dataset, skeleton_recipe
from support.toy_task import ToyTask


def train_all(folder, name):
    toy = ToyTask(dropout=0.2)
    train(toy, Schedule(steps=12, batch=8, learning_rate=0.05))
    weights = {key: tensor.contiguous() for key, tensor in toy.network.state_dict().items()}
    save_file(weights, folder / f"{name}-toy-{os.environ.get('RANK', 0)}.safetensors")
    for scratch in ("true", "false"):
        settings = [f"train.from_scratch={scratch}", "train.skeleton={steps=6, batch=8}"]
        recipe = load_recipe(folder / "old.toml", settings)
        train_recipe(recipe, skeleton_dataset(["bow", "wave"]), folder / f"{name}-{scratch}")


@pytest.mark.slow
def test_two_processes_train_the_weights_of_one(tmp_path):
    skeleton_recipe(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    environment = {
        "PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[1:3])),
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-m", *torchrun, f"--master-port={port}", __file__, tmp_path]
    subprocess.run(command, env=os.environ | environment, check=True, timeout=900)
    train_all(tmp_path, "one")

    def weights(name):
        return load_file(tmp_path / f"{name}.safetensors")

    # The toy has a batch norm, dropout, and a loss divided by a count that differs by process.
    for rank in (0, 1):
        torch.testing.assert_close(weights(f"two-toy-{rank}"), weights("one-toy-0"))
    for scratch in ("false", "true"):
        one, two = (weights(f"{name}-{scratch}/joint") for name in ("one", "two"))
        if scratch == "true":
            # A batch norm cancels a bias before it. Its gradient is rounding error, which Adam
            # scales up, and the running mean follows it.
            cancelled = ("conv.bias", "conv_d.0.bias", "conv_d.1.bias", "conv_d.2.bias")
            cancelled += ("down.0.bias", "running_mean")
            one, two = (
                {k: t for k, t in w.items() if not k.endswith(cancelled)} for w in (one, two)
            )
        torch.testing.assert_close(two, one, rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    train_all(Path(sys.argv[1]), "two")
