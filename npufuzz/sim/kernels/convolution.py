"""Convolutions: the CPU's arithmetic on what the matrix unit makes of the factors."""

from typing import Any

import torch

from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.kernels.precision import matrix_unit_input, refuse_float64
from npufuzz.sim.kernels.widened import in_float32
from npufuzz.sim.settings import state


def _convolution(call: Call) -> Any:
    refuse_float64(call)
    factors = {
        name: matrix_unit_input(call[name], allow_hf32=state.conv_hf32)
        for name in ("grad_output", "input", "weight")
        if call.get(name) is not None
    }
    # oneDNN can segfault on a grouped float32 convolution whose taps all fall in the padding.
    onednn: Any = torch.backends.mkldnn
    before, onednn.enabled = onednn.enabled, False
    try:
        return in_float32(call.replace(**factors))
    finally:
        onednn.enabled = before


KERNELS: dict[str, Kernel] = dict.fromkeys(
    ["convolution", "_convolution", "convolution_backward"], _convolution
)
