"""Casts between storage formats, with torch_npu's rules for which format results."""

import math
from typing import Any, cast

import torch
from torch import Tensor

from npufuzz.sim import internals, queues
from npufuzz.sim.formats import BASE_FORMATS, FAMILY, Format, Shape, base_format
from npufuzz.sim.memory import Memory, device_tensor, host_view, memory_of
from npufuzz.sim.messages import queue_failure, warn_once, with_error_code
from npufuzz.sim.settings import state


def get_npu_format(tensor: Tensor) -> Format:
    return _memory(tensor).format


def npu_format_cast(
    tensor: Tensor,
    acl_format: int | Tensor,
    *,
    customize_dtype: int | None = None,
    input_dtype: int | None = None,
) -> Tensor:
    """The same values in another format. Read the format back: it may not be the one asked for."""
    if customize_dtype is not None or input_dtype is not None:
        text = "customize_dtype and input_dtype are not supported by the current soc version."
        raise RuntimeError(with_error_code(text, "ERR00007 PTA feature not supported"))
    memory = _memory(tensor)
    wanted = get_npu_format(acl_format) if isinstance(acl_format, Tensor) else _known(acl_format)
    if wanted == memory.format:
        return tensor
    if wanted in BASE_FORMATS and memory.format in BASE_FORMATS:
        memory.format = wanted
        return tensor
    if tensor.requires_grad:
        return cast(Tensor, _DifferentiableCast.apply(tensor, wanted))  # type: ignore[no-untyped-call]
    return _converted(tensor, wanted)


def npu_format_cast_(
    tensor: Tensor,
    acl_format: int | Tensor,
    *,
    customize_dtype: int | None = None,
    input_dtype: int | None = None,
) -> Tensor:
    """Cast in place. Given a tensor instead of a format, copy its values and keep the format."""
    if isinstance(acl_format, Tensor):
        return tensor.copy_(acl_format)
    converted = npu_format_cast(
        tensor.detach(), acl_format, customize_dtype=customize_dtype, input_dtype=input_dtype
    )
    internals.point_at(tensor, converted.untyped_storage(), converted)
    return tensor


class _DifferentiableCast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, wanted: Format) -> Tensor:
        return _converted(tensor, wanted)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return grads[0], None


def _memory(tensor: Tensor) -> Memory:
    if tensor.device.type != "npu":
        text = f"Expected NPU tensor, but the input is on {tensor.device}."
        raise RuntimeError(with_error_code(text, "ERR00001 PTA invalid parameter"))
    return memory_of(tensor.untyped_storage())


def _known(acl_format: int) -> Format:
    if acl_format not in BASE_FORMATS and acl_format not in FAMILY:
        raise RuntimeError(f"unknown format type:{int(acl_format)}")
    return Format(acl_format)


def _converted(tensor: Tensor, wanted: Format) -> Tensor:
    """The format belongs to the storage, so all of it is converted and a view stays a view."""
    queues.finish_current()
    source = _memory(tensor)
    plain = source.unpacked()
    layout = tensor
    count = math.prod(source.shape)
    if source.dtype == tensor.dtype and source.logical_nbytes == count * tensor.element_size():
        whole = source.whole(plain)
    else:
        # The storage has no shape that suits this tensor (it was loaded from a file, say).
        layout = host_view(plain, tensor).clone(memory_format=torch.contiguous_format)
        whole = layout
    format = _resulting_format(source.format, wanted, tuple(whole.shape))
    if format in FAMILY:
        if str(whole.dtype).removeprefix("torch.") in state.options.base_format_only:
            state.pending_error = queue_failure("Identity")
        return device_tensor(Memory.blocked(whole, format), layout)
    memory = Memory.holding(whole.clone())
    memory.format = format
    return device_tensor(memory, layout)


def _resulting_format(current: Format, wanted: Format, shape: Shape) -> Format:
    rank = len(shape)
    if wanted in BASE_FORMATS:
        if (wanted == Format.NHWC and rank == 4) or (wanted == Format.ND and rank != 4):
            return wanted
        return base_format(rank) if wanted == Format.NCDHW or rank == 4 else Format.ND
    family = FAMILY[wanted]
    if family == Format.ND and rank < 2:
        warn_once(
            "Cannot create tensor with NZ format while dim < 2, "
            "tensor will be created with ND format."
        )
        return Format.ND
    if not state.allow_internal_format and state.options.chip.has_legacy_kernels:
        warn_once(
            "Cannot create tensor with internal format while allow_internal_format=False, "
            "tensor will be created with base format."
        )
        return base_format(rank)
    if rank == 0:
        return Format.ND
    if (family == Format.NCDHW and rank != 5) or (family == Format.NCHW and rank > 4):
        raise RuntimeError(f"dim ({list(shape)}) cannot convert to {wanted.name}")
    if FAMILY.get(current, family) != family:
        raise RuntimeError(f"unsupported cast from {current.name} to {wanted.name}")
    return wanted
