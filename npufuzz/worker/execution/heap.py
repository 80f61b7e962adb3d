"""Keep the copies of large tensors from swelling a process for good."""

import ctypes

_LARGE = 1 << 22
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def trim_heap_after(nbytes: int) -> None:
    """glibc keeps the pages of freed blocks that lie below any block in use."""
    if nbytes >= _LARGE and _trim is not None:
        _trim(0)
