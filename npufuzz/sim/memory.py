"""Device memory: host bytes behind a storage tagged `npu`, and the format that they are in."""

import functools
import math
from dataclasses import dataclass, field

import torch
from torch import Tensor, UntypedStorage

from npufuzz.sim import allocator, internals
from npufuzz.sim.formats import Blocking, Format, Shape, base_format
from npufuzz.sim.settings import state

HOST = torch.device("cpu")


@dataclass(slots=True, eq=False)
class Memory:
    """One allocation. The device storage holds it, so all views share it and keep it alive."""

    host: UntypedStorage
    shape: Shape  # of the tensor that it was allocated for
    dtype: torch.dtype
    format: Format
    blocking: Blocking | None = None  # present in private formats
    charged: int = field(default=0, init=False)
    taken_over: Tensor | None = field(default=None, init=False)
    """A host tensor on `host`, of which views are quicker to make than of a storage."""

    def __post_init__(self) -> None:
        allocator.require(size := self.host.nbytes())
        self.charged = size
        state.allocated_bytes += size

    def __del__(self) -> None:
        state.allocated_bytes -= self.charged
        allocator.free(self.host)

    @classmethod
    def holding(cls, tensor: Tensor) -> "Memory":
        """Take over the bytes of a host tensor."""
        shape = tuple(tensor.shape)
        memory = cls(tensor.untyped_storage(), shape, tensor.dtype, base_format(len(shape)))
        memory.taken_over = tensor.detach()
        return memory

    @classmethod
    def blocked(cls, tensor: Tensor, format: Format) -> "Memory":
        """A copy of a host tensor in a private format."""
        blocking = Blocking.of(format, tuple(tensor.shape), tensor.element_size())
        stored = tensor.new_empty(math.prod(blocking.padded))
        blocking.pack(tensor, stored)
        return cls(stored.untyped_storage(), tuple(tensor.shape), tensor.dtype, format, blocking)

    @property
    def logical_nbytes(self) -> int:
        if self.blocking is None:
            return self.host.nbytes()
        return math.prod(self.shape) * self.dtype.itemsize

    def stored(self) -> Tensor:
        """The elements as they lie in memory, padding included."""
        return _nothing(self.dtype).new().set_(self.host)

    def unpacked(self) -> UntypedStorage:
        """The bytes that strides and offsets refer to: a copy if the format is private."""
        if self.blocking is None:
            return self.host
        # As long as the padded storage, because torch.save and storage copies trust nbytes().
        return self.blocking.unpacked(self.stored()).untyped_storage()

    def whole(self, plain: UntypedStorage) -> Tensor:
        """What `unpacked` gave, in the shape that it was allocated for."""
        # The stubs lack the overload that works out the strides.
        return _nothing(self.dtype).new().set_(plain, 0, self.shape)  # type: ignore[call-overload, no-any-return]

    def view(self, plain: UntypedStorage, like: Tensor) -> Tensor:
        """`host_view` of what `unpacked` gave."""
        if self.taken_over is None or like.dtype is not self.dtype:
            return host_view(plain, like)
        view = self.taken_over.as_strided(like.size(), like.stride(), like.storage_offset())
        internals.copy_lazy_bits(like, view)
        return view

    def repack(self, plain: UntypedStorage) -> None:
        """Keep what was written to the result of `unpacked`."""
        if self.blocking is not None:
            self.blocking.pack(self.whole(plain), self.stored())


@functools.cache
def _nothing(dtype: torch.dtype) -> Tensor:
    """Its `new` is the quickest way to an empty host tensor."""
    return torch.empty(0, dtype=dtype, device=HOST)


def as_bytes(host: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=HOST).set_(host)


def memory_of(storage: UntypedStorage) -> Memory:
    try:
        memory: Memory = storage.__dict__["memory"]
    except KeyError:
        raise RuntimeError("this storage was not allocated by the software NPU") from None
    return memory


@functools.cache
def _device() -> torch.device:
    """Its name is known only once it is registered."""
    return torch.device("npu", 0)


def device_storage(memory: Memory) -> UntypedStorage:
    storage = internals.borrow_storage(memory.host, _device())
    storage.__dict__["memory"] = memory
    return storage


def device_tensor(memory: Memory, like: Tensor) -> Tensor:
    """A device tensor that views `memory` in the way that `like` views its own storage."""
    tensor = internals.blank_device_tensor(like.dtype)
    internals.point_at(tensor, device_storage(memory), like)
    internals.copy_lazy_bits(like, tensor)
    return tensor


def host_view(plain: UntypedStorage, like: Tensor) -> Tensor:
    """A host tensor that views `plain` in the way that `like` views its own storage."""
    view = _nothing(like.dtype).new()
    view.set_(plain, like.storage_offset(), like.size(), like.stride())
    internals.copy_lazy_bits(like, view)
    return view


def reallocate(storage: UntypedStorage, resized: Tensor) -> UntypedStorage:
    """Move a device storage to the bytes of a host tensor, in a base format.

    Returns the storage to use from now on. Where torch cannot repoint the old one, its views
    still see the new bytes, because they share the `Memory`.
    """
    memory = memory_of(storage)
    memory.host, memory.blocking, memory.taken_over = resized.untyped_storage(), None, None
    memory.shape, memory.dtype = tuple(resized.shape), resized.dtype
    memory.format = base_format(resized.dim())
    return storage if internals.repoint_storage(storage, memory.host) else device_storage(memory)


def check_device_index(device: torch.device) -> None:
    if device.index not in (None, 0):
        raise RuntimeError(f"invalid device {device}: the software NPU has only npu:0")
