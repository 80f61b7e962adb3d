"""Make torch tensors and arguments from a case's plain data."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from npufuzz_strategies.model.autocast import CAST_DTYPES, autocast_dtype
from npufuzz_strategies.model.case import Case, Recipe, Ref, Step, Symbol, Tensor, View, leaves
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.layouts import storage_shape
from npufuzz_strategies.model.symbols import GUARD, SYMBOLS
from npufuzz_strategies.model.values import PIECE, Array, pieces_of, unrounded_values_of
from npufuzz_strategies.registry import catalogue

# Built from our own table: a name from a case file is only ever a key here.
TORCH_OBJECTS: dict[str, Any] = {name: getattr(torch, name) for name in SYMBOLS}
DTYPE_NAMES: dict[torch.dtype, str] = {TORCH_OBJECTS[name]: name for name in DTYPES}
CPU = torch.device("cpu")
BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
"""An integer dtype for each size of element."""


def host_buffer(spec: Tensor) -> torch.Tensor:
    """The tensor's whole storage on the CPU: its values, with guard values around them."""
    shape, view = storage_shape(spec), spec.view
    if math.prod(shape) > PIECE:
        # A large one is never held in 64 bits as a whole.
        values = _large_values(spec)
        if view is None:
            return values
        large = _cast(np.array(GUARD), spec.dtype).expand(shape).contiguous()
        _lay_out(_in_numpy(values), view, _in_numpy(large))
        return large
    if view is None:
        return _cast(unrounded_values_of(spec), spec.dtype)
    small = unrounded_values_of(spec)
    buffer = np.empty(shape, small.dtype)
    buffer.fill(GUARD)
    _lay_out(small, view, buffer)
    return _cast(buffer, spec.dtype)


def _large_values(spec: Tensor) -> torch.Tensor:
    recipe, dtype = spec.values, TORCH_OBJECTS[spec.dtype]
    if not isinstance(recipe, Recipe) or recipe.window or dtype.is_complex or not spec.elements:
        return _cast(unrounded_values_of(spec), spec.dtype)
    values = torch.empty(spec.stored_shape, dtype=dtype)
    pieces = pieces_of(recipe, values.numel(), spec.dtype)
    for part, piece in zip(values.view(-1).split(PIECE), pieces, strict=True):
        wide = torch.from_numpy(piece)
        part.copy_(wide.float() if DTYPES[spec.dtype].half else wide)
    return values


def _in_numpy(tensor: torch.Tensor) -> Array:
    """Its bits, where NumPy may lack the dtype."""
    return (tensor.view(BITS[tensor.itemsize]) if tensor.is_floating_point() else tensor).numpy()


def _lay_out(values: Array, view: View, buffer: Array) -> None:
    if values.size:
        size = buffer.itemsize
        strides = [stride * size for stride in view.strides]
        np.ndarray(values.shape, values.dtype, buffer, view.offset * size, strides)[...] = values


def _cast(values: Array, dtype: str) -> torch.Tensor:
    if not values.size:
        return torch.empty(values.shape, dtype=TORCH_OBJECTS[dtype])
    wide = torch.from_numpy(values)
    return (wide.float() if DTYPES[dtype].half else wide).to(dtype=TORCH_OBJECTS[dtype])


def host_buffers(case: Case) -> dict[str, torch.Tensor]:
    return {name: host_buffer(spec) for name, spec in case.tensors.items() if not spec.shares}


def view_of(buffer: torch.Tensor, spec: Tensor) -> torch.Tensor:
    if spec.view is None:
        return buffer
    return buffer.as_strided(spec.shape, spec.view.strides, spec.view.offset)


def views_of(case: Case, buffers: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    tensors = {}
    for name, spec in case.tensors.items():
        view = view_of(buffers[spec.shares or name], spec)
        tensors[name] = view.detach().requires_grad_() if spec.requires_grad else view
    return tensors


def arguments(
    step: Step,
    tensors: Mapping[str, torch.Tensor],
    device: torch.device = CPU,
    symbols: Mapping[str, Any] = TORCH_OBJECTS,
) -> tuple[list[Any], dict[str, Any]]:
    args = [_resolved(argument, tensors, device, symbols) for argument in step.args]
    return args, {key: _resolved(v, tensors, device, symbols) for key, v in step.kwargs.items()}


def _resolved(
    argument: Any,
    tensors: Mapping[str, torch.Tensor],
    device: torch.device,
    symbols: Mapping[str, Any],
) -> Any:
    if isinstance(argument, Ref):
        return tensors[argument.name]
    if isinstance(argument, Symbol):
        return device if argument.name == "device" else symbols[argument.name]
    if isinstance(argument, tuple):
        return tuple([_resolved(item, tensors, device, symbols) for item in argument])
    return argument


def as_autocast(step: Step, tensors: Mapping[str, torch.Tensor]) -> Mapping[str, torch.Tensor]:
    """With the casts that autocast is to make. The CPU's own autocast follows other lists."""
    if step.mode is None or (dtype := autocast_dtype(step)) is None:
        return tensors
    cast = (name for name in step.operands() if DTYPE_NAMES[tensors[name].dtype] in CAST_DTYPES)
    return {**tensors, **{name: tensors[name].to(TORCH_OBJECTS[dtype]) for name in cast}}


def call_on_cpu(
    step: Step, tensors: Mapping[str, torch.Tensor], device: torch.device = CPU, /, **more: Any
) -> Any:
    """What the op's reference returns for a step's arguments, whatever the step's variant."""
    spec, (args, kwargs) = catalogue()[step.op], arguments(step, as_autocast(step, tensors), device)
    return (spec.reference or spec.function)(*args, **kwargs, **more)


def runs_on_cpu(case: Case) -> bool:
    tensors = views_of(case, host_buffers(case))
    try:
        call_on_cpu(case.step, tensors)
    except Exception:
        return False
    return True


def flatten(result: Any) -> list[torch.Tensor]:
    """An op's result as a list of tensors."""
    if isinstance(result, torch.Tensor):
        return [result]
    present = [leaf for leaf in leaves(result) if leaf is not None]
    return [leaf if isinstance(leaf, torch.Tensor) else torch.tensor(leaf) for leaf in present]
