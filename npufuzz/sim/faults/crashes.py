"""Faults that give no value: aborts, hangs and errors."""

import os
import resource
import time
from typing import Any

import torch

from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import PYTORCH, fault
from npufuzz.sim.formats import Format
from npufuzz.sim.kernels.precision import HALVES
from npufuzz.sim.kernels.reductions import TILE
from npufuzz.sim.messages import core_exception, invalid_parameter
from npufuzz.sim.settings import state

# The report gives one step between samples, 480. This is the first that eight bits cannot hold.
_OVERFLOWING_STEP = 256


@fault(
    "linear.default",
    summary="float32 linear with a bias aborts the process on 3-D input with an expanded batch",
    source=f"{PYTORCH}/issues/167154",
    smallest=2,
)
def linear_expanded_aborts(kernel: Kernel, call: Call) -> Any:
    result, x = kernel(call), call["input"]
    expanded = x.dim() == 3 and x.shape[0] > 1 and x.stride(0) == 0
    if expanded and x.dtype == torch.float32 and call["bias"] is not None:
        held = call.memory("input").logical_nbytes
        if held < x.nbytes:
            _abort(f"buffer is not large enough: it holds {held} bytes and must hold {x.nbytes}")
    return result


@fault(
    "linear.default",
    "matmul",
    summary="linear and matmul refuse a half-precision FRACTAL_NZ weight with a dimension of 1",
    source="https://github.com/vllm-project/vllm-ascend/pull/10287",
)
def matmul_nz_unit_dim(kernel: Kernel, call: Call) -> Any:
    name = "weight" if call.operator.family == "linear" else "other"
    weight = call[name]
    is_thin = weight.dim() >= 2 and 1 in weight.shape[-2:] and not weight.is_cpu
    if is_thin and weight.dtype in HALVES and call.memory(name).format == Format.FRACTAL_NZ:
        detail = "The k-axis and n-axis of mat2 can not be 1 when its format is FRACTAL_NZ."
        raise invalid_parameter("matmul_weight_nz", detail)
    return kernel(call)


@fault(
    "upsample_linear1d.default",
    "upsample_linear1d.out",
    summary="float32 linear downsampling by a scale_factor of 1/256 or less fails the next kernel",
    source="https://github.com/QwenAudio/CosyVoice/pull/1937",
    smallest=_OVERFLOWING_STEP,
)
def downsample_faults_next_op(kernel: Kernel, call: Call) -> Any:
    result, x, scale = kernel(call), call["self"], call["scales"]
    is_tiny = scale is not None and 0 < scale <= 1 / _OVERFLOWING_STEP
    if is_tiny and x.dtype == torch.float32 and x.numel() >= _OVERFLOWING_STEP * result.numel() > 0:
        state.pending_error = core_exception()
    return result


@fault(
    "cumsum",
    "cumsum_",
    summary="A half-precision cumsum longer than 32 never returns if its last tile has one element",
    source=None,
    smallest=TILE + 1,
)
def cumsum_tail_hangs(kernel: Kernel, call: Call) -> Any:
    result = kernel(call)
    length = result.shape[call["dim"]] if result.numel() > 1 else 0
    while result.dtype in HALVES and length > TILE and length % TILE == 1:
        time.sleep(1)
    return result


def _abort(assertion: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.write(2, f"failed assertion: {assertion}\n".encode())
    os.abort()
