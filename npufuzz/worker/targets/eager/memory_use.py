"""How much of a device's memory is in use, as far as its torch module tells."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import torch

WHOLE_CARD = "mem_get_info"
"""The one statistic that other processes move too."""
# Those of CUDA, XPU and torch_npu, each with its name on MPS.
TENSORS = ("memory_allocated", "current_allocated_memory")
STATISTICS = (*TENSORS, "memory_reserved", "driver_allocated_memory", WHOLE_CARD)


class MemoryUse:
    def __init__(self, device: torch.device, synchronize: Callable[[], None]) -> None:
        self._device, self._synchronize = device, synchronize
        self._module = getattr(torch, device.type, None)

    @cached_property
    def statistics(self) -> tuple[str, ...]:
        """The ones that the device has. Some cards raise an error for one that they lack."""
        working = []
        for name in STATISTICS if self._device.type != "cpu" else ():
            with suppress(Exception):
                self._read(name)
                working.append(name)
        return tuple(working)

    def _read(self, name: str) -> int:
        answer = getattr(self._module, name)()
        return int(answer[1] - answer[0] if name == WHOLE_CARD else answer)

    def _empty_cache(self) -> None:
        self._synchronize()
        getattr(self._module, "empty_cache", lambda: None)()

    def used(self) -> dict[str, int]:
        """In bytes, by statistic, without what the allocator only caches."""
        if self.statistics:
            self._empty_cache()
        return {name: self._read(name) for name in self.statistics}

    def has_room_for(self, size: int) -> bool:
        """Whether so many bytes can be allocated. It never takes the last of a card's memory."""
        if WHOLE_CARD not in self.statistics:
            return False
        try:
            self._empty_cache()
            if getattr(self._module, WHOLE_CARD)()[0] < 2 * size:
                return False
            # The card's free memory says nothing of this process's own limit.
            torch.empty(size, dtype=torch.uint8, device=self._device)
            self._empty_cache()
        except Exception:
            return False
        return True
