"""Copies, casts and allocations."""

from typing import Any

import torch
from torch import Tensor

from npufuzz.sim import allocator
from npufuzz.sim.calls import Call, Kernel, cpu_kernel
from npufuzz.sim.kernels.precision import INTEGERS
from npufuzz.sim.messages import warn_once
from npufuzz.sim.settings import state


def _to_copy(call: Call) -> Any:
    # The queue has dealt with these. The CPU's kernel would look for an allocator of pinned memory.
    if call["non_blocking"] or call["pin_memory"]:
        call = call.replace(non_blocking=False, pin_memory=None)
    if not state.options.float64_casts and _only_widens(call):
        warn_once("Device do not support double dtype now, dtype cast replace with float.")
        call = call.replace(dtype=torch.float32)
    return _saturated(cpu_kernel(call), call["self"])


def _only_widens(call: Call) -> bool:
    """A copy that names a device or a layout keeps float64, on a real card too."""
    alone = call["device"] is None and call["layout"] is None
    return alone and call["dtype"] == torch.float64 != call["self"].dtype


def _copy(call: Call) -> Any:
    return _saturated(cpu_kernel(call), call["src"])


def _saturated(result: Tensor, source: Any) -> Tensor:
    """Floats that an integer dtype cannot hold become its nearest limit, and NaN becomes 0."""
    if result.dtype in INTEGERS and isinstance(source, Tensor) and source.is_floating_point():
        limits, wide = torch.iinfo(result.dtype), source.double()
        result.masked_fill_(wide >= float(limits.max), limits.max)
        result.masked_fill_(wide <= float(limits.min), limits.min)
        result.masked_fill_(wide.isnan(), 0)
    return result


def _empty(call: Call) -> Any:
    result = cpu_kernel(call)
    if not call.operator.written and result.layout == torch.strided and not result.is_quantized:
        allocator.recycle_into(result.untyped_storage())
    return result


def _zeros(call: Call) -> Any:
    # The CPU's version has no storage, which device memory cannot stand for.
    return torch.zeros(*call.args, **call.kwargs)


KERNELS: dict[str, Kernel] = {
    "copy": _copy,
    # Its in-place form looks for a native kernel instead of going through the dispatcher.
    "conj_physical": cpu_kernel,
    "_to_copy": _to_copy,
    # empty_like, new_empty and the rest decompose into these.
    "empty": _empty,
    "empty_strided": _empty,
    "_efficientzerotensor": _zeros,
}
