"""Run a forward pass again on the CPU, in its own dtypes and in float64, to see errors build up.

Both runs follow the device op by op. They take its integers, so all three make the same choices.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from npufuzz.common.model.audit import Distance, Sample, Saved
from npufuzz.worker.audit.samples import Loaded
from npufuzz.worker.builders.captures.contents import slices_of
from npufuzz.worker.oracle.pieces import Piece
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.model.layouts import reach
from npufuzz_strategies.torch_tensors import TORCH_OBJECTS

_MOST_BYTES = 1 << 27
_Pair = tuple[torch.Tensor, torch.Tensor]


@dataclass
class _Shadow:
    """A part of one of the device's storages, as the two other runs have it."""

    offset: int
    values: _Pair

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.values)

    def views(self, saved: Saved) -> _Pair | None:
        start, (cpu, wide) = saved.offset - self.offset, self.values
        inside = start >= 0 and start + reach(saved.shape, saved.strides) <= len(cpu)
        if not inside or cpu.dtype != TORCH_OBJECTS[saved.dtype]:
            return None
        geometry = saved.shape, saved.strides, start
        return cpu.as_strided(*geometry), wide.as_strided(*geometry)


class Shadows:
    def __init__(self) -> None:
        self._kept: OrderedDict[int, _Shadow] = OrderedDict()
        self._dropped: set[int] = set()
        self._largest, self._followed = 0, -1

    def clear(self) -> None:
        self._kept.clear()

    def forget_unless_followed(self, sample: Sample) -> None:
        """What it wrote over is out of date."""
        for each in sample.results[self._followed == sample.number :]:
            if isinstance(each, Saved) and each.storage in self._kept:
                del self._kept[each.storage]
                self._dropped.add(each.storage)

    def follow(
        self, loaded: Loaded, pieces: Iterable[Piece], after_each: Callable[[], None]
    ) -> Distance | None:
        """Of the call's first result, if that holds floats."""
        sample, got = loaded.sample, loaded.kernel_results[0]
        saved = sample.results[0]
        if not (isinstance(saved, Saved) and got.is_floating_point() and got.numel()):
            return None
        self._largest = max(self._largest, *(each.nbytes for each in (got, *loaded.operands)))
        inputs = {name: sample.inputs[place] for name, place in loaded.places.items()}
        own = {
            name: self._views(each) or (loaded.tensors[name],) * 2 for name, each in inputs.items()
        }
        restarted = any(each.storage in self._dropped for each in inputs.values())
        into, squares = self._views(saved) or self._made(saved), torch.zeros(3, dtype=torch.float64)
        for piece in (each for each in pieces if 0 in each.outputs):
            results = self._results(loaded, piece, own)
            part = piece.of_output(0, got)
            squares += _squares(part, *results)
            for target, values in zip(into or (), results, strict=False):
                piece.of_output(0, target).copy_(values.where(values == values, part))
            after_each()
        self._make_room()
        self._followed = sample.number
        device, cpu, norm = squares.sqrt().tolist()
        return Distance(device / norm, cpu / norm, restarted) if 0 < norm < math.inf else None

    def _results(self, loaded: Loaded, piece: Piece, inputs: dict[str, _Pair]) -> _Pair:
        if loaded.case.op == "native_dropout":
            kept, p = piece.of_output(1, loaded.results[1]), loaded.sample.call.args[1]
            scale = 1 / (1 - p) if isinstance(p, float) and p < 1 else 1
            cpu, wide = (piece.of_input("input", each) for each in inputs["input"])
            return cpu * kept * scale, wide.double() * kept * scale
        narrow, exact = (
            Reference(
                *piece.call(loaded.case, {name: pair[side] for name, pair in inputs.items()}),
                wide_products=True,
            )
            for side in (0, 1)
        )
        return narrow.outputs[0].tensor, exact.wide[0].tensor

    def _views(self, saved: Saved) -> _Pair | None:
        if (shadow := self._kept.get(saved.storage)) is None:
            return None
        self._kept.move_to_end(saved.storage)
        return shadow.views(saved)

    def _made(self, saved: Saved) -> _Pair | None:
        count, dtype = math.prod(saved.shape), TORCH_OBJECTS[saved.dtype]
        self._kept.pop(saved.storage, None)
        if count != reach(saved.shape, saved.strides) or count * (dtype.itemsize + 8) > self._room:
            self._dropped.add(saved.storage)
            return None
        values = torch.empty(count, dtype=dtype), torch.empty(count, dtype=torch.float64)
        self._kept[saved.storage] = _Shadow(saved.offset, values)
        return self._views(saved)

    @property
    def _room(self) -> int:
        return _MOST_BYTES + self._largest // 2

    def _make_room(self) -> None:
        held = sum(each.nbytes for each in self._kept.values())
        while held > self._room:
            storage, oldest = self._kept.popitem(last=False)
            self._dropped.add(storage)
            held -= oldest.nbytes


def _squares(*tensors: torch.Tensor) -> torch.Tensor:
    """The squared errors of the first two, and the last one's squared norm, where finite."""
    total, limit = torch.zeros(3, dtype=torch.float64), torch.finfo(tensors[0].dtype).max / 2
    for device, cpu, wide in zip(*map(slices_of, tensors), strict=True):
        # What a mask fills in would drown all else.
        counts = device.isfinite() & cpu.isfinite() & (wide.abs() < limit)
        parts = (device - wide, cpu - wide, wide)
        total += torch.stack([torch.where(counts, each, 0).square().sum() for each in parts])
    return total
