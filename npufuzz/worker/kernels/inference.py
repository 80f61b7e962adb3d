"""Infer a kernel's limits from its examples: the values that each argument may have."""

import bisect
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from npufuzz.worker.execution.kernel_hooks import InFloat64
from npufuzz.worker.kernels.examples import Example
from npufuzz.worker.kernels.limits import Storage, Table, names_in, value_of
from npufuzz.worker.kernels.linking import Linker
from npufuzz.worker.kernels.probing import (
    Prober,
    Results,
    Slot,
    are_finite,
    are_same,
    is_integer,
)
from npufuzz_strategies.registry import Function
from npufuzz_strategies.spec.ignore_index import DEFAULT_IGNORE_INDEX
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

_DTYPES_OF_MODELS = (torch.float32, torch.float16, torch.bfloat16)
# The domains of a logarithm, and of a probability.
_DOMAINS = ((2.0**-6, 4.0), (2.0**-6, 1 - 2.0**-6))
_MODES = (("mean", "sum", "none", "batchmean"), ("none", "tanh"))
_LEAST_FOR_A_MASK = 4
# With a repeated index, their result depends on the order of the writes.
_SCATTERING = ("index_put", "_index_put_impl", "index_copy", "scatter")


def inferred_limits(reference: Function, forms: Sequence[Sequence[Example]]) -> Table:
    inferences = [_Inference(reference, examples) for examples in forms]
    given = [example.dtype for examples in forms for example in examples]
    others = (d for d in _DTYPES_OF_MODELS if all(each.takes_dtype(d) for each in inferences))
    return {
        "dtypes": [DTYPE_NAMES[dtype] for dtype in dict.fromkeys([*given, *others])],
        "backward": True,
        "upstream": Storage().model_dump(),
        "forms": [each.form() for each in inferences],
    }


