"""Indexed writes, made last to first, so that the first of several writers wins."""

from typing import Any

import torch

from npufuzz.sim.calls import Call, Kernel, cpu_kernel
from npufuzz.sim.kernels.mirroring import can_mirror


def _scatter(call: Call) -> Any:
    index, source, dim = call["index"], call.get("src"), call["dim"]
    if source is None or call.get("reduce") or index.numel() < 2 or index.dim() != source.dim():
        return cpu_kernel(call)
    used = source[tuple(map(slice, index.shape))]
    if used.shape == index.shape and can_mirror(call, used, dim):
        call = call.replace(index=index.flip(dim), src=used.flip(dim))
    return cpu_kernel(call)


def _index_copy(call: Call) -> Any:
    index, source, dim = call["index"], call["source"], call["dim"]
    if index.dim() == 1 and can_mirror(call, source, dim):
        call = call.replace(index=index.flip(0), source=source.flip(dim))
    return cpu_kernel(call)


def _put(call: Call) -> Any:
    index, source = call["index"], call["source"]
    if not call["accumulate"] and can_mirror(call, source):
        call = call.replace(index=index.flatten().flip(0), source=source.flatten().flip(0))
    return cpu_kernel(call)


def _index_put(call: Call) -> Any:
    indices, values = call["indices"], call["values"]
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    by_position = all(index.dtype in (torch.int32, torch.int64) for index in given.values())
    if call["accumulate"] or not given or not by_position or not can_mirror(call, values):
        return cpu_kernel(call)
    # The indices' axes replace those that they index, or come first if those are not adjacent.
    rank = max(index.dim() for index in given.values())
    first = min(given) if max(given) - min(given) < len(given) else 0
    first += values.dim() - (call["self"].dim() - len(given) + rank)
    axes = [axis for axis in range(values.dim()) if first <= axis < first + rank]
    flipped = [None if index is None else index.flip(list(range(index.dim()))) for index in indices]
    return cpu_kernel(call.replace(indices=flipped, values=values.flip(axes)))


KERNELS: dict[str, Kernel] = {
    "scatter": _scatter,
    "index_copy": _index_copy,
    "put": _put,
    "_index_put_impl": _index_put,
}
