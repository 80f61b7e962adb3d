"""Ask the reference whether it takes a changed example, and what it then gives."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from npufuzz.worker.execution.kernel_hooks import AfterEachKernel
from npufuzz.worker.kernels.examples import Example
from npufuzz.worker.kernels.limits import Form, Sizes, value_of
from npufuzz_strategies.model.case import Shape, leaves
from npufuzz_strategies.registry import Function
from npufuzz_strategies.torch_tensors import flatten

Results: TypeAlias = list[torch.Tensor]
Slot: TypeAlias = tuple[str, int | None]
"""A tensor and one of its axes, or an integer argument and None."""


def is_integer(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def are_finite(results: Results) -> bool:
    return all(bool(each.double().isfinite().all()) for each in results if not each.is_complex())


def are_same(first: Results | None, second: Results | None) -> bool:
    return (
        first is not None
        and second is not None
        and [each.shape for each in first] == [each.shape for each in second]
        and all(bool(((a == b) | (a != a)).all()) for a, b in zip(first, second, strict=True))
    )


def resized(tensor: torch.Tensor, shape: Shape) -> torch.Tensor:
    """A new tensor, with the old one's values in turn."""
    flat, count = tensor.reshape(-1) if tensor.numel() else tensor.new_ones(1), math.prod(shape)
    return flat[:count].repeat(math.ceil(count / len(flat))).reshape(-1)[:count].reshape(shape)


class Prober:
    def __init__(self, reference: Function, example: Example) -> None:
        self._reference, self.example = reference, example
        self.slots: dict[Slot, int] = {
            (name, axis): size
            for name, tensor in example.tensors.items()
            for axis, size in enumerate(tensor.shape)
        }
        self.slots |= {(name, None): x for name, x in example.scalars.items() if type(x) is int}
        self.offsets = {
            name: slot
            for name, tensor in example.tensors.items()
            if (slot := self._end(name, tensor))
        }
        """The tensors that rise from 0 to a size, and that size."""
        self._fills: dict[str, int] = {}
        for name, tensor in example.tensors.items():
            if is_integer(tensor) and name not in self.offsets:
                # A small index stays valid whatever size it points into.
                small = (x for x in (0, 1) if self.run({}, {name: torch.full_like(tensor, x)}))
                self._fills |= {} if (fill := next(small, None)) is None else {name: fill}

    def _end(self, name: str, tensor: torch.Tensor) -> Slot | None:
        if not (is_integer(tensor) and tensor.dim() == 1 and len(tensor) > 1):
            return None
        rises = tensor[0] == 0 and tensor[-1] > len(tensor) and bool((tensor.diff() >= 0).all())
        ends = (
            slot for slot, size in self.slots.items() if size == tensor[-1] and slot[1] is not None
        )
        return next(ends, None) if rises else None

    def leaves(self, sizes: Mapping[Slot, int]) -> dict[str, Any]:
        sizes, built = {**self.slots, **sizes}, dict(self.example.leaves)
        built |= {name: size for (name, axis), size in sizes.items() if axis is None}
        for name, tensor in self.example.tensors.items():
            shape = tuple(sizes[name, axis] for axis in range(tensor.dim()))
            if name in self.offsets:
                built[name] = torch.linspace(0, sizes[self.offsets[name]], shape[0]).to(
                    tensor.dtype
                )
            elif name in self._fills:
                built[name] = tensor.new_full(shape, self._fills[name])
            else:
                built[name] = resized(tensor, shape)
        return built

    def results(self, given: Mapping[str, Any]) -> Results:
        """It raises what the reference raises."""
        args, kwargs = self.example.call(given)
        # The CPU's fused attention does not check its sizes.
        with sdpa_kernel(SDPBackend.MATH):
            return flatten(self._reference(*args, **kwargs))

    def run(self, sizes: Mapping[Slot, int], changed: Mapping[str, Any] = {}) -> Results | None:
        try:
            return self.results({**self.leaves(sizes), **changed})
        except Exception:
            return None

    def kernels(self, sizes: Mapping[Slot, int]) -> list[tuple[str, int]] | None:
        """Those that the reference calls, each with the size of its largest result."""
        called, given = [], self.leaves(sizes)

        def note(name: str, result: Any, _: object) -> None:
            tensors = (each for each in leaves(result) if isinstance(each, torch.Tensor))
            called.append((name, max((each.numel() for each in tensors), default=0)))

        try:
            with AfterEachKernel(note):
                self.results(given)
        except Exception:
            return None
        return called


def slots_of(form: Form, sizes: Sizes) -> dict[Slot, int]:
    return {(name, axis): value_of(formula, sizes) for name, axis, formula in form.formulas()}
