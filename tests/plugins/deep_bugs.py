"""Bugs that comparing one call's values would miss."""

import torch
from overriding import override

_state = {"poisoned": False}
_compiled = {}


@override("roll")
def _roll(kernel, x, shifts, dims=()):
    return kernel(x, shifts, dims) if any(shifts) else x.view_as(x)


@override("unfold")
def _unfold(kernel, x, *args):
    return x.cpu().unfold(*args).to(x.device, copy=True)


@override("floor")
def _floor(kernel, x):
    """Trusts that new memory holds zeros."""
    if x.dtype != torch.float32:
        return kernel(x)
    return torch.empty(x.shape, device=x.device).add_(kernel(x))


@override("erfinv")
def _erfinv(kernel, x):
    _state["poisoned"] |= x.dtype == torch.float16
    return kernel(x)


@override("sign")
def _sign(kernel, x):
    return kernel(x).fill_(1) if _state["poisoned"] else kernel(x)


@override("gelu")
def _gelu(kernel, x, approximate="none"):
    """Keeps a program for each shape and dtype, whatever the option was."""
    return kernel(x, approximate=_compiled.setdefault((x.shape, x.dtype), approximate))


@override("dot")
def _dot(kernel, x, y):
    shorter = min(len(x), len(y))
    return kernel(x[:shorter], y[:shorter])
