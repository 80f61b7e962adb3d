"""Bugs that show in more places than their own."""

import torch
from overriding import override


@override("sum.dim_IntList")
def _sum(kernel, x, *args, **kwargs):
    result = kernel(x, *args, **kwargs)
    return result * 2 if x.dtype == torch.float16 else result


@override("relu")
def _relu(kernel, x):
    return kernel(x).reshape(1) if x.ndim == 0 else kernel(x)
