"""The strategy of a kernel's op: calls within its limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from npufuzz.worker.kernels.calling import is_plain, token_of
from npufuzz.worker.kernels.examples import Example
from npufuzz.worker.kernels.limits import Argument, Form, Sizes, value_of
from npufuzz.worker.kernels.probing import Prober, slots_of
from npufuzz_strategies.model.case import Shape, Symbol
from npufuzz_strategies.spec.choices import draw_place
from npufuzz_strategies.spec.draw import DEVICE, LARGE, Call, Draw, DTypeArgument, Operand
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

_MOST_IN_A_RESULT, _MOST_LOOPS = 1 << 22, 1 << 8
_MOST_LITERALS = 1 << 16
_NEAR_THE_EXAMPLE = 0.15


@dataclass(frozen=True)
class Cost:
    """How the reference's largest tensor grows with each size, as attention's scores do twice."""

    factor: float
    powers: Mapping[str, int]
    looped: frozenset[str]
    """The sizes that the reference loops over in Python."""

    @classmethod
    def measured(cls, form: Form, prober: Prober) -> "Cost":
        sizes = {name: size.nearest(max(6, size.multiple_of)) for name, size in form.sizes.items()}
        before = prober.kernels(slots_of(form, sizes)) or []
        powers, looped = dict.fromkeys(sizes, 1), set()
        for name, size in sizes.items():
            after = prober.kernels(slots_of(form, {**sizes, name: 2 * size})) or before
            if len(after) != len(before):
                looped.add(name)
                continue
            growth = (new / old for (_, new), (_, old) in zip(after, before, strict=True) if old)
            powers[name] = max(round(math.log2(max(growth, default=1) or 1)), 1)
        largest = max((count for _, count in before), default=1)
        return cls(
            max(largest / cls(1, powers, frozenset()).of(sizes), 1), powers, frozenset(looped)
        )

    def of(self, sizes: Sizes) -> float:
        return self.factor * math.prod(max(sizes[name], 1) ** n for name, n in self.powers.items())


@dataclass(frozen=True)
class FormStrategy:
    form: Form
    example: Example
    number: int
    """Of the example."""
    cost: Cost
    written: frozenset[str]

    def draw(self, draw: Draw) -> Call:
        names: dict[str, Any] = self._sizes(draw)
        arguments, leaves = self.form.arguments, self.constants()
        # Those with a list first, since another's range may name them.
        for name in sorted(self.example.scalars, key=lambda name: arguments[name].values is None):
            leaves[name] = names[name] = self._scalar(draw, name, names)
        leaves |= {name: self._operand(draw, name, names) for name in self.example.tensors}
        args, kwargs = self.example.call(leaves)
        left_out = {n for n in self.example.defaults if kwargs[n] == self.example.leaves[n]}
        return Call(args, {key: value for key, value in kwargs.items() if key not in left_out})

    def constants(self) -> dict[str, Any]:
        """The leaves that are neither tensors nor numbers, as a case holds them."""

        def held(name: str, leaf: Any) -> Any:
            if isinstance(leaf, torch.dtype):
                return DTypeArgument() if leaf is self.example.dtype else Symbol(DTYPE_NAMES[leaf])
            if isinstance(leaf, torch.device):
                return DEVICE
            return leaf if is_plain(leaf) else token_of(name, self.number)

        leaves = self.example.leaves.items()
        return {name: held(name, leaf) for name, leaf in leaves if name not in self.form.arguments}

    def _sizes(self, draw: Draw) -> dict[str, int]:
        leaves, limits = self.example.leaves, self.form.sizes
        own = self.form.solved({name: getattr(x, "shape", x) for name, x in leaves.items()}) or {}
        sizes = {}
        for name, size in limits.items():
            step, most = size.multiple_of, size.max
            if name in self.cost.looped:
                most = size.nearest(max(_MOST_LOOPS, own.get(name, 0)))
            least, most = math.ceil(size.min / step), most if most is None else most // step
            sizes[name] = draw.size(least=least, most=most) * step
        # A kernel may have a path of its own for the sizes that it was written for.
        if draw.chance(_NEAR_THE_EXAMPLE):
            kept = {n: size for n, size in own.items() if draw.flag() and limits[n].allows(size)}
            sizes |= kept if self.cost.of(sizes | kept) <= 16 * LARGE else {}
        while self.cost.of(sizes) > _MOST_IN_A_RESULT:
            halved = {n: limits[n].nearest(sizes[n] // 2) for n in sizes}
            if not (smaller := [name for name in sizes if 0 < halved[name] < sizes[name]]):
                break
            largest = max(smaller, key=sizes.__getitem__)
            sizes[largest] = halved[largest]
        return sizes

    def _scalar(self, draw: Draw, name: str, names: Mapping[str, Any]) -> Any:
        limits, own = self.form.arguments[name], self.example.leaves[name]
        if limits.size:
            return value_of(limits.size, names)
        if limits.range is None:
            return draw.choice(*(limits.values or (own,))[:1], *limits.values or (own,))
        low, high = (value_of(each, names) for each in limits.range)
        if type(own) is float:
            return float(draw.choice(low, high, draw.uniform(low, high)))
        return draw.choice(low, max(high, low), draw.integer(low, high), min(max(own, low), high))

    def _operand(self, draw: Draw, name: str, names: Mapping[str, Any]) -> Operand:
        limits, example = self.form.arguments[name], self.example
        shape = tuple(max(value_of(size, names), 0) for size in limits.shape or ())
        tensor = example.tensors[name]
        operand = Operand(
            shape,
            None if example.follows_dtype(name) else DTYPE_NAMES[tensor.dtype],
            differentiable=limits.gradient is not False,
            contiguous=limits.contiguous,
            written=limits.overwritten or name in self.written,
        )
        if limits.offsets:
            return replace(operand, values=_offsets(draw, shape, value_of(limits.offsets, names)))
        if limits.values:
            return replace(operand, values=_among(draw, shape, limits.values))
        if limits.range:
            return _within(
                draw, replace(operand, index=not tensor.is_floating_point()), limits, names
            )
        return operand


def _offsets(draw: Draw, shape: Shape, end: int) -> tuple[int, ...]:
    random, count = draw.random(), math.prod(shape)
    return (0, *sorted(random.randint(0, end) for _ in range(count - 2)), end)[: max(count, 1)]


def _among(draw: Draw, shape: Shape, values: Sequence[Any]) -> tuple[Any, ...]:
    if not 0 < (count := math.prod(shape)) <= _MOST_LITERALS or draw.chance(0.2):
        return (draw.choice(*values),)
    return tuple(draw.random().choices(values, k=count))


def _within(draw: Draw, operand: Operand, limits: Argument, names: Mapping[str, Any]) -> Operand:
    assert limits.range is not None
    low, high = (value_of(each, names) for each in limits.range)
    operand, count = replace(operand, within=(low, max(low, high))), math.prod(operand.shape)
    if limits.distinct and 0 < count <= min(high - low + 1, _MOST_LITERALS):
        return replace(operand, values=tuple(draw.random().sample(range(low, high + 1), count)))
    if not (limits.also and count):
        return operand
    special = value_of(draw.choice(*limits.also), names)
    match draw.choice("absent", "among", "among", "absent", "among", "all"):
        case "all":
            return replace(operand, values=(special,))
        case "among":
            places = {draw_place(draw, count) for _ in range(2)}
            return replace(operand, planted=tuple((place, special) for place in sorted(places)))
    return operand
