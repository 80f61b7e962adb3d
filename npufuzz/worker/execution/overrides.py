"""Put a library's kernels in the place of torch's, for as long as a case runs on the target."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Number
from typing import Any

import torch

from npufuzz.common.model.errors import UsageError
from npufuzz.worker.execution.kernel_hooks import (
    TORCHS_OWN,
    aten_library,
    dispatch_key_of,
    tensor_places,
)
from npufuzz_strategies.registry import Function

_COPIES = ("_to_copy", "copy_")


def _with_tensors(args: Sequence[Any], numbers: Collection[int]) -> list[Any]:
    """torch has unwrapped the numbers that stood for tensors, and does not take them back."""
    beside = next((each for each in args if isinstance(each, torch.Tensor)), None)

    def wrapped(number: Any) -> torch.Tensor:
        widest = torch.float64 if isinstance(number, float) else None
        return torch.tensor(
            number, dtype=widest if beside is None else torch.result_type(beside, number)
        )

    return [wrapped(each) if place in numbers else each for place, each in enumerate(args)]


class Overrides:
    """What a kernel calls in its turn is torch's own, so that one bug shows in one op."""

    def __init__(self, kernels: Mapping[str, Function], device_type: str) -> None:
        if not hasattr(torch.library, "get_kernel"):
            raise UsageError("a library that overrides ops needs torch 2.9 or later")
        self._key, self._called = dispatch_key_of(device_type), list[str]()
        self._kernels = {}
        for name, kernel in kernels.items():
            try:
                original = torch.library.get_kernel(f"aten::{name}", self._key)
            except RuntimeError:
                continue  # This torch has no such overload, so nothing can call it.
            self._kernels[name] = partial(self._call, name, kernel, original)

    def _call(
        self, name: str, kernel: Function, original: Any, keys: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        numbers = [n for n in tensor_places(name) if n < len(args) and isinstance(args[n], Number)]
        # torch's CPU kernels cast a Python number by a copy, which a card's library never gets.
        if TORCHS_OWN.wanted or (numbers and name in _COPIES):
            with TORCHS_OWN:
                return original.call_boxed(keys, *_with_tensors(args, numbers), **kwargs)
        self._called.append(name)
        with TORCHS_OWN:
            return kernel(*args, **kwargs)

    @contextmanager
    def enabled(self) -> Iterator[list[str]]:
        """It gives the names of the kernels that get called."""
        self._called = []
        with aten_library() as library:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # That they override torch's.
                for name, kernel in self._kernels.items():
                    library.impl(name, kernel, self._key, with_keyset=True)
            yield self._called
