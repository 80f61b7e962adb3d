"""An example call as named leaves: its tensors and its Python values."""

import inspect
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch

from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.kernels import as_name
from npufuzz_strategies.registry import Function
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
SCALARS = (bool, int, float, str)


def parameters_of(
    function: Function, kinds: Collection[object] = _BY_POSITION
) -> list[inspect.Parameter]:
    """A function that is written in C shows none."""
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):
        return []
    return [each for each in signature.parameters.values() if each.kind in kinds]


def _defaults_after(function: Function, count: int) -> dict[str, Any]:
    """Of the options that a call by position leaves out. What a `partial` has bound is meant."""
    by_keyword = parameters_of(function, [inspect.Parameter.KEYWORD_ONLY])
    bound = function.keywords if isinstance(function, partial) else {}
    left_out = (*parameters_of(function)[count:], *by_keyword)
    return {each.name: each.default for each in left_out if each.name not in bound}


def argument_names(kernel: Function, reference: Function, count: int) -> list[str]:
    known = [[each.name for each in parameters_of(f)][:count] for f in (reference, kernel)]
    names = [as_name(name) for name in max(known, key=len)]
    return [*names, *(f"arg{place}" for place in range(len(names), count))]


def items_of(argument: Any) -> Sequence[Any] | None:
    """Of a container, which a case holds as a tuple. A dict of mere options is passed whole."""
    if isinstance(argument, dict):
        items = [*argument.values()]
        has_tensor = any(isinstance(x, torch.Tensor) for _, x in named_leaves("", items))
        return items if has_tensor else None
    return argument if isinstance(argument, tuple | list) else None


def named_leaves(name: str, argument: Any) -> Iterator[tuple[str, Any]]:
    """Under the names that a case gives its tensors."""
    if (items := items_of(argument)) is not None:
        for place, item in enumerate(items):
            yield from named_leaves(f"{name}{place}", item)
    else:
        yield name, argument


def rebuilt(name: str, argument: Any, leaves: Mapping[str, Any]) -> Any:
    if (items := items_of(argument)) is not None:
        return tuple(rebuilt(f"{name}{n}", item, leaves) for n, item in enumerate(items))
    return leaves[name]


@dataclass(frozen=True, eq=False)
class Example:
    arguments: Mapping[str, Any]
    positional: int
    """So many go by position in a case. The others go by keyword, so conditions can name them."""
    weights: frozenset[str] = frozenset()
    """The arguments that stand for a module's parameters."""
    defaults: frozenset[str] = frozenset()
    """The arguments that the example left out."""

    @cached_property
    def leaves(self) -> dict[str, Any]:
        pairs = (pair for each in self.arguments.items() for pair in named_leaves(*each))
        return {n: x.detach().cpu() if isinstance(x, torch.Tensor) else x for n, x in pairs}

    @cached_property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: x for name, x in self.leaves.items() if isinstance(x, torch.Tensor)}

    @cached_property
    def scalars(self) -> dict[str, Any]:
        return {name: x for name, x in self.leaves.items() if type(x) in SCALARS}

    @cached_property
    def wanting_gradients(self) -> set[str]:
        pairs = (pair for each in self.arguments.items() for pair in named_leaves(*each))
        return {name for name, x in pairs if getattr(x, "requires_grad", False)}

    @cached_property
    def dtype(self) -> torch.dtype:
        """The one that varies. Tensors of any other dtype keep theirs."""
        dtypes = [each.dtype for each in self.tensors.values()]
        return next(
            (d for d in dtypes if d.is_floating_point), dtypes[0] if dtypes else torch.float32
        )

    def follows_dtype(self, name: str) -> bool:
        return self.dtype.is_floating_point and self.tensors[name].dtype == self.dtype

    @property
    def structure(self) -> Hashable:
        """What examples must share to be of one form."""

        def kind(name: str, leaf: Any) -> object:
            if name in self.tensors:
                return leaf.dim(), self.follows_dtype(name) or leaf.dtype
            return type(leaf) if name in self.scalars or leaf is self.dtype else id(leaf)

        return tuple((name, kind(name, leaf)) for name, leaf in self.leaves.items())

    def call(self, leaves: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional arguments and the keywords, with these leaves in place of its own."""
        pairs = [(name, rebuilt(name, each, leaves)) for name, each in self.arguments.items()]
        return tuple(each for _, each in pairs[: self.positional]), dict(pairs[self.positional :])


def checked_examples(examples: object) -> Sequence[Sequence[Any]]:
    if not isinstance(examples, list | tuple) or not examples:
        raise UsageError("a kernel needs at least one example: a tuple of its arguments")
    for example in examples:
        if not isinstance(example, list | tuple):
            given = type(example).__name__
            raise UsageError(f"an example is a tuple of arguments, such as (x,), not a {given}")
        for _, leaf in named_leaves("", example):
            if not isinstance(leaf, torch.Tensor):
                continue
            if leaf.dtype not in DTYPE_NAMES or leaf.layout != torch.strided:
                raise UsageError(f"an example cannot hold a {leaf.layout} tensor of {leaf.dtype}")
    return examples


def example_of(
    kernel: Function, reference: Function, args: Sequence[Any], weights: Mapping[str, torch.Tensor]
) -> Example:
    arguments = dict(zip(argument_names(kernel, reference, len(args)), args, strict=True))
    has_scalar = (any(type(leaf) in SCALARS for _, leaf in named_leaves("", each)) for each in args)
    positional = next((place for place, has in enumerate(has_scalar) if has), len(args))
    # An option that both have, with one default, may vary though the example leaves it out.
    own, other = (_defaults_after(each, len(args)) for each in (kernel, reference))
    defaults = {
        name: default
        for name, default in own.items()
        if type(default) in SCALARS and repr(other.get(name)) == repr(default)
    }
    everything = {**arguments, **defaults, **weights}
    return Example(everything, positional, frozenset(weights), frozenset(defaults))
