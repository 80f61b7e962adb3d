"""A call as a model made it, before it is matched to an op of the catalogue. Free of torch."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from npufuzz_strategies.model.case import Case, Number, Shape, Symbol, leaves, map_leaves

HOST = "cpu"
DEVICE = Symbol("device")


@dataclass(frozen=True)
class Contents:
    """What is known of a tensor's elements."""

    range: tuple[int | float, int | float] | None = None
    special: tuple[float, ...] = ()
    """Values outside the range: NaN, infinities, and the limits with which masks are filled."""
    values: tuple[Number, ...] | None = None

    def merged(self, other: "Contents") -> "Contents":
        ends = [*(self.range or ()), *(other.range or ())]
        special = {repr(value): value for value in (*self.special, *other.special)}
        return Contents(
            (min(ends), max(ends)) if ends else None,
            tuple(special.values()),
            self.values or other.values,
        )


@dataclass(frozen=True)
class Operand:
    dtype: str
    shape: Shape
    strides: Shape | None = None
    offset: int = 0
    format: str | None = None
    host: bool = False
    requires_grad: bool = False
    contents: Contents = field(default=Contents(), compare=False)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Opaque:
    """An argument that no case can hold, such as a sparse tensor or a process group."""

    kind: str


Value: TypeAlias = "Number | str | Symbol | Operand | Opaque | tuple[Value, ...] | None"


@dataclass(frozen=True)
class Call:
    name: str
    """`F.linear`, `torch.cat`, `Tensor.add_`, or a kernel such as `aten::mm`."""
    args: tuple[Value, ...] = ()
    kwargs: Mapping[str, Value] = field(default_factory=dict)
    upstream: tuple[Operand | None, ...] = ()
    """For a backward pass through the call: the gradient that reached each output."""
    count: int = 1

    def leaves(self) -> Iterator[Any]:
        return leaves((*self.args, *self.kwargs.values(), *self.upstream))

    def operands(self) -> list[Operand]:
        return [leaf for leaf in self.leaves() if isinstance(leaf, Operand)]

    def map(self, change: Callable[[Any], Any]) -> "Call":
        """Change each leaf, in the order of `leaves`."""
        args = map_leaves(change, self.args)
        kwargs = {key: map_leaves(change, value) for key, value in self.kwargs.items()}
        return Call(self.name, args, kwargs, map_leaves(change, self.upstream), self.count)

    def map_operands(self, change: Callable[[Operand], Operand]) -> "Call":
        return self.map(lambda leaf: change(leaf) if isinstance(leaf, Operand) else leaf)

    def with_contents(self, contents: Iterable[Contents]) -> "Call":
        each = iter(contents)
        return self.map_operands(lambda operand: replace(operand, contents=next(each)))

    @property
    def identity(self) -> Hashable:
        call = self.map(class_of)
        return call.name, call.args, tuple(call.kwargs.items()), call.upstream

    def merged(self, later: "Call") -> "Call":
        """One entry for two calls of the same identity."""
        pairs = zip(self.operands(), later.operands(), strict=True)
        both = self.with_contents(one.contents.merged(other.contents) for one, other in pairs)
        return replace(both, count=self.count + later.count)

    @property
    def uses_device(self) -> bool:
        return DEVICE in self.leaves() or not all(operand.host for operand in self.operands())


def class_of(leaf: Any) -> Any:
    """An optimiser's factors change at every step, which must not make each step a new call."""
    if not isinstance(leaf, float):
        # In a key, True would equal 1.
        return repr(leaf) if isinstance(leaf, bool) else leaf
    if leaf in (0, 1, -1) or not math.isfinite(leaf):
        return "float", repr(leaf)
    return "float", leaf < 0, math.frexp(leaf)[1] // 4


def distinct(calls: Iterable[Call]) -> list[Call]:
    entries: dict[Hashable, Call] = {}
    for call in calls:
        earlier = entries.get(key := call.identity)
        entries[key] = call if earlier is None else earlier.merged(call)
    return list(entries.values())


def on_the_device(calls: list[Call]) -> list[Call]:
    """A run on an accelerator without its work on the host. In a run on the CPU, all counts."""
    if on_device := [call for call in calls if call.uses_device]:
        return on_device
    return distinct(map(_moved, calls))


def _moved(call: Call) -> Call:
    kwargs = dict(call.kwargs)
    if kwargs.get("device") == HOST:
        kwargs["device"] = DEVICE
        if call.operands():
            del kwargs["device"]
    return replace(call, kwargs=kwargs).map_operands(lambda operand: replace(operand, host=False))


@dataclass(frozen=True)
class Prepared:
    call: Call
    case: Case | None = None
    cut: bool = False
    """It was too large to run whole."""
    reason: str = ""
    """Why there is no case."""
