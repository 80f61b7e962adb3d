"""Faults in what a kernel does with the tensor that it writes."""

from typing import Any

import torch

from npufuzz.sim import internals
from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import PYTORCH, fault


@fault(
    *(f"{name}.out" for name in ("exp", "tanh", "sigmoid")),
    summary="exp, tanh and sigmoid store their input's dtype in an out= of another",
    source="https://github.com/tenstorrent/tt-metal/pull/54364",
)
def unary_ignores_out_dtype(kernel: Kernel, call: Call) -> Any:
    x, out = call["self"], kernel(call)
    if x.is_floating_point() and x.dtype != out.dtype and out.numel():
        stored = out.to(x.dtype).flatten().contiguous().view(torch.uint8)
        misread = torch.cat([stored, stored.new_zeros(out.nbytes)])[: out.nbytes]
        out.copy_(misread.view(out.dtype).view(out.shape))
    return out


@fault(
    "addcmul.out",
    summary="addcmul copies its input to out= first, even if that is one of its factors",
    source=f"{PYTORCH}/issues/48900",
)
def addcmul_overwrites_factor(kernel: Kernel, call: Call) -> Any:
    if any(call["out"] is call[name] for name in ("tensor1", "tensor2")):
        call["out"].copy_(call["self"].clone())
    return kernel(call)


@fault(
    "copy_",
    summary="the gradient of an in-place op on a view is not written back to that of its base",
    source="https://github.com/pytorch/xla/issues/1718",
)
def view_write_gradient_lost(kernel: Kernel, call: Call) -> Any:
    target = (call.origin or call)["self"]
    if internals.running_node_name().endswith("CopySlices") and internals.is_view(target):
        return call["self"]
    return kernel(call)
