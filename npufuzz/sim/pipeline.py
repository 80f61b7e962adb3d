"""What happens to a call on its way through the chip: kernel, faults, limits and delays."""

import functools
import time
from collections.abc import Hashable
from typing import Any

import torch

from npufuzz.sim import planting, routes
from npufuzz.sim.calls import Call, Kernel, Operator, cpu_kernel, tensors_in
from npufuzz.sim.kernels import KERNELS
from npufuzz.sim.kernels.precision import FLOATS
from npufuzz.sim.memory import memory_of
from npufuzz.sim.messages import announce_fallback, unsupported_dtype
from npufuzz.sim.settings import state

# Served by the runtime: no kernel is compiled or run for these.
TRANSFERS = frozenset(
    """
    copy _to_copy _local_scalar_dense empty empty_strided _efficientzerotensor resize is_set_to
    """.split()  # noqa: SIM905
)

# Kernels that move elements without arithmetic, so that any bit pattern passes through.
_MOVES = frozenset(
    """
    fill zero cat _stack flip roll tril triu where index _index_put_impl _unsafe_index index_select
    index_copy index_fill gather scatter take put masked_fill masked_select masked_scatter
    narrow_copy im2col pixel_shuffle pixel_unshuffle channel_shuffle
    reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d
    """.split()  # noqa: SIM905
)

_compiled: set[Hashable] = set()
# The device's random stream, which is separate from the CPU's.
generator = torch.Generator()


def kernel_for(operator: Operator) -> Kernel:
    options = state.options
    kernel: Kernel
    if operator.family in options.fallback:
        kernel = _fall_back
    else:
        kernel = planting.with_faults(operator, KERNELS.get(operator.family, cpu_kernel))
        if operator.family not in TRANSFERS:
            if operator.family not in _MOVES:
                if options.chip.saturates:
                    kernel = functools.partial(_saturate, kernel)
                if not options.chip.has_bfloat16:
                    kernel = functools.partial(_refuse_bfloat16, kernel)
            if options.compile_delay:
                kernel = functools.partial(_compile_first, kernel)
    if torch.Tag.nondeterministic_seeded in operator.op.tags:
        kernel = functools.partial(_with_device_generator, kernel)
    return kernel


def _with_device_generator(kernel: Kernel, call: Call) -> Any:
    # Some kernels, such as dropout's, take no generator, so the default one borrows its state.
    host_state = torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    try:
        return kernel(call)
    finally:
        generator.set_state(torch.get_rng_state())
        torch.set_rng_state(host_state)


def _fall_back(call: Call) -> Any:
    announce_fallback(call.operator.qualified_name)
    return cpu_kernel(call)


def _saturate(kernel: Kernel, call: Call) -> Any:
    result = kernel(call)
    for tensor in tensors_in(result):
        if tensor.dtype in FLOATS:
            tensor.nan_to_num_()
    return result


def _refuse_bfloat16(kernel: Kernel, call: Call) -> Any:
    if any(tensor.dtype == torch.bfloat16 for tensor in call.tensors()):
        raise unsupported_dtype(call.operator.family, torch.bfloat16)
    return kernel(call)


def _compile_first(kernel: Kernel, call: Call) -> Any:
    inputs = tuple(
        (tensor.shape, tensor.dtype, memory_of(tensor.untyped_storage()).format)
        for tensor in (call.origin or call).tensors()
        if not tensor.is_cpu
    )
    signature = (call.operator.qualified_name, inputs)
    if routes.is_legacy_call(call.origin or call) and signature not in _compiled:
        time.sleep(state.options.compile_delay)
        _compiled.add(signature)
    return kernel(call)
