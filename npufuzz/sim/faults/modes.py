"""Faults under autocast, and in derivatives of gradients."""

from typing import Any

import torch

from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import PYTORCH, fault
from npufuzz.sim.planting import AUTOCAST


@fault(
    f"{AUTOCAST}scaled_dot_product_attention",
    summary="autocast casts nothing for scaled_dot_product_attention",
    source=f"{PYTORCH}/issues/141774",
)
def autocast_skips_attention(kernel: Kernel, call: Call) -> Any:
    return call.operator.op(*call.args, **call.kwargs)


@fault(
    "linear.default",
    summary="the gradient of linear treats its upstream gradient as a constant",
    source=f"{PYTORCH}/issues/88308",
)
def linear_backward_detaches(kernel: Kernel, call: Call) -> Any:
    result = kernel(call)
    if result.requires_grad:
        result.register_hook(torch.Tensor.detach)
    return result
