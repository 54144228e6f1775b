"""The one training loop."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from ..common.errors import ActedgeError
from .batches import load_batches
from .data.classes import parted
from .optimiser import Optimiser
from .processes import on_first, start_accelerator, whole_batch
from .snapshot import Snapshot, Tensors, TrainHistory
from .task import Batch, Schedule, Scores, Task

SNAPSHOT = "resume.safetensors"

_SAVE_EVERY_S = 120
_LARGEST_GRADIENT = 10.0
_FREE_TO_CHANGE = ("workers", "mixed_precision")


def train(
    task: Task, schedule: Schedule, folder: Path | None = None, name: str = ""
) -> TrainHistory:
    """Train `task.network`, and leave it on the CPU in eval mode, with its best weights.

    `folder` gets TensorBoard curves and a snapshot, from which the same call resumes. Ctrl-C or
    SIGTERM finishes the step, writes the snapshot and raises KeyboardInterrupt.
    """
    run = _Run(task, schedule, folder)
    history, first = run.history, run.accelerator.is_main_process
    done, interval = len(history.losses), math.ceil(schedule.steps / max(schedule.validations, 1))
    with ExitStack() as stack:
        stopping = stack.enter_context(_deferred_interrupt())
        bar = tqdm(desc=name, total=schedule.steps, initial=done, disable=None if first else True)
        stack.enter_context(bar)
        curves = None
        if folder and first:
            curves = stack.enter_context(SummaryWriter(folder, purge_step=done + 1))

        saved = asked = time.perf_counter()
        batches = load_batches(task.examples, schedule, done, run.accelerator)
        for step, batch in enumerate(batches, done + 1):
            history.waiting_s += time.perf_counter() - asked
            rate = run.optimiser.set_rate(step)
            try:
                terms, stop = run.learn(batch, step, stopping)
            except torch.OutOfMemoryError as error:
                raise ActedgeError(
                    f"The GPU has too little free memory for a batch of {schedule.batch}. "
                    "Lower the stage's batch in the recipe's [train] table."
                ) from error
            loss = sum(terms.values())
            history.losses.append(loss)
            history.samples += schedule.batch
            history.seconds += time.perf_counter() - asked

            figures = {
                "loss": loss,
                **{f"loss/{key}": value for key, value in terms.items()},
                "learning_rate": rate,
                "samples_per_s": history.samples_per_s,
                "waiting_share": history.waiting_share,
            }
            last = step == schedule.steps
            if first and (last or step % interval == 0):
                figures |= {f"validation/{key}": value for key, value in run.validate(step).items()}
            if curves:
                for key, value in figures.items():
                    curves.add_scalar(key, value, step)
            bar.set_postfix({"loss": loss, **history.scores}, refresh=False)
            bar.update()
            if first and (stop or last or time.perf_counter() - saved > _SAVE_EVERY_S):
                run.save()
                saved = time.perf_counter()
            if stop:
                raise KeyboardInterrupt
            asked = time.perf_counter()
    return run.finish()


class _Loss(nn.Module):
    """Gives Accelerate one forward pass to wrap, however the task calls its network."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.network, self._loss = task.network, task.loss
        self._whole_batch = whole_batch(task.network)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        with self._whole_batch:
            return self._loss(batch)


