"""All uses of torch's private API outside `sim`, most of them to watch which kernels are called."""

import contextlib
import functools
import inspect
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _pop_mode,
    _push_mode,
)
from torch.utils._pytree import tree_leaves, tree_map_only

from npufuzz_strategies.model.case import leaves

_DECOMPOSING_KEYS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_NARROW = (torch.float16, torch.bfloat16, torch.float32)
# The kernels within which terms may cancel, or a comparison decides.
_FUSED = re.compile(
    r"softmax|logsumexp|(layer|group|batch|rms)_norm|^var|lerp|addc(mul|div)|entropy|(mse|l1|huber)_loss"
    r"|(gelu|silu|mish|elu|glu|softplus)(_backward)?$|(sigmoid|tanh|threshold|swish)_backward"
)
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


class KernelCall(NamedTuple):
    name: str
    is_pointwise: bool
    operands: list[torch.Tensor]
    """The float64 tensors that it reads."""
    run: Callable[[Callable[[torch.Tensor], torch.Tensor] | None], Any]
    """It may be given a function that changes each of those first."""


class InFloat64(_Mode[Callable[[KernelCall], Any] | None]):
    """A context in which all floats are float64, whatever the code casts them to.

    `callback` runs each kernel that is no view. It gets a fused one as the kernels within it.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Autograd works out the shapes of its lazy zeros with meta tensors.
        if func.is_view or any(torch.is_tensor(each) and each.is_meta for each in args):
            return func(*args, **kwargs or {})
        name = kernel_name(func.name())
        args, kwargs = (
            _mapped(_widened, args),
            {k: _mapped(_widened, v) for k, v in (kwargs or {}).items()},
        )
        if self._callback is None or "empty" in name or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        if _FUSED.search(name) and func in decomposition_table and not func._schema.is_mutable:
            with self, contextlib.suppress(Exception):
                return decomposition_table[func](*args, **kwargs)
        written, read = (args[:1], args[1:]) if func._schema.is_mutable else ((), args)

        def run(change: Callable[[torch.Tensor], torch.Tensor] | None) -> Any:
            given = _mapped(lambda x: change(x) if _is_float64(x) else x, read) if change else read
            return func(*written, *given, **kwargs)

        operands = [each for each in leaves(read) if _is_float64(each)]
        return self._callback(KernelCall(name, torch.Tag.pointwise in func.tags, operands, run))


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)([_mapped(change, each) for each in value])
    return change(value)


def _is_float64(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.float64


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.double() if value.dtype in _NARROW else value
    return torch.float64 if isinstance(value, torch.dtype) and value in _NARROW else value


@functools.cache
def _decomposing_key(name: str, device_key: str) -> Any:
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    keys = () if has_kernel(device_key) else filter(has_kernel, _DECOMPOSING_KEYS)
    return next((getattr(torch._C.DispatchKey, key) for key in keys), None)


class Kernel:
    """An overload of an op, with what a recorder asks of it at every call."""

    def __init__(self, func: Any, name: str = "") -> None:
        self.run: Callable[..., Any] = getattr(func, "_op", func)
        self.name: str = name or func.name()
        schema, tags = getattr(func, "_schema", None), getattr(func, "tags", ())
        self.is_view: bool = getattr(func, "is_view", False) or torch.Tag.inplace_view in tags
        self.is_random = torch.Tag.nondeterministic_seeded in tags
        self.is_composite = _is_only_composite(self.name)
        self._written = [
            (place, each.name)
            for place, each in enumerate(schema.arguments if schema else ())
            if each.alias_info and each.alias_info.is_write
        ]

    def written(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        return _tensors([args[n] if n < len(args) else kwargs.get(k) for n, k in self._written], ())


_kernel_of = functools.cache(Kernel)


def kernel_named(name: str) -> Kernel:
    """Only for the calls that a running script has made, and never for a name from a file."""
    library, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return _kernel_of(getattr(getattr(getattr(torch.ops, library), packet), overload or "default"))


class OuterKernels(_Mode[Callable[[Kernel, Any, dict[str, Any]], Any]]):
    """A context in which `callback` runs each kernel.

    Unlike `BeforeEachKernel`, it leaves the device to run every kernel in its own way. If the
    device lacks one for which `whole` is false, `callback` gets the kernels within it instead.
    """

    supports_higher_order_operators = True

    def __init__(
        self,
        callback: Callable[[Kernel, Any, dict[str, Any]], Any],
        whole: Callable[[Kernel], bool] = lambda _: True,
    ) -> None:
        super().__init__(callback)
        self._whole = whole

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A wrapper such as DTensor goes first, and we get the calls that it makes.
        if types and any(
            each.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for each in types
        ):
            return NotImplemented
        kernel, kwargs = _kernel_of(func), kwargs or {}
        key = None
        # In inference mode, nothing above has split such ops as `reshape` into their kernels.
        if kernel.is_composite:
            key = torch._C.DispatchKey.CompositeImplicitAutograd
        elif not self._whole(kernel) and kernel.name.startswith("aten::"):
            tensors = (each for each in leaves(args) if isinstance(each, torch.Tensor))
            devices = itertools.chain([kwargs.get("device")], (each.device for each in tensors))
            if device := next((each for each in devices if each and each.type != "cpu"), None):
                key = _decomposing_key(kernel.name, dispatch_key_of(device.type))
        if key is None:
            return self._callback(kernel, args, kwargs)
        with self.in_this_thread():
            return func._op_dk(key, *args, **kwargs)

    @contextlib.contextmanager
    def in_this_thread(self) -> Iterator[None]:
        """`with self` also sets flags of the whole process, which threads would leave wrong."""
        _push_mode(self)
        try:
            yield
        finally:
            _pop_mode()


def without_modes() -> contextlib.AbstractContextManager[object]:
    """A context in which no dispatch mode sees what is called."""
    return _disable_current_modes()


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


def number_of(node: Any) -> int:
    """What `node_count` gave just before the node was made."""
    return int(node._sequence_nr())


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
