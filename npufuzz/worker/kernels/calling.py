"""Call a user's kernel or reference with a case's arguments."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch

from npufuzz.common.model.kernels import as_name
from npufuzz.worker.kernels.examples import (
    SCALARS,
    Example,
    items_of,
    named_leaves,
    parameters_of,
)
from npufuzz_strategies.model.case import leaves
from npufuzz_strategies.registry import Function


def is_plain(leaf: Any) -> bool:
    """Whether a case can hold it. It holds only the name of any other object."""
    return (
        leaf is None
        or type(leaf) in SCALARS
        or isinstance(leaf, torch.Tensor | torch.dtype | torch.device)
    )


def token_of(name: str, example: int) -> str:
    return f"<{name} of example {example + 1}>"


def shared_weights(kernel: Function, reference: Function) -> dict[str, tuple[str, str]]:
    """For two modules with the same parameters: each one's name in a case, and in both modules."""
    if not (isinstance(kernel, torch.nn.Module) and isinstance(reference, torch.nn.Module)):
        return {}
    own, other = dict(kernel.named_parameters()), dict(reference.named_parameters())
    if own.keys() == other.keys():
        pairs = [(name, name) for name in other]
    elif len(own) == len(other) and all(map(torch.equal, own.values(), other.values())):
        pairs = list(zip(own, other, strict=True))
    else:
        return {}
    if any(own[a].shape != other[b].shape for a, b in pairs):
        return {}
    taken = {each.name for each in (*parameters_of(kernel), *parameters_of(reference))}
    return {as_name("self_" * (b in taken) + b): (a, b) for a, b in pairs}


def _containers(named: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, argument in named.items():
        if (items := items_of(argument)) is not None:
            yield name, argument
            yield from _containers({f"{name}{place}": item for place, item in enumerate(items)})


def _like(container: Any, items: Sequence[Any]) -> Any:
    if isinstance(container, dict):
        return dict(zip(container, items, strict=True))
    if hasattr(container, "_make"):  # A named tuple.
        return container._make(items)
    return list(items) if isinstance(container, list) else tuple(items)


def takes_the_case(function: Function, examples: Sequence[Example]) -> bool:
    """Whether it needs no `Adapter`, so that a reproducer can hold its source."""
    own = [each.name for each in parameters_of(function) if each.kind != each.POSITIONAL_ONLY]
    return not isinstance(function, torch.nn.Module) and all(
        (len(each.arguments) == each.positional or own[: len(each.arguments)] == [*each.arguments])
        and all(map(is_plain, each.leaves.values()))
        and all(type(container) is tuple for _, container in _containers(each.arguments))
        for each in examples
    )


class Adapter:
    """It also returns the inputs that are `written`. With `on_copies`, it writes copies."""

    def __init__(
        self,
        function: Function,
        examples: Sequence[Example],
        weights: Mapping[str, str],
        written: Collection[str] = (),
        *,
        on_copies: bool = False,
    ) -> None:
        self._function, self._weights = function, weights
        self._written, self._on_copies = written, on_copies
        self._longest = max(examples, key=lambda each: len(each.arguments) - len(each.defaults))
        self._dtype = examples[0].dtype if examples[0].dtype.is_floating_point else torch.float32
        self._objects = {
            token_of(name, place): leaf
            for place, example in enumerate(examples)
            for name, leaf in example.leaves.items()
            if not is_plain(leaf)
        }
        self._containers = {
            (name, len(container)): container
            for example in examples
            for name, container in _containers(example.arguments)
        }
        self.gave_a_dict = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = (*zip(self._longest.arguments, args, strict=False), *kwargs.items())
        named = {name: self._restored(name, each) for name, each in given}
        weights = {own: named.pop(name) for name, own in self._weights.items()}
        # The two functions may have other names for what an example gives by position.
        names = [
            n for n in self._longest.arguments if n in named and n not in self._longest.defaults
        ]
        values = tuple(named[name] for name in names)
        options = {name: each for name, each in named.items() if name not in names}
        if isinstance(module := self._function, torch.nn.Module):
            state = self._state(module, weights, [*leaves([*values, *weights.values()])])
            result = torch.func.functional_call(module, state, values, options)
        else:
            result = self._function(*values, **options)
        pairs = (pair for each in named.items() for pair in named_leaves(*each))
        written = [leaf for name, leaf in pairs if name in self._written]
        self.gave_a_dict = isinstance(result, Mapping)
        if self.gave_a_dict:
            # The two functions may fill it in another order.
            result = [result[key] for key in sorted(result, key=str)]
        return [result, *written]

    def _restored(self, name: str, argument: Any) -> Any:
        if isinstance(argument, tuple):
            items = [self._restored(f"{name}{n}", item) for n, item in enumerate(argument)]
            return _like(self._containers.get((name, len(items))), items)
        if self._on_copies and name in self._written:
            return argument.clone()
        return self._objects.get(argument, argument) if isinstance(argument, str) else argument

    def _state(
        self, module: torch.nn.Module, weights: Mapping[str, torch.Tensor], arguments: Sequence[Any]
    ) -> dict[str, torch.Tensor]:
        """The weights, and copies of its other tensors on the call's device and in its dtype."""
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        device = next((each.device for each in tensors), torch.device("cpu"))
        dtype = next((each.dtype for each in tensors if each.is_floating_point()), self._dtype)
        return {
            name: weights[name]
            if name in weights
            else each.detach().to(
                device, dtype if each.dtype == self._dtype else each.dtype, copy=True
            )
            for name, each in (*module.named_parameters(), *module.named_buffers())
        }
