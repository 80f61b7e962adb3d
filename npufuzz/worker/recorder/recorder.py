"""Watch a script's calls.

A function of the catalogue is recorded as one call, with its upstream gradients, because another
device may run it with other kernels. Any other function is recorded as its kernels.
"""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from npufuzz.common.model.captured_calls import Call, Opaque, Operand
from npufuzz.worker.builders.captures.matching import NotCovered, match
from npufuzz.worker.builders.captures.privacy import without_data_integers
from npufuzz.worker.execution.kernel_hooks import (
    Kernel,
    OuterKernels,
    kernel_name,
    node_count,
    nodes_since,
    running_node,
)
from npufuzz.worker.recorder.arguments import computes, described, described_call
from npufuzz.worker.recorder.call_counts import CallCounts
from npufuzz.worker.recorder.threads import in_new_threads
from npufuzz_strategies.model.case import leaves
from npufuzz_strategies.registry import OpSpec
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

_COVERED = "npufuzz.covered"


@dataclass
class _Function:
    """A Python call in progress. It is recorded at its first kernel, since a view has none."""

    func: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    autocast: torch.dtype | None
    started: bool = False
    covered: tuple[Call, OpSpec] | None = None


class _State(threading.local):
    function: _Function | None = None
    busy = False


class Recorder(TorchFunctionMode):
    def __init__(self, counts: CallCounts, *, exact: bool) -> None:
        super().__init__()
        self._counts, self._exact, self._state = counts, exact, _State()
        self._specs: dict[Hashable, OpSpec | None] = {}
        self._lock, self._over = threading.RLock(), False

    @contextmanager
    def recording(self) -> Iterator[None]:
        try:
            with self, OuterKernels(self._run_kernel), in_new_threads(self._in_a_thread):
                yield
        finally:
            self._over = True
            self._counts.close()

    @contextmanager
    def _in_a_thread(self) -> Iterator[None]:
        with self, OuterKernels(self._run_kernel).in_this_thread():
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        state, kwargs = self._state, kwargs or {}
        if state.busy or self._over:
            return func(*args, **kwargs)
        function = _Function(func, args, kwargs, _autocast_dtype(args))
        outer, state.function, nodes_before = state.function, function, node_count()
        try:
            result = func(*args, **kwargs)
        finally:
            state.function = outer
        if function.covered is not None and function.covered[1].backward:
            self._await_gradients(function.covered[0], result, nodes_before)
        return result

    @contextmanager
    def _unrecorded(self, name: str) -> Iterator[None]:
        """Our own work, which must neither be recorded nor break the script."""
        self._state.busy = True
        with self._lock:
            try:
                yield
            except Exception as error:
                unread = Opaque(f"tensor that could not be read ({type(error).__name__})")
                self._counts.enter(Call(name, (unread,)), [])
            finally:
                self._state.busy = False

    def _run_kernel(self, kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if computes(kernel) and not (self._state.busy or self._over or _on_meta(args, kwargs)):
            self._before_kernel(kernel.name, args, kwargs)
        return kernel.run(*args, **kwargs)

    def _before_kernel(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        function = self._state.function
        with self._unrecorded(name):
            if function is not None and not function.started:
                function.started = True
                function.covered = self._enter_function(function, name, kwargs)
            node = running_node()
            if not (function and function.covered) and not (node and _COVERED in node.metadata):
                call, tensors = self._described(name, args, kwargs)
                self._counts.enter(call.map_operands(_without_gradient), tensors)

    def _enter_function(
        self, function: _Function, kernel: str, kernel_kwargs: Mapping[str, Any]
    ) -> tuple[Call, OpSpec] | None:
        if (name := _name_of(function.func)) is None or "device" in function.kwargs:
            return None
        call, tensors = self._described(name, function.args, function.kwargs)
        if (key := call.identity) not in self._specs:
            self._specs[key] = _covering(call)
        if (spec := self._specs[key]) is None:
            return None
        if function.autocast is not None:
            cast = kernel_kwargs.get("dtype") if kernel_name(kernel) == "_to_copy" else None
            if (dtype := function.autocast if spec.policy.unit else cast) in DTYPE_NAMES:
                call = call.map_operands(partial(_autocast, DTYPE_NAMES[dtype]))
        return self._counts.enter(call, tensors), spec

    def _described(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Call, list[torch.Tensor | None]]:
        call, tensors, are_read = described_call(name, args, kwargs)
        read = [each if is_read else None for each, is_read in zip(tensors, are_read, strict=True)]
        return call if self._exact else without_data_integers(call), read

    def _await_gradients(self, call: Call, result: Any, nodes_before: int) -> None:
        outputs = [leaf for leaf in leaves(result) if isinstance(leaf, torch.Tensor)]
        with self._unrecorded(call.name):
            for place, output in enumerate(outputs):
                if output.grad_fn is not None and torch.is_grad_enabled():
                    output.register_hook(partial(self._enter_gradient, call, place))
                    for node in nodes_since(nodes_before, output):
                        node.metadata[_COVERED] = True

    def _enter_gradient(self, call: Call, place: int, gradient: torch.Tensor | None) -> None:
        with self._unrecorded(call.name):
            if isinstance(operand := described(gradient, []), Operand):
                upstream = (*[None] * place, _without_gradient(operand))
                self._counts.enter(replace(call, upstream=upstream), [gradient])


def _name_of(func: Any) -> str | None:
    name, owner = getattr(func, "__name__", ""), getattr(func, "__qualname__", "")
    module = getattr(func, "__module__", None) or ""
    if owner.startswith(("Tensor.", "TensorBase.")):
        return f"Tensor.{name}"
    if vars(F).get(name) is func:
        return f"F.{name}"
    if module.startswith("torch._ops."):
        return f"{module.rpartition('.')[2]}::{name}"
    return f"torch.{name}" if module.partition(".")[0] == "torch" else None


def _covering(call: Call) -> OpSpec | None:
    try:
        spec = match(call).spec
    except NotCovered:
        return None
    # The kernels of these say plainly what is copied, and what is made on which device.
    return None if spec.policy.view or spec.name == "to" or not call.operands() else spec


def _on_meta(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    devices = [leaf.device for leaf in leaves(args) if isinstance(leaf, torch.Tensor)]
    return any(each.type == "meta" for each in (*devices, kwargs.get("device")) if each is not None)


def _autocast_dtype(args: Sequence[Any]) -> torch.dtype | None:
    first = next((leaf for leaf in leaves(args) if isinstance(leaf, torch.Tensor)), None)
    if first is None or not torch.amp.is_autocast_available(kind := first.device.type):
        return None
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def _autocast(dtype: str, operand: Operand) -> Operand:
    eligible = operand.dtype in ("float32", "float16", "bfloat16")
    return replace(operand, dtype=dtype) if eligible else operand


def _without_gradient(operand: Operand) -> Operand:
    return replace(operand, requires_grad=False)
