"""Read a kernel's definition: from a file, or as `check_kernel` has sent it."""

import pickle
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from npufuzz.common.model.error_text import error_text
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.target import KernelRequest
from npufuzz.worker.execution.importing import import_file, import_module
from npufuzz.worker.kernels.registering import Definition, register_kernel

_OURS = ("kernel", "reference", "examples")
_KERNELBENCH = ("Model", "ModelNew", "get_inputs", "get_init_inputs")


def defines_a_kernel(module: ModuleType) -> bool:
    forms = (_OURS, _KERNELBENCH)
    return any(all(callable(getattr(module, name, None)) for name in form) for form in forms)


def register_module(module: ModuleType, request: KernelRequest | None = None) -> None:
    name, names = module.__name__.rpartition(".")[2], vars(module)
    form = max(
        (_OURS, _KERNELBENCH), key=lambda form: sum(map(names.__contains__, form)) / len(form)
    )
    if missing := [each for each in form if each not in names]:
        needs = f"a kernel's file defines {', '.join(_OURS)}, or {', '.join(_KERNELBENCH)}"
        raise UsageError(
            f"{Path(module.__file__ or name).name} lacks {', '.join(missing)}: {needs}"
        )
    try:
        if form is _OURS:
            examples = _seeded(module.examples) if callable(module.examples) else module.examples
            parts = module.kernel, module.reference, examples
        else:
            options = _seeded(module.get_init_inputs)
            models = (_seeded(each, *options) for each in (module.ModelNew, module.Model))
            parts = next(models), next(models), [_seeded(module.get_inputs)]
    except Exception as error:
        raise UsageError(f"cannot make the examples of {name}: {error_text(error)}") from None
    definition = Definition(*parts, names.get("limits", {}), module.__name__)
    register_kernel(name, definition, request or KernelRequest())


def _seeded(function: Any, *args: Any) -> Any:
    """So that every worker gets the same examples, and two modules the same weights."""
    torch.manual_seed(0)
    return function(*args)


class _Finder:
    """For the caller's modules, which pytest may have imported from outside `sys.path`."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name in self._files:
            return spec_from_file_location(name, self._files[name])
        is_parent = any(each.startswith(f"{name}.") for each in self._files)
        return ModuleSpec(name, None, is_package=True) if is_parent else None


def load(request: KernelRequest) -> None:
    if request.path is not None:
        register_module(import_file(Path(request.path)), request)
        return
    sys.meta_path.append(_Finder(dict(request.modules)))
    # They may register the op that the kernel calls.
    for name in request.modules:
        import_module(name)
    try:
        definition = Definition(*pickle.loads(request.pickled))
    except Exception as error:
        raise UsageError(f"a worker cannot load the kernel: {error_text(error)}") from None
    register_kernel(request.name, definition, request)
