"""torch_npu's fused ops that are written in Python are no kernels, and yet have references."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch

from npufuzz.worker.execution.kernel_hooks import Kernel
from npufuzz_strategies.registry import catalogue

_Callback = Callable[[Kernel, Sequence[Any], Mapping[str, Any]], Any]


@contextmanager
def fused_ops_as_kernels(callback: _Callback) -> Iterator[None]:
    """A context in which `callback` runs each of them."""
    with ExitStack() as patches:
        package = sys.modules.get("torch_npu")
        for name in (name for name in catalogue() if name.startswith(("npu_", "_npu_"))):
            if inspect.isfunction(function := getattr(package, name, None)):
                own = _as_a_kernel(f"npu::{name}", function, callback)
                patches.enter_context(patch.object(package, name, own))
        yield


def _as_a_kernel(
    name: str, function: Callable[..., Any], callback: _Callback
) -> Callable[..., Any]:
    kernel = Kernel(function, name)

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        # Autocast changes the kernels within it, which are checked one by one.
        if torch.is_autocast_enabled("npu"):
            return function(*args, **kwargs)
        return callback(kernel, args, kwargs)

    return run
