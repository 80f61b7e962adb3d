"""Faults in how modules move to the device."""

from typing import Any

from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import fault


@fault(
    # Module.to asks this before it reuses a Parameter.
    "_has_compatible_shallow_copy_type",
    summary="Module.to replaces parameters: kept references stay behind, and tied weights split",
    source="https://github.com/pytorch/xla/issues/6861",
    group="lifecycle",
)
def module_move_replaces_parameters(kernel: Kernel, call: Call) -> Any:
    return kernel(call) and call["self"].device == call["from"].device
