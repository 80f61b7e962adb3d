"""All uses of torch's private API outside `sim`, most of them to watch which kernels are called."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_DECOMPOSING_KEYS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_Before = Callable[[str, dict[str, Any]], None]
_Callback = TypeVar("_Callback")


class _Mode(TorchDispatchMode, Generic[_Callback]):
    def __init__(self, callback: _Callback) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._callback = callback

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Guarding against torch.compile would import it, which takes seconds.
        return False


class AfterEachKernel(_Mode[Callable[[str, Any, Callable[[], Any]], None]]):
    """A context in which `callback` gets the name and result of each kernel that is no view.

    It also gets a function that runs the kernel again, on the magnitudes of its first argument.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if not func.is_view:
            name = kernel_name(func.name())
            self._callback(name, result, lambda: _of_magnitudes(func, args, kwargs))
        return result


def _of_magnitudes(func: Any, args: Any, kwargs: Any) -> Any:
    first = args[0] if args[0].dtype == torch.bool else args[0].abs()
    # Copies, so that an `out=` tensor keeps its result.
    return func(first, *args[1:], **tree_map_only(torch.Tensor, torch.clone, kwargs))


class BeforeEachKernel(_Mode[_Before]):
    """A context in which `callback` gets each kernel's name, and its arguments by name.

    Where the device lacks a kernel and torch splits it into others, `callback` gets those too.
    Arguments that have their defaults are left out. The kernels in `on_host` run on the CPU.
    """

    def __init__(self, callback: _Before, device_type: str, on_host: Collection[str] = ()) -> None:
        super().__init__(callback)
        self._on_host = on_host
        self._device_key = dispatch_key_of(device_type)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view:
            return func(*args, **kwargs)
        names = (argument.name for argument in func._schema.arguments)
        self._callback(func.name(), {**dict(zip(names, args, strict=False)), **kwargs})
        if kernel_name(func.name()) in self._on_host:
            return _on_host(func, args, kwargs)
        if (key := _decomposing_key(func.name(), self._device_key)) is None:
            return func(*args, **kwargs)
        with self:
            return func._op_dk(key, *args, **kwargs)


class _TorchsOwn:
    """A context in which no library overrides torch's kernels."""

    wanted = 0

    def __enter__(self) -> None:
        self.wanted += 1

    def __exit__(self, *_: object) -> None:
        self.wanted -= 1


TORCHS_OWN = _TorchsOwn()


def aten_library() -> Any:
    """A context, whose registrations end with it."""
    return torch.library._scoped_library("aten", "IMPL")


@functools.cache
def tensor_places(overload: str) -> list[int]:
    """Of the parameters of an ATen overload such as `add.Tensor`."""
    name, _, variant = overload.partition(".")
    parameters = torch._C._get_schema(f"aten::{name}", variant).arguments
    return [place for place, each in enumerate(parameters) if str(each.type) == "Tensor"]


def dispatch_key_of(device_type: str) -> str:
    return torch._C._dispatch_key_for_device(device_type)


def _on_host(func: Any, args: Any, kwargs: Any) -> Any:
    devices = (tensor.device for tensor in _tensors(args, kwargs) if not tensor.is_cpu)
    host = torch.device("cpu")
    with TORCHS_OWN:
        return _on_copies(func, args, kwargs, host, next(devices, host))


def _tensors(args: Any, kwargs: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]


def _on_copies(func: Any, args: Any, kwargs: Any, there: Any, back: Any) -> Any:
    """Run a kernel on another device, or in another dtype."""
    given = _tensors(args, kwargs)
    copies = {id(tensor): tensor.to(there) for tensor in given}
    originals = {id(copies[id(tensor)]): tensor for tensor in given}
    args, kwargs = tree_map_only(torch.Tensor, lambda tensor: copies[id(tensor)], (args, kwargs))

    def sent_back(result: torch.Tensor) -> torch.Tensor:
        written = originals.get(id(result))
        return result.to(back) if written is None else written.resize_(result.shape).copy_(result)

    return tree_map_only(torch.Tensor, sent_back, func(*args, **kwargs))