class _Inference:
    def __init__(self, reference: Function, examples: Sequence[Example]) -> None:
        self._examples, self._example = examples, examples[0]
        self._prober = Prober(reference, examples[0])
        self._linker = Linker(self._prober, examples)
        self._leaves = self._prober.leaves(self._linker.base)
        self._random = torch.Generator().manual_seed(0)

    def _run(self, /, **changed: Any) -> Results | None:
        return self._prober.run(self._linker.base, changed)

    def _takes(self, /, **changed: Any) -> bool:
        """And gives numbers, and the same ones twice."""
        results = self._run(**changed)
        finite = results is not None and (are_finite(results) or not are_finite(self._run() or []))
        return finite and are_same(results, self._run(**changed))

    def takes_dtype(self, dtype: torch.dtype) -> bool:
        example = self._example
        changed = {
            n: self._leaves[n].to(dtype) for n in example.tensors if example.follows_dtype(n)
        }
        options = {name: dtype for name, leaf in example.leaves.items() if leaf is example.dtype}
        return bool(changed) and self._run(**changed, **options) is not None

    def form(self) -> Table:
        example = self._example
        arguments = {
            name: self._tensor(name) if name in example.tensors else self._scalar(name)
            for name in example.leaves
            if name in example.tensors or name in example.scalars
        }
        sizes = {name: size.model_dump() for name, size in self._linker.sizes.items()}
        return {"sizes": sizes, "arguments": arguments}

    def _tensor(self, name: str) -> Table:
        tensor = self._example.tensors[name]
        limits: Table = {
            "shape": [self._linker.formulas[name, axis] for axis in range(tensor.dim())]
        }
        if name in self._prober.offsets:
            limits["offsets"] = str(self._linker.formulas[self._prober.offsets[name]])
        elif is_integer(tensor):
            limits |= self._integers(name)
        elif tensor.is_floating_point():
            limits |= self._floats(name)
            limits["gradient"] = "values" not in limits and self._gradient(name)
        return limits | Storage(contiguous=name in self._example.weights).model_dump()

    def _values(self, name: str) -> torch.Tensor:
        """Of all the examples. The start of a large tensor stands for it."""
        return torch.cat([each.tensors[name].reshape(-1)[: 1 << 16] for each in self._examples])

    def _floats(self, name: str) -> Table:
        values, like = self._values(name).double(), self._leaves[name]
        different = values.unique().tolist()
        is_flag = [x in (0, 1) or x <= -1e4 for x in different]
        if len(values) >= _LEAST_FOR_A_MASK and len(different) == 2 and all(is_flag):
            # The least number of one dtype is not that of another.
            return {"values": [x if x > -6e4 else -math.inf for x in different]}
        for low, high in ((-4.0, 4.0), *_DOMAINS):
            # Both ends are among them.
            spread = torch.linspace(low, high, like.numel())
            shuffled = spread[torch.randperm(like.numel(), generator=self._random)]
            if self._takes(**{name: shuffled.view(like.shape).to(like.dtype)}):
                return {"range": [low, high]} if low > 0 else {}
        finite = values[values.isfinite()]
        return {"range": [finite.min().item(), finite.max().item()]} if len(finite) else {}

    def _gradient(self, name: str) -> bool | None:
        example = self._example
        marked = {n for each in self._examples for n in each.wanting_gradients} - example.weights
        if marked and name not in marked | example.weights:
            return False
        leaf = self._leaves[name].clone().requires_grad_()
        try:
            results = [each for each in self._run(**{name: leaf}) or () if each.requires_grad]
            torch.autograd.grad([each.sum() for each in results], leaf)
        except (RuntimeError, TypeError, ValueError):
            return False
        return name in marked or None

    def _filled(
        self, name: str, value: int, sizes: dict[Slot, int] | None = None
    ) -> Results | None:
        sizes = sizes or self._linker.base
        like = self._example.tensors[name]
        if not torch.iinfo(like.dtype).min <= value <= torch.iinfo(like.dtype).max:
            return None
        shape = [sizes[name, axis] for axis in range(like.dim())]
        return self._prober.run(sizes, {name: like.new_full(shape, value)})

    def _grown(self, size: str) -> tuple[int, dict[Slot, int]]:
        """A larger value of one size, and the slots' sizes with it."""
        linker = self._linker
        sizes = {**linker.values, size: linker.values[size] + 2 * linker.sizes[size].multiple_of}
        moved = {
            slot: value_of(f, sizes) for slot, f in linker.formulas.items() if size in names_in(f)
        }
        return sizes[size], {**linker.base, **moved}

    def _integers(self, name: str) -> Table:
        values, linker = self._values(name), self._linker
        low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
        ignoring = [
            key
            for key, value in self._example.scalars.items()
            if type(value) is int and re.search("ignore", key)
        ]
        reach = range(2 * max(high, *linker.base.values(), 1) + 2)
        start = int(self._filled(name, 0) is None)
        ignored = {self._example.scalars[key] for key in ignoring}

        def is_refused(value: int) -> bool:
            return self._filled(name, value + (value in ignored)) is None

        bound = bisect.bisect(reach, False, start, key=is_refused)
        if not start < bound < min(len(reach), torch.iinfo(values.dtype).max):
            return {"range": self._range_of_no_index(name, low, high)}
        limits: Table = {"range": [start, self._last_index(name, bound)]}
        also: list[Any] = [*ignoring, *{x for x in values.tolist() if x < 0 and x not in ignored}]
        # Where a reference takes it by default, the example need not show it.
        special = self._filled(name, DEFAULT_IGNORE_INDEX) and not self._filled(name, -99)
        if special and not also:
            also = [DEFAULT_IGNORE_INDEX]
        limits |= {"also": also} if len(also) in (1, 2) else {}
        called = {kernel for kernel, _ in self._prober.kernels(linker.base) or ()}
        if len(values.unique()) == len(values) and not called.isdisjoint(_SCATTERING):
            limits["distinct"] = self._order_matters(name)
        return limits

    def _order_matters(self, name: str) -> bool:
        """Whether the result keeps only one of the values that go to one place."""
        given, floats = self._leaves, self._example.tensors.items()
        names = [
            n
            for n, x in floats
            if x.is_floating_point() and x.shape[:1] == self._example.tensors[name].shape[:1]
        ]
        for other in (each for each in names if given[each].dim() and len(given[each]) > 1):
            changed = given[other].clone()
            changed[0] += 1
            if are_same(self._run(), self._run(**{other: changed})):
                return True
        return False

    def _last_index(self, name: str, bound: int) -> int | str:
        linker = self._linker
        for formula in dict.fromkeys(f for f in linker.formulas.values() if isinstance(f, str)):
            gap = bound - 1 - value_of(formula, linker.values)
            if gap in (-1, 0):
                size = min(names_in(formula))
                value, slots = self._grown(size)
                last = value_of(formula, {**linker.values, size: value}) + gap
                if self._filled(name, last, slots) is not None:
                    return f"{formula} - 1" if gap else formula
        return bound - 1

    def _range_of_no_index(self, name: str, low: int, high: int) -> list[int | str]:
        """A length, past which the result no longer changes, or else just numbers."""
        linker, like = self._linker, self._example.tensors[name]
        if like.element_size() == 1:
            return (
                [torch.iinfo(like.dtype).min, torch.iinfo(like.dtype).max]
                if high > 1
                else [low, high]
            )
        own = {formula for (tensor, _), formula in linker.formulas.items() if tensor == name}
        slots = sorted(linker.formulas, key=self._prober.slots.__getitem__)
        sizes = [linker.formulas[s] for s in slots if self._prober.slots[s] >= high and low >= 0]
        sizes = [each for each in dict.fromkeys(sizes) if each in linker.sizes and each not in own]
        for size in sizes:
            value, grown = self._grown(str(size))
            less, full, more = (self._filled(name, value + n, grown) for n in (-1, 0, 1))
            if are_same(full, more) and not are_same(less, full):
                return [min(low, 1), size]
        return [min(low, 1), sizes[0]] if sizes and "len" in name else [low, high]

    def _scalar(self, name: str) -> Table:
        if isinstance(formula := self._linker.formulas.get((name, None)), str):
            return {"size": formula}
        given = list(dict.fromkeys(each.scalars[name] for each in self._examples))
        if type(given[0]) is int and (size := self._bound_of_count(name)):
            return {"range": [1, size]}
        others = (
            value
            for value in self._alternatives(name, given[0])
            if "ignore" in name or (self._takes(**{name: value}) and self._matters(name, value))
        )
        return {"values": list(dict.fromkeys([*given, *others]))}

    def _matters(self, name: str, value: Any) -> bool:
        """An argument that the reference ignores is for the kernel alone, as a block's size is."""
        floats = (n for n, x in self._example.tensors.items() if x.is_floating_point())
        wide = {each: self._leaves[each].double() for each in floats}
        with InFloat64(None):
            return not are_same(self._run(**wide), self._run(**wide, **{name: value}))

    def _bound_of_count(self, name: str) -> str | None:
        """The size that an argument such as `k` must not exceed."""
        linker = self._linker
        for size, value in linker.values.items() if not _is_dim(name) else ():
            larger, slots = self._grown(size)
            taken = (self._run(**{name: n}) is not None for n in (1, value, value + 1))
            if [*taken] == [True, True, False] and self._prober.run(slots, {name: larger}):
                return size
        return None

    def _alternatives(self, name: str, value: Any) -> Iterator[Any]:
        if isinstance(value, bool):
            yield not value
        elif isinstance(value, str):
            yield from (mode for modes in _MODES if value in modes for mode in modes)
        elif isinstance(value, float):
            yield from (0.125,) if abs(value) < 0.01 else (value / 2, value * 2)
        elif _is_dim(name):
            rank = max((each.dim() for each in self._example.tensors.values()), default=0)
            yield from range(-rank, rank)
        else:
            yield from (0, -1) if "ignore" in name else (1, 2 * value) if value > 0 else (1,)


def _is_dim(name: str) -> bool:
    return re.fullmatch(r"(dim|axis)s?\d*", name) is not None
