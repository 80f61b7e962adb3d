"""The path of each module and parameter in its model, such as `model.layers.3.mlp`."""

import sys
from collections.abc import Callable, Iterator
from types import FrameType

import torch
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from npufuzz.common.protocol.audit_stream import Model


class ModulePaths:
    def __init__(self, announce: Callable[[Model], None]) -> None:
        self._announce, self._announced = announce, set[Model]()
        self._paths = WeakIdKeyDictionary()

    def get(self, owned: Module | torch.Tensor) -> str | None:
        path: str | None = self._paths.get(owned)
        return path

    def of_outermost(self, module: Module) -> str:
        """A script may call a part of its model, or a method other than `forward`."""
        if self.get(module) is None:
            owners = (each for each in _modules_in_reach() if _contains(each, module))
            self._learn(max([module, *owners], key=lambda each: len([*each.modules()])))
        return self.get(module) or type(module).__name__

    def _learn(self, root: Module) -> None:
        """A root has no path, and goes by its class."""
        modules = [(path or type(root).__name__, each) for path, each in root.named_modules()]
        # Backwards, so that a tied parameter goes by its first module.
        for path, module in reversed(modules):
            for each in (module, *module.parameters(recurse=False)):
                self._paths[each] = path
        model = Model(tuple((path, type(each).__name__) for path, each in modules))
        if model not in self._announced:
            self._announced.add(model)
            self._announce(model)


def _contains(owner: Module, module: Module) -> bool:
    # One that is still being built may not have its table of children yet.
    return "_modules" in vars(owner) and any(each is module for each in owner.modules())


def _modules_in_reach() -> Iterator[Module]:
    frame: FrameType | None = sys._getframe()
    seen: set[int] = set()
    while frame is not None:
        for value in list(frame.f_locals.values()):
            if issubclass(type(value), Module) and id(value) not in seen:
                seen.add(id(value))
                yield value
        frame = frame.f_back
