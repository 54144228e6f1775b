"""Several processes under torchrun, computing what one would on the whole batch."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from accelerate.utils import broadcast_object_list, check_cuda_p2p_ib_support
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# The other processes wait while the first labels footage or validates.
_PATIENCE = timedelta(hours=24)
_DROPOUTS = (functional.dropout, functional.dropout2d, functional.dropout3d)

_Value = TypeVar("_Value")


def start_accelerator(mixed_precision: str = "no") -> Accelerator:
    has_gpu = torch.cuda.is_available()
    if mixed_precision == "auto":
        # Tensor cores take FP16 from Volta on, and bfloat16, which cannot overflow, from Ampere on.
        generation = torch.cuda.get_device_capability()[0] if has_gpu else 0
        mixed_precision = "bf16" if generation >= 8 else "fp16" if generation == 7 else "no"
    if has_gpu and not check_cuda_p2p_ib_support():
        # Accelerate refuses a pair of RTX 40 cards without these, which its own launcher sets.
        os.environ.update(NCCL_P2P_DISABLE="1", NCCL_IB_DISABLE="1")
    # Accelerate would otherwise hold the whole process to the first precision that it was given.
    AcceleratorState._reset_state()
    return Accelerator(
        cpu=not has_gpu,
        mixed_precision=mixed_precision,
        kwargs_handlers=[
            InitProcessGroupKwargs(backend=None, timeout=_PATIENCE),
            DistributedDataParallelKwargs(find_unused_parameters=True),
        ],
    )


@atexit.register
def _leave_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def on_first(accelerator: Accelerator, work: Callable[[], _Value]) -> _Value:
    """Run `work` in the first process alone, and give every process its result."""
    result = [work() if accelerator.is_main_process else None]
    return cast("_Value", broadcast_object_list(result)[0])


def divisor(count: Tensor) -> Tensor:
    """What to divide a summed loss by: `count` over the whole batch, at least 1, per process.

    Every process must call it, whatever its share of the batch holds.
    """
    total = count.detach().float().clone()
    if not distributed.is_initialized():
        return total.clamp(min=1)
    distributed.all_reduce(total)
    return total.clamp(min=1) / distributed.get_world_size()


def whole_batch(network: nn.Module) -> AbstractContextManager[Any]:
    """Within it, batch norm and dropout act as they would on all processes' samples together.

    PyTorch's SyncBatchNorm runs only on a GPU, and replaces the network's modules.
    """
    drops = any(isinstance(module, nn.modules.dropout._DropoutNd) for module in network.modules())
    return _WholeBatch() if drops or distributed.is_initialized() else nullcontext()


class _WholeBatch(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        several = distributed.is_initialized()
        if func is functional.batch_norm and kwargs["training"] and several:
            return _batch_norm(*args, **kwargs)
        if func in _DROPOUTS and kwargs["training"]:
            rank, count = (
                (distributed.get_rank(), distributed.get_world_size()) if several else (0, 1)
            )
            (x,) = args
            return x * func(x.new_ones(count * len(x), *x.shape[1:]), **kwargs)[rank::count]
        return func(*args, **(kwargs or {}))


class _MeanOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, value: Tensor) -> Tensor:
        mean = value.contiguous() / distributed.get_world_size()
        distributed.all_reduce(mean)
        return mean

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _MeanOverProcesses.forward(context, *gradients)


def _batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    *,
    weight: Tensor,
    bias: Tensor,
    momentum: float,
    eps: float,
    **_: bool,
) -> Tensor:
    axes, shape = [0, *range(2, x.ndim)], (-1, *[1] * (x.ndim - 2))
    wide = x.to(weight.dtype)
    # In double precision, since the variance is a difference of two large moments.
    variance, mean = (part.double() for part in torch.var_mean(wide, axes, correction=0))
    moments = torch.stack([mean, variance + mean.square()])
    mean, square = _MeanOverProcesses.apply(moments)  # type: ignore[no-untyped-call]
    variance, mean = (square - mean.square()).to(weight.dtype), mean.to(weight.dtype)
    count = x.numel() // x.shape[1] * distributed.get_world_size()
    running_mean.lerp_(mean.detach(), momentum)
    running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    scale = weight * (variance + eps).rsqrt()
    return bias.view(shape).addcmul(wide - mean.view(shape), scale.view(shape)).to(x.dtype)
