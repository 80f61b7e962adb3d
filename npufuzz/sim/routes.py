"""Which calls take torch_npu's legacy kernels, which compile, and not its prebuilt aclnn ones."""

from collections.abc import Iterable

import torch
from torch import Tensor

from npufuzz.sim.calls import Call
from npufuzz.sim.formats import FAMILY, Format
from npufuzz.sim.memory import memory_of
from npufuzz.sim.settings import state

_CONVOLUTIONS = ("convolution", "_convolution", "convolution_backward")


def is_legacy(tensors: Iterable[Tensor]) -> bool:
    """The rule for most ops."""
    formats = (memory_of(each.untyped_storage()).format for each in tensors if not each.is_cpu)
    wanted = state.jit_compile or any(format in FAMILY for format in formats)
    return wanted and state.options.chip.has_legacy_kernels


def is_legacy_call(call: Call) -> bool:
    """Allowing private formats is enough to reroute a 1-D or 2-D convolution."""
    return _is_rerouted(call) or is_legacy(call.tensors())


def result_format(call: Call, result: Tensor) -> Format | None:
    """The private format that the kernel chooses for its result, if it does."""
    forward = call.operator.family != "convolution_backward"
    blocked = result.dtype == torch.float16 and result.dim() == 4 and result.numel() > 0
    if forward and blocked and _is_rerouted(call) and not call["transposed"]:
        return Format.NC1HWC0
    return None


def _is_rerouted(call: Call) -> bool:
    convolves = call.operator.family in _CONVOLUTIONS
    return convolves and state.allow_internal_format and call["weight"].dim() < 5
