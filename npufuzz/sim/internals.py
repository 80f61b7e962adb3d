"""Every use of torch's private API. Importing this is safe on versions that lack it."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor, UntypedStorage

Overload: TypeAlias = "torch._ops.OpOverload[..., Any]"
Schema: TypeAlias = torch.FunctionSchema

_C: Any = torch._C
_CPU_KEYS = _C.DispatchKeySet(_C.DispatchKey.CPU)
_SET_STORAGE = torch.ops.aten.set_.source_Storage_storage_offset._handle

# Storage methods that read or write device memory without going through the dispatcher.
STORAGE_WRITER = "_write_file"
STORAGE_READER = "_set_from_file"


def supports_python_devices() -> bool:
    return hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend")


def custom_device_name() -> str | None:
    """The name under which some back end already holds PrivateUse1, if one does."""
    name: str = _C._get_privateuse1_backend_name()
    return None if name == "privateuseone" else name


def register_device(name: str, module: ModuleType) -> None:
    # torch.manual_seed asks this of a device module before it seeds the device.
    vars(module)["_is_in_bad_fork"] = lambda: False
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(name, module)
    # As in torch_npu, `.npu()` moves a lazy parameter.
    lazy: Any = torch.nn.UninitializedParameter
    lazy._allowed_methods.append(getattr(Tensor, name))


def declare_writes(function: Callable[..., None], parameters: str) -> None:
    """Give a Python function a kernel's schema, as far as the last tensor that it writes.

    An audit takes those tensors as its results.
    """
    vars(function)["_schema"] = _C.parse_schema(f"npu::{function.__name__}({parameters}) -> ()")


def non_persistent_buffers(module: torch.nn.Module) -> set[str]:
    return module._non_persistent_buffers_set


def aten_ops_with_kernel(dispatch_key: str) -> set[str]:
    """Names such as `add.Tensor` and `mm`."""
    names = _C._dispatch_get_registrations_for_dispatch_key(dispatch_key)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def registrations(name: str) -> str:
    """A text that changes when a kernel is registered for the aten op."""
    return cast(str, _C._dispatch_dump(f"aten::{name}"))


def in_a_mode() -> bool:
    return bool(_C._len_torch_dispatch_stack() or _C._len_torch_function_stack())


def schema_of(op: Overload) -> Schema:
    return op._schema


def takes_numbers_as_tensors(packet_name: str) -> bool:
    return bool(_C._should_allow_numbers_as_tensors(packet_name))


def cpu_kernel(op: Overload) -> Callable[..., Any]:
    """The CPU's kernel, to be given device tensors: only for ops that never touch the data."""
    return functools.partial(op._handle.redispatch_boxed, _CPU_KEYS)


def composite_kernel(op: Overload) -> Callable[..., Any]:
    """The decomposition that torch runs for an op that has no kernel of its own."""
    return functools.partial(op._op_dk, _C.DispatchKey.CompositeImplicitAutograd)


def without_autocast(dispatch_key: str) -> Callable[[], AbstractContextManager[None]]:
    keys = _C.DispatchKeySet(getattr(_C.DispatchKey, dispatch_key))
    return functools.partial(_C._ExcludeDispatchKeyGuard, keys)


def without_subclasses() -> AbstractContextManager[None]:
    """A native kernel sees a plain tensor, where a lazy parameter would hide even its shape."""
    context: AbstractContextManager[None] = _C.DisableTorchFunctionSubclass()
    return context


@contextmanager
def out_of_sight() -> Iterator[None]:
    """For queued work, which no mode of the code that happens to wait for it may see or change."""
    with _C.DisableTorchFunction(), torch.inference_mode(), _C._DisableTorchDispatch():
        yield


def new_stream(cls: type[torch.Stream], number: int) -> torch.Stream:
    """`Tensor.record_stream` takes nothing else."""
    kind = int(_C._autograd.DeviceType.PrivateUse1)
    return torch.Stream.__new__(cls, stream_id=number, device_index=0, device_type=kind)


def switch_onednn(enabled: bool) -> bool:
    """Returns the setting before. Importing torch's test suite freezes the public switch."""
    before: bool = _C._get_mkldnn_enabled()
    _C._set_mkldnn_enabled(enabled)
    return before


def borrow_storage(host: UntypedStorage, device: torch.device) -> UntypedStorage:
    """A storage tagged with `device` that points at the bytes of `host` without owning them."""
    storage: UntypedStorage = _C._construct_storage_from_data_pointer(
        host.data_ptr(), device, host.nbytes()
    )
    return storage


def repoint_storage(storage: UntypedStorage, host: UntypedStorage) -> bool:
    """Make a borrowed storage follow `host`. False on versions that cannot."""
    swap = getattr(storage, "_swap_data_ptr_", None)
    if swap is None:
        return False
    # Sizes may differ in a swap only if one of them is zero.
    swap(_C._construct_storage_from_data_pointer(0, storage.device, 0))
    swap(borrow_storage(host, storage.device))
    return True


def blank_device_tensor(dtype: torch.dtype) -> Tensor:
    tensor: Tensor = _C._acc.create_empty_tensor((0,), dtype)
    return tensor


def point_at(tensor: Tensor, storage: UntypedStorage, like: Tensor) -> None:
    """Make a device tensor view `storage` in the way that `like` views its own."""
    _SET_STORAGE.redispatch_boxed(
        _CPU_KEYS, tensor, storage, like.storage_offset(), like.size(), like.stride()
    )


def copy_lazy_bits(source: Tensor, destination: Tensor) -> None:
    """Carry over a pending conjugation or negation."""
    if source.is_conj() != destination.is_conj():
        _C._set_conj(destination, source.is_conj())
    if source.is_neg() != destination.is_neg():
        _C._set_neg(destination, source.is_neg())


def running_node_name() -> str:
    """Of the autograd node whose gradient is being computed, if any."""
    node = _C._current_autograd_node()
    return str(node.name()) if node else ""


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()
