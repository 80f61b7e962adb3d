"""Plain trips to and from the host. Torch's dispatcher costs more than the trip itself."""

import time
from collections.abc import Sequence

from torch import Tensor

from npufuzz.sim import internals, planting, queues
from npufuzz.sim.memory import Memory, device_tensor, memory_of
from npufuzz.sim.settings import state

# All that `Tensor.to` passes through.
_OPS = ("to.dtype_layout", "to.device", "_to_copy")
_as_installed: list[str] = []


def note_kernels() -> None:
    """Once the device's own are registered."""
    _as_installed[:] = map(internals.registrations, _OPS)


def is_unobserved() -> bool:
    """Whether calling this module is the same as `Tensor.to`: nothing has been put in between."""
    return (
        not any(fault.applies_to(name) for fault in planting.planted for name in _OPS)
        and not ("to" in vars(Tensor) or internals.in_a_mode())
        and _as_installed == [*map(internals.registrations, _OPS)]
    )


def to_device(source: Tensor) -> Tensor:
    queues.finish_current()
    wait_for_a_copy()
    copy = source.clone()
    return device_tensor(Memory.holding(copy), copy)


def to_host(source: Tensor) -> Tensor:
    queues.finish_current()
    wait_for_a_copy()
    memory = memory_of(source.untyped_storage())
    return memory.view(memory.unpacked(), source).clone()


def leave_in_freed_memory(tensors: Sequence[Tensor]) -> None:
    """As if they were sent, and let go. Their bytes are taken over."""
    held = []
    for tensor in tensors:
        wait_for_a_copy()
        held.append(Memory.holding(tensor))


def wait_for_a_copy() -> None:
    if state.options.copy_delay:
        time.sleep(state.options.copy_delay)
