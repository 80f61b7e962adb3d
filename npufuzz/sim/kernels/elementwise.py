"""Elementwise kernels that differ from the CPU's at and around zero."""

import functools
from typing import Any

import torch
from torch import Tensor

from npufuzz.sim.calls import Call, Kernel, cpu_kernel
from npufuzz.sim.kernels.precision import FLOATS, recomputed

_SMALLEST_NORMAL = 2.0**-126


def _without_negative_zero(call: Call) -> Any:
    result = cpu_kernel(call)
    return result.add_(0.0) if result.dtype in FLOATS else result


def _flushed_below(least: float, call: Call) -> Any:
    result = cpu_kernel(call)
    if result.dtype == call["self"].dtype == torch.float32:
        result.masked_fill_(result < least, 0)
    return result


def _as_complement(probability: Tensor) -> Tensor:
    """Rounded as 1 - q is, so that small values keep only their absolute accuracy."""
    return probability.sub_(1).add_(1)


def _sigmoid(call: Call) -> Any:
    result = cpu_kernel(call)
    return _as_complement(result) if result.dtype == torch.float32 else result


@recomputed
def _silu(call: Call, result: Tensor) -> None:
    if result.dtype == torch.float32:
        torch.mul(call["self"], _as_complement(call["self"].sigmoid()), out=result)


KERNELS: dict[str, Kernel] = {
    "relu": _without_negative_zero,
    "maximum": _without_negative_zero,
    "exp": functools.partial(_flushed_below, _SMALLEST_NORMAL),
    "exp2": functools.partial(_flushed_below, _SMALLEST_NORMAL),
    # Here it is the input that is flushed.
    "sqrt": functools.partial(_flushed_below, _SMALLEST_NORMAL**0.5),
    "sigmoid": _sigmoid,
    "silu": _silu,
}