class _Run:
    def __init__(self, task: Task, schedule: Schedule, folder: Path | None) -> None:
        self.accelerator = start_accelerator(schedule.mixed_precision)
        if schedule.batch % (processes := self.accelerator.num_processes):
            raise ActedgeError(
                f"{processes} processes cannot share a batch of {schedule.batch} evenly. "
                f"Set the batch to a multiple of {processes}."
            )
        self._task, self._network, self._seed = task, task.network, schedule.seed
        self._path = folder / SNAPSHOT if folder else None
        self._settings = {k: v for k, v in asdict(schedule).items() if k not in _FREE_TO_CHANGE}
        self._settings["examples"] = len(task.examples)
        self.optimiser = Optimiser(self._network.to(self.accelerator.device), schedule)
        self.history = TrainHistory()
        self._best: Tensors = {}
        if snapshot := on_first(self.accelerator, self._read_snapshot):
            self._restore(snapshot)
        self._loss, self._stepper = self.accelerator.prepare(_Loss(task), self.optimiser)
        self._start_training()

    def learn(self, batch: Batch, step: int, stopping: threading.Event) -> tuple[Scores, bool]:
        """Take one step. Returns the whole batch's loss terms, and whether to stop."""
        accelerator, device = self.accelerator, self.accelerator.device
        # Dropout then needs no state of its own to resume.
        torch.manual_seed(hash((self._seed, step)))
        terms = self._loss(
            {key: value.to(device, non_blocking=True) for key, value in batch.items()}
        )
        losses = torch.stack(list(terms.values()))
        self.optimiser.zero_grad()
        accelerator.backward(losses.sum())
        accelerator.clip_grad_norm_(self._network.parameters(), _LARGEST_GRADIENT)
        self._stepper.step()
        news = torch.cat([losses.detach(), losses.new_tensor([stopping.is_set()])])
        *means, stop = accelerator.reduce(news, "mean").tolist()
        if not math.isfinite(sum(means)):
            remedy = "Lower the learning rate."
            if accelerator.mixed_precision == "fp16":
                remedy = "FP16 may have overflowed: set train.mixed_precision=no, or a lower rate."
            raise ActedgeError(f"The loss is {sum(means)} at step {step}. {remedy}")
        return dict(zip(terms, means, strict=True)), stop > 0

    def validate(self, step: int) -> Scores:
        self._network.eval()
        with torch.no_grad():
            scores = self._task.validate()
        self._start_training()
        best = next(iter(self.history.scores.values()), -math.inf)
        # Of equals the later wins: a small validation set is soon all right.
        if scores and next(iter(scores.values())) >= best:
            self.history.scores, self.history.class_scores = parted(scores)
            self.history.best_step, self._best = step, self._weights()
        return scores

    def save(self) -> None:
        if self._path:
            scaler = self.accelerator.scaler.state_dict() if self.accelerator.scaler else {}
            state = self.optimiser.state_dict()["state"]
            parts = self._settings, self.history, scaler, self._weights(), self._best, state
            Snapshot(*parts).write(self._path)

    def finish(self) -> TrainHistory:
        history, best = on_first(self.accelerator, lambda: (self.history, self._best))
        self.optimiser.zero_grad()
        self._network.cpu().eval()
        if best:
            self._network.load_state_dict(best)
        self.accelerator.free_memory()
        return history

    def _read_snapshot(self) -> Snapshot | None:
        return Snapshot.read(self._path) if self._path and self._path.exists() else None

    def _restore(self, snapshot: Snapshot) -> None:
        for key, value in self._settings.items():
            if snapshot.settings.get(key) != value:
                raise ActedgeError(
                    f"{self._path} is from a run with {key} = {snapshot.settings.get(key)}, not "
                    f"{value}. Resume with the same settings, or train into another folder."
                )
        self._network.load_state_dict(snapshot.network)
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": snapshot.optimiser})
        for parameter, state in self.optimiser.state.items():
            # The file forgets channels-last strides, which the fused step takes on trust.
            for key in state.keys() - {"step"}:
                state[key] = torch.empty_like(parameter).copy_(state[key])
        if self.accelerator.scaler and snapshot.scaler:
            self.accelerator.scaler.load_state_dict(snapshot.scaler)
        self.history, self._best = snapshot.history, snapshot.best

    def _start_training(self) -> None:
        for module in self._network.train().modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.train(module.weight.requires_grad)

    def _weights(self) -> Tensors:
        return {k: v.to("cpu", copy=True) for k, v in self._network.state_dict().items()}


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into an event, so that neither lands in the middle of a step."""
    stopping = threading.Event()
    in_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM) if in_main else ():
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: stopping.set()))
        yield stopping
