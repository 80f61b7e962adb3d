"""A case: steps over named tensors, as plain data that crosses processes and is saved as it is."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

Shape: TypeAlias = tuple[int, ...]
Number: TypeAlias = bool | int | float | complex
Variant: TypeAlias = Literal["functional", "inplace", "out", "backward"]
Mode: TypeAlias = Literal[
    "autocast_float16", "autocast_bfloat16", "second_derivative", "cast_out", "aliased_out"
]
CaseKind: TypeAlias = Literal["calls", "lifecycle"]
Distribution: TypeAlias = Literal["uniform", "integers", "binades"]
HugeKind: TypeAlias = Literal["offset", "stride", "padded", "shifted"]


@dataclass(frozen=True)
class View:
    """Where a tensor's elements lie in its storage. All other places hold guard values."""

    strides: Shape
    offset: int = 0
    tail: int = 0
    """How many guard elements follow the last one that the view reaches."""


@dataclass(frozen=True)
class Window:
    """The part of a recipe's stream that is left after a tensor was cut."""

    strides: Shape
    offset: int = 0


@dataclass(frozen=True)
class Recipe:
    """Values from a frozen random stream, for tensors too large to spell out."""

    distribution: Distribution
    low: int | float
    high: int | float
    seed: int = 0
    planted: tuple[tuple[int, Number], ...] = ()
    """Places in the stream, and the values that replace them."""
    window: Window | None = None


@dataclass(frozen=True)
class Huge:
    """How a small tensor becomes a huge one on the target. It survives a change of sizes.

    It is a view with a giant `offset` or `stride`, or the far end of a dense tensor whose axis is
    `padded` in front. Indices into such an axis are `shifted` past the padding.
    """

    how: HugeKind
    past: int
    """The elements to go past: in the view's storage, or in a padded case's largest tensor."""
    axis: int = 0
    fill: int = 0
    """The value of the padding."""


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    dtype: str
    values: tuple[Number, ...] | Recipe = (0,)
    """In row-major order over `stored_shape`. A single value fills the tensor."""
    view: View | None = None
    format: str | None = None
    device_dtype: str | None = None
    host: bool = False
    constant: bool = False
    """A graph has it baked in."""
    requires_grad: bool = False
    shares: str | None = None
    """The tensor whose storage this one views. Its own values are then unused."""
    dynamic: Shape = ()
    """The axes whose size a graph leaves open. It is built for one more than it is run with."""
    huge: Huge | None = None

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_shape(self) -> Shape:
        return stored_shape(self.shape, self.view)


def stored_shape(shape: Shape, view: View | None) -> Shape:
    """The shape with every expanded dimension at 1: one place for each distinct element."""
    if view is None or 0 not in view.strides:
        return shape
    sizes = zip(shape, view.strides, strict=True)
    return tuple(size if stride else min(size, 1) for size, stride in sizes)


@dataclass(frozen=True)
class Ref:
    """An argument that is one of the case's tensors, or an earlier step's output."""

    name: str


@dataclass(frozen=True)
class Symbol:
    """An argument that is a torch object, such as a dtype: one of the names in `SYMBOLS`."""

    name: str


Argument: TypeAlias = "Number | str | Ref | Symbol | tuple[Argument, ...] | None"


@dataclass(frozen=True)
class Step:
    op: str
    args: tuple[Argument, ...] = ()
    kwargs: Mapping[str, Argument] = field(default_factory=dict)
    variant: Variant = "functional"
    out: tuple[str, ...] = ()
    """For the `out` variant, the tensor that receives each output."""
    upstream: tuple[str | None, ...] = ()
    """For the `backward` variant, the gradient fed to each output that has one."""
    results: tuple[str, ...] = ()
    """Names under which later steps can use the outputs."""
    action: str | None = None
    """For a lifecycle, what this step does. Its objects and options are the `kwargs`."""
    mode: Mode | None = None
    """How it differs from a plain call of its variant. With `cast_out`, the `out=` tensor has
    another dtype than the result. With `aliased_out`, it is one of the arguments."""
    repeats: int = 0
    """In a case of one call: how many more times an eager device makes it, on the same tensors."""

    def operands(self) -> list[str]:
        """The names of the tensor arguments, each once, in order."""
        arguments = leaves((*self.args, *self.kwargs.values()))
        return list(dict.fromkeys(leaf.name for leaf in arguments if isinstance(leaf, Ref)))

    def renamed(self, names: Mapping[str, str]) -> Step:
        """The step with other tensors as its arguments."""

        def moved(leaf: Any) -> Any:
            return Ref(names.get(leaf.name, leaf.name)) if isinstance(leaf, Ref) else leaf

        kwargs = {key: map_leaves(moved, value) for key, value in self.kwargs.items()}
        out = tuple(names.get(n, n) for n in self.out) if self.mode == "aliased_out" else self.out
        return replace(self, args=map_leaves(moved, self.args), kwargs=kwargs, out=out)

    def companions(self) -> list[str]:
        """The tensors that the variant adds, whose shapes follow the outputs."""
        out = () if self.mode == "aliased_out" else self.out
        return [*out, *(name for name in self.upstream if name is not None)]


