"""Copies and allocations that the CPU's kernels would get wrong for a device."""

from typing import Any

import torch

from npufuzz.sim.calls import Call, Kernel, cpu_kernel


def _to_copy(call: Call) -> Any:
    # Every copy here is synchronous, and there is no pinned memory to ask for.
    return cpu_kernel(call.replace(non_blocking=False, pin_memory=None))


def _zeros(call: Call) -> Any:
    # The CPU's version has no storage, which device memory cannot stand for.
    return torch.zeros(*call.args, **call.kwargs)


KERNELS: dict[str, Kernel] = {
    "copy": cpu_kernel,
    "_to_copy": _to_copy,
    "_efficientzerotensor": _zeros,
}
