"""Check each load and store against the storage that its pointer came from.

A pointer carries the number of its argument in its top bits, so the check does not depend on what
lies next to the tensor. An address that a kernel reads from a table has no number, and no check.
"""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch

from npufuzz.common.model.errors import CannotExpress, OutOfBounds
from npufuzz_strategies.model.values import Array

_ADDRESS_BITS = 53
# So that a step back from the null pointer of an empty tensor keeps its number.
_BIAS = 1 << 52
_ADDRESS = np.uint64(_BIAS - 1)


class _Argument(NamedTuple):
    name: str
    address: int
    start: int
    end: int


def _plain(values: Array) -> Array:
    """The native module knows only NumPy's own dtypes."""
    return values.view(np.uint16) if values.dtype == ml_dtypes.bfloat16 else values


class Memory:
    """It stands in for the interpreter's native module."""

    def __init__(self, native: Any) -> None:
        self._native = native
        self._arguments: list[_Argument] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._native, name)

    def begin_launch(self) -> None:
        self._arguments.clear()

    def pointer_to(self, tensor: torch.Tensor, name: str) -> int:
        if tensor.device.type != "cpu":
            raise CannotExpress(f"the interpreter takes tensors on the CPU, not {tensor.device}")
        storage = tensor.untyped_storage()
        start = storage.data_ptr()
        self._arguments.append(_Argument(name, tensor.data_ptr(), start, start + storage.nbytes()))
        return len(self._arguments) << _ADDRESS_BITS | _BIAS | tensor.data_ptr()

    def _checked(self, verb: str, pointers: Array, mask: Any, size: int) -> Array:
        used = pointers[np.broadcast_to(mask, pointers.shape).astype(bool, copy=False)]
        while used.size:
            lowest, highest = int(used.min()), int(used.max())
            number = lowest >> _ADDRESS_BITS
            # With `tl.where`, one block may point into several tensors.
            beyond = used >= np.uint64(min(number + 1 << _ADDRESS_BITS, 2**64 - 1))
            if highest >> _ADDRESS_BITS != number and beyond.any():
                highest = int(used[~beyond].max())
            if number:
                self._check(verb, number, lowest, size)
                self._check(verb, number, highest, size)
            used = used[beyond]
        return np.asarray(pointers & _ADDRESS)

    def _check(self, verb: str, number: int, pointer: int, size: int) -> None:
        if number > len(self._arguments):
            raise OutOfBounds(f"it {verb} far outside its tensors")
        name, address, start, end = self._arguments[number - 1]
        if not start <= (place := pointer - (number << _ADDRESS_BITS) - _BIAS) <= end - size:
            left = (end - address) // size if address else 0
            where = f"{name}[{(place - address) // size}]"
            raise OutOfBounds(f"it {verb} {where}, and that storage ends before {name}[{left}]")

    def load(self, pointers: Array, mask: Array, other: Array, dtype: Any) -> Any:
        addresses = self._checked("reads", pointers, mask, dtype.itemsize)
        other = _plain(other.astype(dtype, copy=False))
        return self._native.load(addresses, mask, other, other.dtype).view(dtype)

    def store(self, pointers: Array, values: Array, mask: Array) -> None:
        addresses = self._checked("writes", pointers, mask, values.itemsize)
        self._native.store(addresses, _plain(values), mask)

    def atomic_cas(self, pointers: Array, expected: Array, values: Array, order: Any) -> Any:
        addresses = self._checked("writes", pointers, True, values.itemsize)
        old = self._native.atomic_cas(addresses, _plain(expected), _plain(values), order)
        return old.view(values.dtype)

    def atomic_rmw(self, kind: Any, pointers: Array, values: Array, mask: Array, order: Any) -> Any:
        addresses = self._checked("writes", pointers, mask, values.itemsize)
        if values.dtype != ml_dtypes.bfloat16:
            return self._native.atomic_rmw(kind, addresses, values, mask, order)
        # bfloat16 has only an atomic sum. Each round adds one term at each address.
        before, waiting = np.zeros_like(values), np.array(mask, dtype=bool)
        while waiting.any():
            places = np.flatnonzero(waiting)
            now = np.zeros_like(waiting)
            now.flat[places[np.unique(addresses.flat[places], return_index=True)[1]]] = True
            before = self.load(addresses, now, before, values.dtype)
            self.store(addresses, before + values, now)
            waiting &= ~now
        return before
