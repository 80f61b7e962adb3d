"""Watch the kernels that a computation calls. The only use of torch's private API outside `sim`."""

from collections.abc import Callable
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode


class AfterEachKernel(TorchDispatchMode):
    """A context in which `callback` gets the name and result of each kernel that is no view."""

    def __init__(self, callback: Callable[[str, Any], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._callback = callback

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Guarding against torch.compile would import it, which takes seconds.
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            self._callback(kernel_name(func.name()), result)
        return result


def kernel_name(qualified: str) -> str:
    """One name for all the variants of a kernel: `add` for `aten::add_.Tensor`."""
    return qualified.rpartition("::")[2].partition(".")[0].removesuffix("_")
