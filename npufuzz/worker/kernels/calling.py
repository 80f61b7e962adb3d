"""Call a user's kernel or reference with a case's arguments."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from npufuzz.common.model.kernels import as_name
from npufuzz.worker.kernels.examples import (
    SCALARS,
    Example,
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


def takes_the_case(function: Function, examples: Sequence[Example]) -> bool:
    """Whether it needs no `Adapter`, so that a reproducer can hold its source."""
    own = [each.name for each in parameters_of(function) if each.kind != each.POSITIONAL_ONLY]
    return not isinstance(function, torch.nn.Module) and all(
        (len(each.arguments) == each.positional or own[: len(each.arguments)] == [*each.arguments])
        and all(map(is_plain, each.leaves.values()))
        and not any(isinstance(argument, list) for argument in each.arguments.values())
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
        self._dtype = examples[0].dtype
        self._objects = {
            token_of(name, place): leaf
            for place, example in enumerate(examples)
            for name, leaf in example.leaves.items()
            if not is_plain(leaf)
        }
        self.gave_a_dict = False
        self._modules: dict[object, torch.nn.Module] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        names = list(self._longest.arguments)
        named = {
            n: self._restored(n, x) for n, x in (*zip(names, args, strict=False), *kwargs.items())
        }
        weights = {own: named.pop(name) for name, own in self._weights.items()}
        given = [named[name] for name in names if name in named]
        # A gap is left where an option has its default.
        by_position = next((n for n, name in enumerate(names) if name not in named), len(names))
        options = {n: x for n, x in named.items() if n not in names[:by_position]}
        function = self._function
        if isinstance(function, torch.nn.Module):
            module = self._module_for([*leaves([*given, *weights.values()])])
            state = {name: each.clone() for name, each in module.named_buffers()} | weights
            result = torch.func.functional_call(module, state, tuple(given[:by_position]), options)
        else:
            result = function(*given[:by_position], **options)
        pairs = (pair for each in named.items() for pair in named_leaves(*each))
        written = [leaf for name, leaf in pairs if name in self._written]
        self.gave_a_dict = isinstance(result, Mapping)
        return [list(result.values()) if isinstance(result, Mapping) else result, *written]

    def _restored(self, name: str, argument: Any) -> Any:
        if isinstance(argument, tuple):
            items = [self._restored(f"{name}{n}", item) for n, item in enumerate(argument)]
            return items if isinstance(self._longest.arguments.get(name), list) else tuple(items)
        if self._on_copies and name in self._written:
            return argument.clone()
        return self._objects.get(argument, argument) if isinstance(argument, str) else argument

    def _module_for(self, arguments: Sequence[Any]) -> torch.nn.Module:
        """A copy, on the call's device and in its dtype."""
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        device = next((each.device for each in tensors), torch.device("cpu"))
        dtype = next((each.dtype for each in tensors if each.is_floating_point()), self._dtype)
        if (device, dtype) not in self._modules:
            assert isinstance(self._function, torch.nn.Module)
            module = copy.deepcopy(self._function).requires_grad_(False)
            moved = module.to(device) if dtype == self._dtype else module.to(device, dtype)
            self._modules[device, dtype] = moved
        return self._modules[device, dtype]
