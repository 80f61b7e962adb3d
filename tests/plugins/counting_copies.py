"""Writes down what `mul` is given, and each trip between host and device."""

from pathlib import Path

import torch
import torch_npu
from overriding import override


def _note(name, text):
    with Path(name).open("a") as file:
        print(text, file=file)


@override("_to_copy")
def _copy(kernel, source, **kwargs):
    result = kernel(source, **kwargs)
    if result.is_cpu != source.is_cpu:
        _note("copies.log", "copy")
    return result


@override("mul.Tensor")
def _mul(kernel, *args):
    for each in filter(torch.is_tensor, args):
        layout = each.shape, each.stride(), each.storage_offset(), each.untyped_storage().nbytes()
        _note("seen.log", (each.dtype, layout, each.is_cpu or torch_npu.get_npu_format(each)))
    return kernel(*args)
