"""A vendor's own `npu`: no torch_npu, no int16, no views."""

import sys

import torch

from npufuzz import sim

sim.install()
del sys.modules["torch_npu"]

from overriding import override  # noqa: E402


@override("_to_copy")
def _copy(kernel, x, **kwargs):
    if x.dtype == torch.int16:
        raise RuntimeError("bad type code 7")
    return kernel(x, **kwargs)


@override("as_strided")
def _view(kernel, *args):
    raise NotImplementedError("views are planned")
