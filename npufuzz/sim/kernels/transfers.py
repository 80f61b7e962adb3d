"""Copies and allocations whose default implementations do not work on this device."""

from typing import Any

import torch

from npufuzz.sim import allocator
from npufuzz.sim.calls import Call, Kernel, cpu_kernel


def _to_copy(call: Call) -> Any:
    # Every copy here is synchronous, and there is no pinned memory to ask for.
    if call["non_blocking"] or call["pin_memory"]:
        call = call.replace(non_blocking=False, pin_memory=None)
    return cpu_kernel(call)


def _empty(call: Call) -> Any:
    result = cpu_kernel(call)
    if not call.operator.written and result.layout == torch.strided and not result.is_quantized:
        allocator.recycle_into(result.untyped_storage())
    return result


def _zeros(call: Call) -> Any:
    # The CPU's version has no storage, which device memory cannot stand for.
    return torch.zeros(*call.args, **call.kwargs)


KERNELS: dict[str, Kernel] = {
    "copy": cpu_kernel,
    # Its in-place form looks for a native kernel instead of going through the dispatcher.
    "conj_physical": cpu_kernel,
    "_to_copy": _to_copy,
    # empty_like, new_empty and the rest decompose into these.
    "empty": _empty,
    "empty_strided": _empty,
    "_efficientzerotensor": _zeros,
}