class InFloat32(_Mode[Callable[[str], bool]]):
    """A context in which the kernels that `callback` names compute half types in float32."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._callback(kernel_name(func.name())):
            given = _tensors(args, kwargs)
            dtypes, storages = {t.dtype for t in given}, {id(t.untyped_storage()) for t in given}
            # Copies would hide what the kernel refuses: mixed dtypes, or a result over an operand.
            overlaps = func._schema.is_mutable and len(storages) < len(given)
            if dtypes in ({torch.float16}, {torch.bfloat16}) and not overlaps:
                return _on_copies(func, args, kwargs, torch.float32, given[0].dtype)
        return func(*args, **kwargs)


@functools.cache
def _decomposing_key(name: str, device_key: str) -> Any:
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    keys = () if has_kernel(device_key) else filter(has_kernel, _DECOMPOSING_KEYS)
    return next((getattr(torch._C.DispatchKey, key) for key in keys), None)


class OuterKernels(_Mode[Callable[[str, Any, dict[str, Any]], None]]):
    """A context in which `callback` gets the name and arguments of each kernel that is no view.

    Unlike `BeforeEachKernel`, it leaves the device to run every kernel in its own way.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # In inference mode, nothing above has split such ops as `reshape` into their kernels.
        if _is_only_composite(func.name()):
            with self:
                return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if not (func.is_view or torch.Tag.inplace_view in func.tags):
            self._callback(func.name(), args, kwargs)
        return func(*args, **kwargs)


@functools.cache
def _is_only_composite(name: str) -> bool:
    if not (name.startswith("aten::") and torch._C._dispatch_has_kernel(name)):
        return False
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    own = any(map(has_kernel, ("CPU", "CUDA", "PrivateUse1")))
    return has_kernel("CompositeImplicitAutograd") and not own


class Parameter(NamedTuple):
    name: str
    type: str
    default: object
    keyword_only: bool


def overloads_of(qualified: str) -> list[list[Parameter]]:
    """The parameters of each overload of a kernel such as `aten::add`, if torch knows it."""
    if not all(part.isidentifier() for part in qualified.split("::")):
        return []
    return [
        [
            Parameter(
                each.name,
                str(each.type),
                each.default_value if each.has_default_value() else inspect.Parameter.empty,
                each.kwarg_only,
            )
            for each in schema.arguments
        ]
        for schema in torch._C._jit_get_schemas_for_operator(qualified)
    ]


def node_count() -> int:
    """How many nodes autograd has made in this thread."""
    return torch._C._autograd._get_sequence_nr()


def nodes_since(count: int, output: torch.Tensor) -> Iterator[Any]:
    """The nodes behind an output that were made since `node_count` gave that count."""
    waiting: list[Any] = [output.grad_fn]
    seen, made = set(), range(count, node_count())
    while waiting:
        if (node := waiting.pop()) and node not in seen and node._sequence_nr() in made:
            seen.add(node)
            waiting += (earlier for earlier, _ in node.next_functions)
            yield node


def running_node() -> Any:
    """The node whose gradient is being computed, or None."""
    return torch._C._current_autograd_node()


def keep_onnx_registry() -> None:
    """Otherwise the exporter spends half of each call reading the same functions' source."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    kept = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
    ONNXRegistry.from_torchlib = kept  # type: ignore[method-assign]


def kernel_name(qualified: str) -> str:
    """One name for all the variants of a kernel: `add` for `aten::add_.Tensor`."""
    return qualified.rpartition("::")[2].partition(".")[0].removesuffix("_")


def gradients_of(
    fed: Sequence[tuple[torch.Tensor, torch.Tensor]], inputs: Sequence[torch.Tensor], *, keep: bool
) -> Sequence[torch.Tensor | None]:
    """`torch.autograd.grad`, whose checks import SymPy: half a second in each new worker."""
    results, upstream = tuple(each[0] for each in fed), tuple(each[1] for each in fed)
    fitting = all(a.shape == b.shape and a.dtype == b.dtype for a, b in fed)
    if not (fed and inputs and fitting):
        return torch.autograd.grad(results, inputs, upstream, keep, allow_unused=True)
    engine: Any = torch.autograd.Variable._execution_engine
    gradients: Sequence[torch.Tensor | None] = engine.run_backward(
        results, upstream, keep, False, tuple(inputs), True, accumulate_grad=False
    )
    return gradients
