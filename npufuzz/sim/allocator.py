"""A caching allocator: a freed block keeps its bytes for the next request of its size."""

from collections import OrderedDict

import torch
from torch import Tensor, UntypedStorage

from npufuzz.sim.settings import state

TOTAL_BYTES = 32 << 30
MAX_CACHED_BYTES = 64 << 20
_MAX_SIZES = 256
_MAX_BLOCKS_OF_A_SIZE = 4

# By size. Both the sizes and the blocks of one size are in the order in which they were freed.
_freed: OrderedDict[int, list[UntypedStorage]] = OrderedDict()
_cached_bytes = 0


def require(size: int) -> None:
    """Raise unless so many more bytes fit. The cache would be given up for them."""
    if state.allocated_bytes + state.lost_bytes + size > min(state.allowed_bytes, TOTAL_BYTES):
        raise torch.OutOfMemoryError(f"NPU out of memory. Tried to allocate {size} bytes")


def reserved_bytes() -> int:
    return state.allocated_bytes + state.lost_bytes + _cached_bytes


def empty_cache() -> None:
    global _cached_bytes
    _freed.clear()
    _cached_bytes = 0


def free(block: UntypedStorage) -> None:
    global _cached_bytes
    size = block.nbytes()
    if not 0 < size <= MAX_CACHED_BYTES:
        return
    blocks = _freed.pop(size, None) or []
    blocks.append(block)
    if len(blocks) > _MAX_BLOCKS_OF_A_SIZE:
        del blocks[0]
    else:
        _cached_bytes += size
    _freed[size] = blocks
    while _cached_bytes > MAX_CACHED_BYTES or len(_freed) > _MAX_SIZES:
        # No iterator: the garbage collector may call this function again at any point.
        size, blocks = _freed.popitem(last=False)
        if blocks:
            del blocks[0]
            _cached_bytes -= size
        if blocks:
            _freed[size] = blocks
            _freed.move_to_end(size, last=False)


def recycle_into(storage: UntypedStorage) -> None:
    """Give a new host storage the bytes of the last block freed of its size, or else zeros."""
    global _cached_bytes
    size = storage.nbytes()
    if size > MAX_CACHED_BYTES:
        return  # The system gives zeros, and no memory to the pages that a far view skips.
    if blocks := _freed.get(size):
        _cached_bytes -= size
        # Copied, not handed over: two results of one kernel may have shared the block.
        if (block := blocks.pop()).nbytes() == size:
            storage.copy_(block)
            return
    storage.fill_(0)  # type: ignore[attr-defined]


def recycled(nbytes: int) -> Tensor:
    """What a kernel finds in a new allocation, as host bytes."""
    block = torch.empty(nbytes, dtype=torch.uint8, device="cpu")
    recycle_into(block.untyped_storage())
    return block
