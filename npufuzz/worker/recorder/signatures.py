"""Tell calls apart quickly, by all but their values. This runs for every op of a script."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import torch

from npufuzz.common.model.captured_calls import class_of
from npufuzz.worker.recorder.arguments import ALIGNMENT, private_format

_AS_THEY_ARE = frozenset(
    [int, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format]
)


class Signature:
    __slots__ = ("device", "elements", "key")

    def __init__(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.device: torch.device | None = None
        """None for a call that stays on the host."""
        self.elements = 0
        self.key: Hashable = name, *map(self._of, args), *kwargs, *map(self._of, kwargs.values())

    def _of(self, value: Any) -> Any:
        if (kind := type(value)) in _AS_THEY_ARE:
            if kind is torch.device and value.type != "cpu":
                self.device = self.device or value
            return value
        if kind is list or kind is tuple:
            return tuple(map(self._of, value))
        if not isinstance(value, torch.Tensor):
            return class_of(value) if kind is float or kind is bool else kind
        if not (on_host := value.is_cpu):
            self.device = self.device or value.device
        if value.is_nested or value.layout != torch.strided:
            return value.layout, value.is_nested
        self.elements += value.numel()
        place = "cpu" if on_host else private_format(value)
        return value.dtype, value.shape, value.stride(), value.storage_offset() % ALIGNMENT, place


def is_on_lists(name: str) -> bool:
    return name.startswith(("aten::_foreach_", "aten::_fused_adam"))


def items_of(name: str, args: Sequence[Any]) -> Iterator[tuple[int | None, Sequence[Any]]]:
    """An optimiser's lists hold a whole model, so each item is checked as a call of its own."""
    if not is_on_lists(name):
        yield None, args
        return
    for place in range(count := len(args[0])):
        lists = (isinstance(each, list | tuple) and len(each) == count for each in args)
        yield place, [[a[place]] if cut else a for a, cut in zip(args, lists, strict=True)]
