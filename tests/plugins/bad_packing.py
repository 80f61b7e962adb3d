"""`cat` of bytes, which only the packing of a batch asks for here, is broken as `how` says."""

import os
from pathlib import Path

import torch
from overriding import override


@override("cat")
def _cat(kernel, tensors, *args):
    result = kernel(tensors, *args)
    if result.dtype != torch.uint8:
        return result
    how = Path("how").read_text()
    if how == "crash":
        os.abort()
    if how == "error":
        raise RuntimeError("cat is out of order")
    return result + 1
