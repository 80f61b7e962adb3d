"""Faults in copy_. `Tensor.to` is another kernel, which they leave alone."""

from typing import Any

import torch
from torch import Tensor

from npufuzz.sim import internals
from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import PYTORCH, fault
from npufuzz.sim.memory import HOST, as_bytes

_ALIGNMENT = 32


@fault(
    "copy_.default",
    summary="copy_ to the device reads packed rows as if each were padded to 32 bytes",
    source="https://github.com/tile-ai/tilelang-ascend/pull/1453",
    group="transfer",
    smallest=2,
)
def copy_rows_misaligned(kernel: Kernel, call: Call) -> Any:
    source = call["src"]
    to_device = not (call.origin or call)["self"].is_cpu
    if not to_device or not isinstance(source, Tensor) or source.shape != call["self"].shape:
        return kernel(call)
    rows = source.shape[:-1].numel()
    if rows < 2 or not source.is_contiguous() or source.nbytes // rows % _ALIGNMENT == 0:
        return kernel(call)
    row_bytes = source.nbytes // rows
    pitch = row_bytes + -row_bytes % _ALIGNMENT
    # Whatever lies past the end of the storage reads as zeros.
    padded = torch.zeros(rows * pitch, dtype=torch.uint8, device=HOST)
    held = _bytes_from(source)[: len(padded)]
    padded[: len(held)] = held
    misread = padded.view(rows, pitch)[:, :row_bytes].contiguous().view(source.dtype)
    internals.copy_lazy_bits(source, misread)
    return kernel(call.replace(src=misread.view(source.shape)))


@fault(
    "copy_.default",
    summary="A converting copy_ into a host view with an offset overwrites the start of its source",
    source=f"{PYTORCH}/issues/189563",
    group="transfer",
)
def copy_to_host_clobbers_source(kernel: Kernel, call: Call) -> Any:
    result, source = kernel(call), call["src"]
    if not (call.origin or call)["self"].is_cpu or not result.storage_offset():
        return result
    if result.dtype != source.dtype and result.itemsize <= source.itemsize and result.numel():
        converted = as_bytes(result.clone(memory_format=torch.contiguous_format).untyped_storage())
        start = _bytes_from(source)[: min(len(converted), source.nbytes)]
        start.copy_(converted[: len(start)])
        call.memory("src").repack(source.untyped_storage())
    return result


def _bytes_from(tensor: Tensor) -> Tensor:
    """The storage's bytes, from the tensor's first element on."""
    return as_bytes(tensor.untyped_storage())[int(tensor.storage_offset()) * tensor.itemsize :]
