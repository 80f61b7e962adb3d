"""Faults in optimiser steps and gradient scaling."""

from typing import Any

from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import PYTORCH, fault

_FUSED_ADAM = ("_fused_adam_", "_fused_adamw_")
_LISTS = ("self", "grads", "exp_avgs", "exp_avg_sqs", "max_exp_avg_sqs", "state_steps")


@fault(
    *_FUSED_ADAM,
    summary="Fused Adam does not divide the gradients by grad_scale",
    source=f"{PYTORCH}/pull/186360",
)
def adam_ignores_grad_scale(kernel: Kernel, call: Call) -> Any:
    return kernel(call.replace(grad_scale=None))


@fault(
    *_FUSED_ADAM,
    summary="Fused Adam takes a step that found_inf says to skip",
    source=f"{PYTORCH}/pull/186360",
)
def adam_ignores_found_inf(kernel: Kernel, call: Call) -> Any:
    return kernel(call.replace(found_inf=None))


@fault(
    *_FUSED_ADAM,
    summary="Fused Adam loses the tensors after an empty one in the last slot of a launch",
    source="https://github.com/NVIDIA/TransformerEngine/issues/3202",
)
def adam_empty_in_last_slot(kernel: Kernel, call: Call) -> Any:
    # A launch has fewer slots when each holds a fifth tensor.
    slots, parameters = 30 if call["amsgrad"] else 36, call["self"]
    for end in range(slots, len(parameters), slots):
        if not parameters[end - 1].numel():
            return kernel(call.replace(**{name: call[name][:end] for name in _LISTS}))
    return kernel(call)
