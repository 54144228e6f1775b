"""Each step's batch, as a function of the seed and the step alone."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterable, Sequence
from functools import lru_cache

import cv2
import numpy as np
import torch
from accelerate import Accelerator
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from ..common.cores import allowed_cores
from ..runtime.results import Ints
from .task import Batch, Example, Examples, Schedule

_MOST_WORKERS = 8


def collate(examples: Sequence[Example]) -> Batch:
    """Stack each name's arrays, padding their first axis with zeros where it differs."""
    batch = {}
    for name in examples[0]:
        arrays = [example[name] for example in examples]
        if all(array.shape == arrays[0].shape for array in arrays):
            batch[name] = torch.from_numpy(np.stack(arrays))
        else:
            batch[name] = pad_sequence([torch.from_numpy(a.copy()) for a in arrays], True)
    return batch


def load_batches(
    examples: Examples, schedule: Schedule, done: int, accelerator: Accelerator
) -> Iterable[Batch]:
    """This process's share of every batch after the first `done`."""
    on_gpu, workers = accelerator.device.type != "cpu", schedule.workers
    if workers is None:
        # Without a GPU, the cores are better spent on the network.
        spare = allowed_cores() // torch.cuda.device_count() - 1 if on_gpu else 0
        workers = min(max(spare, 0), _MOST_WORKERS)
    share = range(accelerator.process_index, schedule.batch, accelerator.num_processes)
    return DataLoader(
        _Batches(examples, schedule, share),
        batch_size=None,
        sampler=range(done, schedule.steps),
        num_workers=workers,
        pin_memory=on_gpu,
        worker_init_fn=_start_worker,
    )


class _Batches(Dataset[Batch]):
    def __init__(self, examples: Examples, schedule: Schedule, share: range) -> None:
        self._examples, self._schedule, self._share = examples, schedule, share

    def __getitem__(self, step: int) -> Batch:
        return collate([self._example(step * self._schedule.batch + row) for row in self._share])

    def _example(self, position: int) -> Example:
        seed, count = self._schedule.seed, len(self._examples)
        epoch, place = divmod(position, count)
        index = int(_order(seed, epoch, count)[place])
        return self._examples.example(index, np.random.default_rng([seed, 1, position]))


@lru_cache(maxsize=1)
def _order(seed: int, epoch: int, count: int) -> Ints:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def _start_worker(_: int) -> None:
    # Ctrl-C and torchrun's SIGTERM go to the whole process group, and the workers must outlive
    # the step that those let finish.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        os.setpgrp()
    cv2.setNumThreads(0)
