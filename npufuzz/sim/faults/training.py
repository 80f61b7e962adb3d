"""Faults in ops that training loops call around their layers."""

from typing import Any

from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import fault


@fault(
    "_amp_foreach_non_finite_check_and_unscale_",
    summary="Unscaling finite gradients clears the overflow flag that earlier ones have set",
    source="https://github.com/flagos-ai/Torch-FL/pull/235",
)
def unscale_clears_found_inf(kernel: Kernel, call: Call) -> Any:
    if call["self"]:
        call["found_inf"].zero_()
    return kernel(call)
