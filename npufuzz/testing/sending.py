"""Pickle a kernel for a worker, with lambdas, closures, torch's ops and Triton's kernels."""

import importlib
import io
import pkgutil
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import cloudpickle

from npufuzz.common.model.errors import UsageError


def _jitted(function: Any, file: str) -> Any:
    """Triton reads the source, and a pickled function has lost its file."""
    function.__code__ = function.__code__.replace(co_filename=file)
    return importlib.import_module("triton").jit(function)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind.__name__ in ("OpOverload", "OpOverloadPacket"):
            return pkgutil.resolve_name, (f"torch:ops.{value}",)
        if isinstance(value, ModuleType) and kind is not ModuleType:
            # Such as `torch.ops`, its namespaces and `torch.backends`. cloudpickle would copy them.
            return pkgutil.resolve_name, (value.__name__.replace(".", ":", 1),)
        if kind.__module__.startswith(("triton.runtime", "torch._library.custom_ops")):
            # They hold locks and compiled code, so they go by name, or are made anew.
            for name, module in list(sys.modules.items()):
                own = (key for key, each in vars(module).items() if each is value)
                if name != "__main__" and hasattr(module, "__file__") and (key := next(own, None)):
                    return pkgutil.resolve_name, (f"{name}:{key}",)
            if kind.__name__ in ("JITFunction", "InterpretedFunction"):
                return _jitted, (value.fn, value.fn.__code__.co_filename)
        return super().reducer_override(value)


def pickled(definition: object) -> bytes:
    try:
        _Pickler(file := io.BytesIO()).dump(definition)
    except Exception as error:
        remedy = "make what it needs inside a top-level function, or use `npufuzz kernel FILE.py`"
        raise UsageError(f"the kernel cannot be sent to a worker ({error}): {remedy}") from None
    return file.getvalue()


def files_of(modules: Iterable[str | None]) -> dict[str, str]:
    """Of those that a worker can import. A script is not among them: it would run again."""
    named = {name: sys.modules.get(name) for name in modules if name and name != "__main__"}
    return {name: file for name, each in named.items() if (file := getattr(each, "__file__", None))}
