"""Copy a call's operands and results from the device to a file, one tensor at a time."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from npufuzz.common.model.audit import Sample, Saved
from npufuzz.worker.builders.captures.contents import slices_of
from npufuzz.worker.builders.kernel_calls import distinct_elements
from npufuzz_strategies.model.case import Number
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

_ALIGNED_TO = 64
# An input of up to so many elements is read again, to see whether the op has changed it.
_MOST_READ_TWICE = 1 << 20


class StorageNumbers:
    """An address would not do, since it is used again."""

    def __init__(self) -> None:
        self._numbers = WeakIdKeyDictionary()
        self._next = itertools.count()

    def of(self, tensor: torch.Tensor) -> int:
        number: int = self._numbers.setdefault(tensor.untyped_storage(), next(self._next))
        return number

    def renew(self, tensors: Sequence[torch.Tensor]) -> None:
        """They are written by a call that the worker does not get."""
        for each in tensors:
            self._numbers.pop(each.untyped_storage(), None)


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    return distinct_elements(tensor).cpu().resolve_conj().resolve_neg()


def _bytes_of(values: torch.Tensor) -> Any:
    flat = values.contiguous().as_strided((values.numel(),), (1,))
    return flat.view(torch.uint8).numpy()


class SampleFile:
    def __init__(self, path: Path, storages: StorageNumbers) -> None:
        self.path, self._storages, self.size = path, storages, 0
        self._before: list[tuple[int, torch.Tensor, bytes]] = []

    def inputs(
        self, tensors: Sequence[torch.Tensor], read: Sequence[bool], written: Sequence[torch.Tensor]
    ) -> tuple[Saved, ...]:
        targets, saved = set(map(self._storages.of, written)), []
        for place, tensor in enumerate(tensors):
            values = _on_host(tensor) if read[place] else None
            saved.append(self._save(tensor, values))
            small = values is not None and values.numel() <= _MOST_READ_TWICE
            if values is not None and small and saved[-1].storage not in targets:
                self._before.append((place, tensor, _bytes_of(values).tobytes()))
            del values
        return tuple(saved)

    def finished(self, sample: Sample, results: Sequence[torch.Tensor | Number]) -> Sample:
        saved = tuple(
            self._save(each, _on_host(each)) if isinstance(each, torch.Tensor) else each
            for each in results
        )
        changed = tuple(
            (place, self._save(tensor, values))
            for place, tensor, before in self._before
            if _bytes_of(values := _on_host(tensor)).tobytes() != before
        )
        return replace(sample, results=saved, changed=changed)

    def _save(self, tensor: torch.Tensor, values: torch.Tensor | None) -> Saved:
        start = None
        if values is not None:
            with self.path.open("ab") as file:
                self.size += file.write(bytes(-self.size % _ALIGNED_TO))
                start = self.size
                for each in slices_of(values):
                    self.size += file.write(_bytes_of(each))
        geometry = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        return Saved(DTYPE_NAMES[tensor.dtype], *geometry, self._storages.of(tensor), start)
