"""The precisions that the chip computes in, and the pattern that its kernels share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from npufuzz.sim.calls import Call, Kernel, cpu_kernel
from npufuzz.sim.messages import unsupported_dtype
from npufuzz.sim.settings import ALLOW_FLOAT16, state

HALVES = frozenset({torch.float16, torch.bfloat16})
FLOATS = HALVES | {torch.float32, torch.float64}
INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})

_HF32_DROPPED_BITS = 13  # of float32's 23 explicit mantissa bits, which leaves 10


def recomputed(overwrite: Callable[[Call, Any], None], check: Kernel = cpu_kernel) -> Kernel:
    """A kernel that lets the CPU check the call, then has `overwrite` redo the result's values."""

    def kernel(call: Call) -> Any:
        # An in-place or out= call may destroy its own inputs.
        inputs = call.map(cloned) if call.operator.written else call
        result = check(call)
        overwrite(inputs, result)
        return result

    return kernel


def cloned(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else value


def widen(tensor: Tensor) -> Tensor:
    """The tensor in the dtype of its accumulator."""
    return tensor.float() if tensor.dtype in HALVES else tensor


def refuse_float64(call: Call) -> None:
    """The matrix unit has no double precision."""
    if any(tensor.dtype == torch.float64 for tensor in call.tensors()):
        has_bfloat16 = state.options.chip.has_bfloat16
        raise unsupported_dtype(call.operator.family, torch.float64, has_bfloat16=has_bfloat16)


def matrix_unit_input(tensor: Tensor, *, allow_hf32: bool) -> Tensor:
    """A factor as the matrix unit reads it: float32 may lose precision on the way in."""
    if tensor.dtype != torch.float32:
        return tensor
    if state.options.chip.has_hf32:
        return _round_to_hf32(tensor) if allow_hf32 else tensor
    if state.precision_mode == ALLOW_FLOAT16:
        return tensor.half().nan_to_num().float()
    return tensor


def _round_to_hf32(tensor: Tensor) -> Tensor:
    bits = tensor.resolve_neg().view(torch.int32)
    step = 1 << _HF32_DROPPED_BITS
    to_even = (bits >> _HF32_DROPPED_BITS) & 1
    rounded = ((bits + (step // 2 - 1) + to_even) & -step).view(torch.float32)
    # The carry must neither turn a NaN into a number nor the largest numbers into infinity.
    return torch.where(tensor.isnan() | rounded.isinf(), tensor, rounded)
