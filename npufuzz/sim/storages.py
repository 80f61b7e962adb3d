"""Storage methods that look for a native allocator: unpatched, they crash the process."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import UntypedStorage

from npufuzz.sim import internals, queues
from npufuzz.sim.memory import (
    Memory,
    as_bytes,
    check_device_index,
    device_storage,
    memory_of,
    reallocate,
)


def patch() -> None:
    """Make deepcopy, pickle, torch.save and torch.load work. Host storages behave as before."""
    replacements: dict[str, Callable[..., Any]] = {
        "new": lambda storage: _on_device(UntypedStorage()),
        "clone": _clone,
        "cpu": lambda storage: memory_of(storage).unpacked().clone(),
        "resize_": _resize,
        internals.STORAGE_WRITER: _write_file,
        internals.STORAGE_READER: _read_file,
    }
    for name, replacement in replacements.items():
        setattr(UntypedStorage, name, _on_npu(replacement, getattr(UntypedStorage, name)))
    constructor = staticmethod(functools.partial(_construct, UntypedStorage.__new__))
    UntypedStorage.__new__ = constructor  # type: ignore[method-assign]


def _on_npu(replacement: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(storage: UntypedStorage, *args: Any, **kwargs: Any) -> Any:
        if storage.device.type != "npu":
            return original(storage, *args, **kwargs)
        queues.finish_current()
        return replacement(storage, *args, **kwargs)

    return method


def _construct(original: Callable[..., Any], cls: type, *args: Any, **kwargs: Any) -> Any:
    device = kwargs.get("device")
    if device is None or torch.device(device).type != "npu":
        return original(cls, *args, **kwargs)
    check_device_index(torch.device(device))
    return _on_device(original(cls, *args))


def _on_device(host: UntypedStorage) -> UntypedStorage:
    return device_storage(Memory.holding(as_bytes(host)))


def _clone(storage: UntypedStorage) -> UntypedStorage:
    memory = memory_of(storage)
    return device_storage(dataclasses.replace(memory, host=memory.host.clone()))


def _resize(storage: UntypedStorage, nbytes: int) -> UntypedStorage:
    plain = memory_of(storage).unpacked()
    plain.resize_(nbytes)
    return reallocate(storage, as_bytes(plain))


def _write_file(storage: UntypedStorage, *args: Any) -> None:
    getattr(memory_of(storage).unpacked(), internals.STORAGE_WRITER)(*args)


def _read_file(storage: UntypedStorage, *args: Any) -> UntypedStorage:
    memory = memory_of(storage)
    plain = memory.unpacked()
    getattr(plain, internals.STORAGE_READER)(*args)
    memory.repack(plain)
    return storage
