"""After an upgrade: `exp` is a rounding worse, `sin` is gone, `neg` crashes, `gelu` is rough."""

import os

import torch
from overriding import override


@override("exp")
def _exp(kernel, x):
    result = kernel(x)
    return torch.where(result.isfinite(), result.nextafter(result * 2), result)


@override("sin")
def _sin(kernel, x):
    raise NotImplementedError("sin is withdrawn")


@override("neg")
def _neg(kernel, x):
    if x.numel() == 2:
        os.abort()
    return kernel(x)


@override("gelu")
def _gelu(kernel, x, **kwargs):
    return kernel(x, **kwargs) * 0.99
