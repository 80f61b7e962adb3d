"""Faults that misread strides, offsets or padding."""

from typing import Any

from torch import Tensor

from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import PYTORCH, fault
from npufuzz.sim.formats import BLOCK, Format
from npufuzz.sim.kernels.reductions import reduced_axes


@fault(
    *("add", "sub", "mul", "div"),
    *("add_", "sub_", "mul_", "div_"),
    summary="add, sub, mul and div read a 0-d host operand from the start of its storage",
    source=f"{PYTORCH}/issues/187117",
)
def host_scalar_offset_ignored(kernel: Kernel, call: Call) -> Any:
    for name in ("self", "other"):
        operand = (call.origin or call)[name]
        if isinstance(operand, Tensor) and operand.is_cpu and operand.storage_offset():
            call = call.replace(**{name: operand.as_strided((), (), 0)})
    return kernel(call)


@fault(
    "addcdiv_",
    summary="addcdiv_ stores its result in row-major order, although self is transposed",
    source=f"{PYTORCH}/issues/118115",
    smallest=4,
)
def addcdiv_ignores_strides(kernel: Kernel, call: Call) -> Any:
    result = kernel(call)
    if not result.is_contiguous() and _span(result) == result.numel():
        result.as_strided([result.numel()], [1]).copy_(result.contiguous().view(-1))
    return result


@fault(
    "sqrt.out",
    summary="sqrt walks input and out= as flat runs when both have the same strides with gaps",
    source=f"{PYTORCH}/pull/148512",
    smallest=2,
)
def sqrt_out_ignores_gaps(kernel: Kernel, call: Call) -> Any:
    x, out = call["self"], call["out"]
    if x.shape != out.shape or x.stride() != out.stride() or not _has_gaps(x):
        return kernel(call)
    source, destination = (tensor.as_strided([x.numel()], [1]) for tensor in (x, out))
    kernel(call.replace(self=source.clone(), out=destination))
    return out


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


def _span(tensor: Tensor) -> int:
    """How many elements of the storage lie from the tensor's first to its last."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in axes)


def _has_gaps(tensor: Tensor) -> bool:
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    is_expanded = any(size > 1 and not stride for size, stride in axes)
    return 0 < tensor.numel() < _span(tensor) and not is_expanded
