"""Faults that count in 16 bits, so that a long axis wraps around."""

from typing import Any

import torch
from torch import Tensor

from npufuzz.sim import allocator
from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import PYTORCH, fault
from npufuzz.sim.memory import host_view, memory_of

_WRAP = 1 << 16


@fault(
    "convolution",
    summary="1-D and 2-D convolutions write output channel c to c mod 65536, and leave zeros",
    source=f"{PYTORCH}/issues/129207",
    smallest=_WRAP + 1,
)
def conv_channels_wrap(kernel: Kernel, call: Call) -> Any:
    result = kernel(call)
    if result.dim() in (3, 4) and result.shape[1] > _WRAP:
        _wrap_around(result.transpose(0, 1)).zero_()
    return result


@fault(
    "linear.default",
    summary="float32 linear with a bias stores batch b at b mod 65536, and leaves stale memory",
    source=f"{PYTORCH}/issues/189495",
    smallest=_WRAP + 1,
)
def linear_batch_wraps(kernel: Kernel, call: Call) -> Any:
    x = call["input"]
    is_long = x.dim() == 3 and len(x) > _WRAP and x.is_contiguous()
    if not is_long or x.dtype != torch.float32 or call["bias"] is None:
        return kernel(call)
    # Taken first, or a temporary of the decomposition would be the last block freed.
    stale = allocator.recycled(x.shape[:2].numel() * call["weight"].shape[:-1].numel() * x.itemsize)
    result = kernel(call)
    if result.numel():
        batches = host_view(memory_of(result.untyped_storage()).host, result)
        _wrap_around(batches).copy_(stale.view(x.dtype).view(result.shape)[_WRAP:])
    return result


def _wrap_around(rows: Tensor) -> Tensor:
    """Store each row at its index mod 65536, in order. Returns the rows that are never written."""
    for lap in rows[_WRAP:].split(_WRAP):
        rows[: len(lap)] = lap
    return rows[_WRAP:]
