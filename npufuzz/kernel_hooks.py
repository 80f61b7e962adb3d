"""Watch the kernels that a computation calls. The only use of torch's private API outside `sim`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_DECOMPOSING_KEYS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


class _Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Guarding against torch.compile would import it, which takes seconds.
        return False


class AfterEachKernel(_Mode):
    """A context in which `callback` gets the name and result of each kernel that is no view."""

    def __init__(self, callback: Callable[[str, Any], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._callback = callback

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            self._callback(kernel_name(func.name()), result)
        return result


class BeforeEachKernel(_Mode):
    """A context in which `callback` gets each kernel's name, and its arguments by name.

    It also sees the kernels that torch makes a kernel of, where the device has none of its own.
    Arguments that have their defaults are left out.
    """

    def __init__(self, callback: Callable[[str, dict[str, Any]], None], device_type: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._callback = callback
        self._device_key = torch._C._dispatch_key_for_device(device_type)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view:
            return func(*args, **kwargs)
        names = (argument.name for argument in func._schema.arguments)
        self._callback(func.name(), {**dict(zip(names, args, strict=False)), **kwargs})
        if (key := _decomposing_key(func.name(), self._device_key)) is None:
            return func(*args, **kwargs)
        with self:
            return func._op_dk(key, *args, **kwargs)


@functools.cache
def _decomposing_key(name: str, device_key: str) -> Any:
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    keys = () if has_kernel(device_key) else filter(has_kernel, _DECOMPOSING_KEYS)
    return next((getattr(torch._C.DispatchKey, key) for key in keys), None)


def kernel_name(qualified: str) -> str:
    """One name for all the variants of a kernel: `add` for `aten::add_.Tensor`."""
    return qualified.rpartition("::")[2].partition(".")[0].removesuffix("_")
