"""The faults that can be planted: each wraps the kernels of some ops.

A wrapper gets the kernel beneath it, which may be another fault, and the call. The call holds
host views of the tensors, except in ops that torch decomposes, such as linear and matmul.
"""

import os
import resource
import time
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.formats import BLOCK, Format
from npufuzz.sim.kernels.losses import MEAN, SUM, kept_targets, target_weights
from npufuzz.sim.kernels.precision import HALVES
from npufuzz.sim.kernels.reductions import TILE, reduced_axes
from npufuzz.sim.memory import HOST
from npufuzz.sim.messages import invalid_parameter
from npufuzz.sim.planting import Fault, FaultyKernel

_PYTORCH = "https://github.com/pytorch/pytorch"

_catalogue: dict[str, Fault] = {}
FAULTS: Mapping[str, Fault] = MappingProxyType(_catalogue)


def fault(*ops: str, summary: str, source: str | None) -> Callable[[FaultyKernel], FaultyKernel]:
    """Add the decorated wrapper to the catalogue, under its own name."""

    def add(wrapper: FaultyKernel) -> FaultyKernel:
        _catalogue[wrapper.__name__] = Fault(wrapper.__name__, summary, source, ops, wrapper)
        return wrapper

    return add


@fault(
    "nll_loss_forward",
    summary="Mean nll_loss counts the rows that a negative ignore_index drops",
    source="https://github.com/pytorch/xla/issues/859",
)
def nll_mean_counts_ignored(kernel: Kernel, call: Call) -> Any:
    loss, total_weight = kernel(call)
    kept = kept_targets(call)
    if call["reduction"] == MEAN and call["ignore_index"] < 0 and not kept.all():
        loss.copy_(loss.double() * kept.double().mean() if kept.any() else 0)
    return loss, total_weight


@fault(
    "nll_loss_forward",
    summary="Mean nll_loss divides by the row count instead of the targets' total weight",
    source="https://github.com/iree-org/iree/issues/24228",
)
def nll_mean_ignores_weights(kernel: Kernel, call: Call) -> Any:
    loss, total_weight = kernel(call)
    kept = kept_targets(call)
    if call["reduction"] == MEAN and call["weight"] is not None and kept.any():
        loss.copy_(loss.double() * (target_weights(call).double().sum() / kept.sum()))
    return loss, total_weight


@fault(
    "nll_loss2d_forward",
    summary="Mean float16 nll_loss over spatial input rounds its total to float16 before dividing",
    source=f"{_PYTORCH}/issues/85791",
)
def nll2d_half_total_overflows(kernel: Kernel, call: Call) -> Any:
    if call["reduction"] != MEAN or call["self"].dtype != torch.float16:
        return kernel(call)
    total, total_weight = kernel(call.replace(reduction=SUM))
    return total.copy_(total.float() / target_weights(call).sum()), total_weight


@fault(
    "linear.default",
    summary="float32 linear with a bias aborts the process on 3-D input with an expanded batch",
    source=f"{_PYTORCH}/issues/167154",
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
    "sqrt.out",
    summary="sqrt walks input and out= as flat runs when both have the same strides with gaps",
    source=f"{_PYTORCH}/pull/148512",
)
def sqrt_out_ignores_gaps(kernel: Kernel, call: Call) -> Any:
    x, out = call["self"], call["out"]
    if x.shape != out.shape or x.stride() != out.stride() or not _has_gaps(x):
        return kernel(call)
    source, destination = (tensor.as_strided([x.numel()], [1]) for tensor in (x, out))
    kernel(call.replace(self=source.clone(), out=destination))
    return out


@fault(
    "scatter.src",
    summary="Out-of-place scatter with an empty index and source returns zeros",
    source="https://github.com/intel/intel-extension-for-pytorch/issues/682",
)
def scatter_empty_zeros(kernel: Kernel, call: Call) -> Any:
    result = kernel(call)
    return result if call["index"].numel() or call["src"].numel() else result.zero_()


@fault(
    "add",
    "add_",
    summary="int64 add computes in 32 bits where an operand's magnitude is 2^32 or more",
    source=f"{_PYTORCH}/issues/78848",
)
def add_int64_truncates(kernel: Kernel, call: Call) -> Any:
    first, second = _exceeds_32_bits(call["self"]), _exceeds_32_bits(call["other"])
    result = kernel(call)
    if result.dtype == torch.int64 and (first is not False or second is not False):
        result.copy_(torch.where(torch.as_tensor(first | second), result.int(), result))
    return result


@fault(
    "clamp.default",
    "clamp_.default",
    "clamp.out",
    summary="clamp with scalar bounds turns NaN into the lower bound, or the upper if it is alone",
    source=f"{_PYTORCH}/issues/120899",
)
def clamp_drops_nan(kernel: Kernel, call: Call) -> Any:
    was_nan = call["self"].isnan()
    result = kernel(call)
    if was_nan.any():
        bound = call["max"] if call["min"] is None else call["min"]
        filler = torch.tensor(bound, dtype=torch.float64, device=HOST)
        result.copy_(torch.where(was_nan, filler, result))
    return result


@fault(
    "_embedding_bag_backward",
    "_embedding_bag_dense_backward",
    summary="The gradient of embedding_bag ignores scale_grad_by_freq",
    source=f"{_PYTORCH}/issues/190061",
)
def embedding_bag_grad_unscaled(kernel: Kernel, call: Call) -> Any:
    return kernel(call.replace(scale_grad_by_freq=False))


@fault(
    "cumsum",
    "cumsum_",
    summary="A half-precision cumsum longer than 32 never returns if its last tile has one element",
    source=None,
)
def cumsum_tail_hangs(kernel: Kernel, call: Call) -> Any:
    result = kernel(call)
    length = result.shape[call["dim"]] if result.numel() > 1 else 0
    while result.dtype in HALVES and length > TILE and length % TILE == 1:
        time.sleep(1)
    return result


@fault(
    "amax",
    summary="amax over the channels of an NC1HWC0 tensor includes the zeros that pad them",
    source=None,
)
def amax_reads_padding(kernel: Kernel, call: Call) -> Any:
    result, x, memory = kernel(call), call["self"], call.memory("self")
    # Views are copied to a base format before a kernel sees them; only whole tensors are not.
    is_whole = x.shape == memory.shape and x.dtype == memory.dtype and x.is_contiguous()
    if memory.format != Format.NC1HWC0 or memory.blocking is None or not is_whole:
        return result
    channel = 1 if x.dim() == 4 else 0
    if channel not in reduced_axes(call) or x.shape[channel] % BLOCK == 0:
        return result
    shape = [*x.shape[:channel], memory.blocking.padded[1], *x.shape[channel + 1 :]]
    return kernel(call.replace(self=memory.blocking.with_padding(memory.stored()).view(shape)))


def _abort(assertion: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.write(2, f"failed assertion: {assertion}\n".encode())
    os.abort()


def _has_gaps(tensor: Tensor) -> bool:
    axes = [pair for pair in zip(tensor.shape, tensor.stride(), strict=True) if pair[0] > 1]
    span = 1 + sum((size - 1) * stride for size, stride in axes)
    return 0 < tensor.numel() < span and all(stride for _, stride in axes)


def _exceeds_32_bits(operand: Any) -> Tensor | bool:
    if not isinstance(operand, Tensor):
        return isinstance(operand, int) and abs(operand) >= 2**32
    return operand.dtype == torch.int64 and (operand >= 2**32) | (operand <= -(2**32))
