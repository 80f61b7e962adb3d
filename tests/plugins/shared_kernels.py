"""Bugs that show in more places than their own."""

import torch
from overriding import override


def _sum(kernel, x, *args, **kwargs):
    result = kernel(x, *args, **kwargs)
    return result.mul_(2) if x.dtype == torch.float16 else result


for _overload in ("sum", "sum.dim_IntList", "sum.IntList_out"):
    override(_overload)(_sum)


@override("relu")
def _relu(kernel, x):
    return kernel(x).reshape(1) if x.ndim == 0 else kernel(x)


@override("native_batch_norm_backward")
def _batch_norm_backward(kernel, *args):
    gradient, *others = kernel(*args)
    return (gradient if gradient is None else gradient + 1), *others
