"""Describe a running script's arguments as plain data."""

import numbers
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from npufuzz.common.model.captured_calls import DEVICE, HOST, Call, Opaque, Operand, Value
from npufuzz.worker.builders.captures.matching import function_of
from npufuzz.worker.builders.kernel_calls import geometry_of
from npufuzz.worker.execution.kernel_hooks import Kernel, kernel_name
from npufuzz_strategies.model.case import Symbol, leaves
from npufuzz_strategies.model.formats import FORMATS
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

# A slice of a flat buffer may start anywhere in it. Kernels only care how it is aligned.
ALIGNMENT = 512
# These allocate or change metadata, and compute nothing.
_IDLE = ("empty", "new_empty", "_unsafe_view", "set", "resize", "record_stream", "is_", "sym_")
# Their first operand may be uninitialised, and so hold another tensor's data.
_OVERWRITING = (
    *("copy_", "fill_", "zero_", "uniform_", "normal_", "bernoulli_", "random_", "exponential_"),
    *("_foreach_copy_", "_foreach_zero_"),
)
_PRIVATE_FORMATS = {each.id: name for name, each in FORMATS.items() if each.private}


def described(value: Any, tensors: list[torch.Tensor]) -> Value:
    """The value without tensor contents. The tensor behind each operand is added to `tensors`."""
    match value:
        case None | bool() | str():
            return value
        case torch.Tensor():
            operand = _operand(value)
            tensors += [value] if isinstance(operand, Operand) else []
            return operand
        case list() | tuple():
            return tuple(described(item, tensors) for item in value)
        case numbers.Integral():
            return int(value)
        case numbers.Real():
            return float(value)
        case complex():
            return complex(value)
        case torch.device():
            return HOST if value.type == HOST else DEVICE
        case torch.dtype() | torch.memory_format() | torch.layout():
            return Symbol(str(value).removeprefix("torch."))
    return Opaque(type(value).__name__)


def _operand(tensor: torch.Tensor) -> Operand | Opaque:
    if tensor.is_nested or tensor.layout != torch.strided:
        return Opaque("nested tensor" if tensor.is_nested else "sparse tensor")
    if tensor.dtype not in DTYPE_NAMES:
        return Opaque(f"{tensor.dtype} tensor")
    plain = geometry_of(tensor)
    view = plain.view
    return Operand(
        plain.dtype,
        plain.shape,
        view.strides if view else None,
        (view.offset % ALIGNMENT or ALIGNMENT) if view and view.offset else 0,
        private_format(tensor),
        tensor.is_cpu,
        tensor.requires_grad,
    )


def private_format(tensor: torch.Tensor) -> str | None:
    if (torch_npu := sys.modules.get("torch_npu")) is None or tensor.is_cpu or tensor.is_meta:
        return None
    return _PRIVATE_FORMATS.get(torch_npu.get_npu_format(tensor))


def computes(kernel: Kernel) -> bool:
    idle = kernel.name.startswith(("profiler::", "prim::"))
    return not (idle or kernel.is_view or kernel_name(kernel.name).startswith(_IDLE))


def described_call(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Call, list[torch.Tensor], list[bool]]:
    """The call, the tensor behind each operand, and whether the call reads it."""
    tensors: list[torch.Tensor] = []
    values = tuple(described(each, tensors) for each in args)
    call = Call(name, values, {key: described(each, tensors) for key, each in kwargs.items()})
    unread = [kwargs.get("out"), *args[: function_of(name) in _OVERWRITING]]
    # It may be an input too.
    uses = Counter(map(id, tensors)) - Counter(map(id, leaves(unread)))
    return call, tensors, [id(each) in uses for each in tensors]
