"""Tell calls apart quickly, by all but their values. This runs for every op of a script."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import torch

from npufuzz.common.model.captured_calls import class_of
from npufuzz.worker.recorder.arguments import ALIGNMENT, private_format
from npufuzz_strategies.model.case import leaves

_AS_THEY_ARE = frozenset(
    [int, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format]
)


def signature_of(kernel: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Hashable:
    if kwargs:
        return kernel, *map(_key, args), *kwargs, *map(_key, kwargs.values())
    return kernel, *map(_key, args)


def _key(value: Any) -> Any:
    if (kind := type(value)) in _AS_THEY_ARE:
        return value
    if kind is list or kind is tuple:
        return tuple(map(_key, value))
    if kind is float or kind is bool:
        return class_of(value)
    if not isinstance(value, torch.Tensor):
        return kind
    try:
        offset = value.storage_offset() % ALIGNMENT
        place = value.device, value.is_cpu or private_format(value)
        return value.dtype, value.shape, value.stride(), offset, place
    except RuntimeError:  # It is sparse or nested.
        return value.layout, value.device


def device_of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> torch.device | None:
    """None for a call that stays on the host."""
    given = leaves((*args, *kwargs.values()))
    given = (each.device if isinstance(each, torch.Tensor) else each for each in given)
    return next((x for x in given if isinstance(x, torch.device) and x.type != "cpu"), None)


def is_on_lists(name: str) -> bool:
    return name.startswith(("aten::_foreach_", "aten::_amp_foreach_", "aten::_fused_adam"))


def items_of(name: str, args: Sequence[Any]) -> Iterator[tuple[int | None, Sequence[Any]]]:
    """An optimiser's lists hold a whole model, so each item is checked as a call of its own."""
    if not is_on_lists(name):
        yield None, args
        return
    for place in range(count := len(args[0])):
        lists = (isinstance(each, list | tuple) and len(each) == count for each in args)
        yield place, [[a[place]] if cut else a for a, cut in zip(args, lists, strict=True)]
