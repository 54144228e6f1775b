import signal
from dataclasses import replace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from actedge.common.errors import ActedgeError
from actedge.train.loop import SNAPSHOT, train
from actedge.train.task import Schedule
from support.toy_task import ToyTask

SCHEDULE = Schedule(steps=12, batch=8, learning_rate=0.05, validations=4)


def assert_same_weights(task, weights):
    torch.testing.assert_close(dict(task.network.state_dict()), dict(weights), rtol=0, atol=0)


class Interrupted(ToyTask):
    steps, stop = 0, signal.SIGINT

    def loss(self, batch):
        self.steps += 1
        if self.steps == 5:
            signal.raise_signal(self.stop)
        return super().loss(batch)


@pytest.mark.parametrize(
    "changes", [{}, {"optimiser": "adamw"}, {"mixed_precision": "bf16"}], ids=str
)
def test_the_loss_falls(changes):
    history = train(ToyTask(), replace(SCHEDULE, steps=30, **changes))
    assert sum(history.losses[-5:]) < sum(history.losses[:5]) / 3
    assert history.samples == 240
    assert 0 < history.waiting_share < 1


def test_mixed_precision_reaches_the_network():
    task, types = ToyTask(), set()
    task.network.register_forward_hook(lambda _, __, output: types.add(output.dtype))
    train(task, replace(SCHEDULE, steps=1, mixed_precision="bf16"))
    assert types == {torch.bfloat16}


@pytest.mark.parametrize(("optimiser", "stop"), [("muon", "SIGINT"), ("adamw", "SIGTERM")])
def test_an_interrupted_run_resumes_to_the_same_bits(tmp_path, optimiser, stop):
    schedule = replace(SCHEDULE, optimiser=optimiser)
    whole, resumed, stopped = ToyTask(dropout=0.2), ToyTask(dropout=0.2), Interrupted(dropout=0.2)
    losses = train(whole, schedule).losses
    stopped.stop = getattr(signal, stop)
    with pytest.raises(KeyboardInterrupt):
        train(stopped, schedule, tmp_path)
    assert train(resumed, schedule, tmp_path).losses == losses
    assert len(resumed.validated) == 3
    assert_same_weights(resumed, whole.network.state_dict())
    # File by file: two that one process opens in one second sort by a counter, 10 before 9.
    logs = [EventAccumulator(str(file)).Reload() for file in tmp_path.glob("events.*")]
    curve = sorted((point.step, point.value) for log in logs for point in log.Scalars("loss"))
    assert [value for _, value in curve] == losses


def test_the_last_of_the_best_weights_are_kept():
    task = ToyTask(scores=[0.2, 0.9, 0.9, 0.5])
    history = train(task, SCHEDULE)
    assert (history.best_step, history.scores) == (9, {"score": 0.9})
    assert_same_weights(task, task.validated[2])


def test_the_best_weights_survive_an_interruption(tmp_path):
    stopped, resumed = Interrupted(scores=[0.9]), ToyTask(scores=[0.1] * 3)
    with pytest.raises(KeyboardInterrupt):
        train(stopped, SCHEDULE, tmp_path)
    train(resumed, SCHEDULE, tmp_path)
    assert_same_weights(resumed, stopped.validated[0])


def test_workers_change_nothing():
    assert (
        train(ToyTask(), replace(SCHEDULE, workers=1)).losses == train(ToyTask(), SCHEDULE).losses
    )


def test_a_frozen_batch_norm_keeps_its_statistics():
    task = ToyTask()
    task.network[1].requires_grad_(False)
    train(task, SCHEDULE)
    assert not task.network[1].running_mean.any()


def test_a_rate_factor_applies_to_its_parameters_alone():
    task, fresh = ToyTask(), ToyTask()
    train(task, replace(SCHEDULE, rate_factors={"0.": 0.0}))
    assert torch.equal(task.network[0].weight, fresh.network[0].weight)
    assert not torch.equal(task.network[3].weight, fresh.network[3].weight)


def test_another_run_or_a_damaged_snapshot_is_refused(tmp_path):
    train(ToyTask(), SCHEDULE, tmp_path)
    with pytest.raises(ActedgeError, match="steps = 12, not 13"):
        train(ToyTask(), replace(SCHEDULE, steps=13), tmp_path)
    (tmp_path / SNAPSHOT).write_bytes(b"not a snapshot")
    with pytest.raises(ActedgeError, match="Cannot resume"):
        train(ToyTask(), SCHEDULE, tmp_path)


@pytest.mark.parametrize(
    ("precision", "remedy"), [("no", "Lower the learning rate"), ("fp16", "mixed_precision=no")]
)
def test_a_diverging_run_says_so(precision, remedy):
    with pytest.raises(ActedgeError, match=remedy):
        train(ToyTask(), replace(SCHEDULE, learning_rate=1e20, mixed_precision=precision))


def test_a_full_gpu_names_the_batch():
    class TooLarge(ToyTask):
        def loss(self, batch):
            raise torch.OutOfMemoryError

    with pytest.raises(ActedgeError, match="memory for a batch of 8"):
        train(TooLarge(), SCHEDULE)