@dataclass(frozen=True)
class Case:
    tensors: Mapping[str, Tensor]
    steps: tuple[Step, ...]

    @property
    def step(self) -> Step:
        """The last step, which names the case."""
        return self.steps[-1]

    @property
    def op(self) -> str:
        return self.steps[-1].op

    @property
    def kind(self) -> CaseKind:
        """Calls of ops, or a lifecycle's actions. Each layer has a table of what differs."""
        return "lifecycle" if self.steps and self.steps[0].action else "calls"

    @property
    def is_chain(self) -> bool:
        """Whether a step passes a result on."""
        earlier = self.steps[:-1]
        return bool(earlier) and any(step.results and not step.action for step in earlier)

    @property
    def writes_through_a_view(self) -> bool:
        """Whether a step writes into a result, and a later one reads what that was made from."""
        bases = {name: step.operands()[:1] for step in self.steps for name in step.results}
        return any(
            base in later.operands()
            for place, step in enumerate(self.steps)
            if step.variant == "inplace"
            for name in step.operands()[:1]
            for base in bases.get(name, ())
            for later in self.steps[place + 1 :]
        )

    @property
    def is_lifecycle(self) -> bool:
        return self.kind == "lifecycle"

    @property
    def is_huge(self) -> bool:
        return any(tensor.huge for tensor in self.tensors.values())

    @property
    def has_history(self) -> bool:
        """Whether it has earlier calls that matter only for what they leave on the device."""
        return any(not step.action for step in self.steps[:-1]) and not self.is_chain

    @property
    def dtypes(self) -> set[str]:
        made = (step for step in self.steps if (step.action or "").startswith("new"))
        named = (str(step.kwargs.get("dtype", "float32")) for step in made)
        return {*named, *(tensor.dtype for tensor in self.tensors.values())}

    @property
    def formats(self) -> set[str]:
        formats = {tensor.format for tensor in self.tensors.values() if tensor.format}
        for step in self.steps:
            if step.action == "format":
                formats.add(str(step.kwargs.get("format", "FRACTAL_NZ")))
        return formats

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The tensors other than `out=` tensors and upstream gradients."""
        companions = {name for step in self.steps for name in step.companions()}
        return {name: tensor for name, tensor in self.tensors.items() if name not in companions}

    @property
    def elements(self) -> int:
        """The element count of the largest input."""
        return max((tensor.elements for tensor in self.inputs.values()), default=0)

    def wanting_gradients(self, step: Step) -> list[str]:
        """The tensors whose gradients a backward step gives."""
        # Unless outputs are passed on, each step is a call of its own.
        reached = self.tensors if self.is_chain else step.operands()
        return [name for name, t in self.tensors.items() if t.requires_grad and name in reached]

    def with_tensors(self, changed: Mapping[str, Tensor]) -> Case:
        return Case({**self.tensors, **changed}, self.steps)

    def with_step(self, step: Step, index: int = -1) -> Case:
        steps = list(self.steps)
        steps[index] = step
        return Case(self.tensors, tuple(steps)).pruned()

    def pruned(self) -> Case:
        """The case without the tensors that no step uses."""
        used = {name for step in self.steps for name in (*step.operands(), *step.companions())}
        owners = {self.tensors[name].shares for name in used if name in self.tensors}
        kept = {name: tensor for name, tensor in self.tensors.items() if name in used | owners}
        return Case(kept, self.steps)


_NESTING = (tuple, list)


def leaves(argument: Any) -> Iterator[Any]:
    for item in argument if isinstance(argument, _NESTING) else (argument,):
        if isinstance(item, _NESTING):
            yield from leaves(item)
        else:
            yield item


def map_leaves(change: Callable[[Any], Any], argument: Any) -> Any:
    if isinstance(argument, _NESTING):
        return tuple([map_leaves(change, item) for item in argument])
    return change(argument)
