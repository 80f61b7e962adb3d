"""The one device kernel: view the arguments on the host, compute there, and bring results back."""

import functools
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from npufuzz.sim import deferral, direct, internals, queues, routes
from npufuzz.sim.calls import Call, Kernel, Operator, aten_overload, tensors_in
from npufuzz.sim.memory import (
    HOST,
    Memory,
    check_device_index,
    device_tensor,
    memory_of,
    reallocate,
)
from npufuzz.sim.pipeline import TRANSFERS, kernel_for
from npufuzz.sim.settings import state

_CROSSES_DEVICES = deferral.COPIES
_PLAIN = frozenset((bool, int, float, type(None)))

# The other arguments that may be host tensors of any rank. Elsewhere only 0-d operands may.
_HOST_ARGUMENTS = {
    "index": ("indices",),
    "_index_put_impl": ("indices",),
    "_ctc_loss": ("targets", "input_lengths", "target_lengths"),
    "_ctc_loss_backward": ("targets", "input_lengths", "target_lengths"),
}

# The host views must not be narrowed by a CPU autocast region around the device call.
_without_cpu_autocast = internals.without_autocast("AutocastCPU")


def run_kernel(op: "internals.Overload | str", /, *args: Any, **kwargs: Any) -> Any:
    """Run the device's own kernel for an overload, whatever has been registered over it since."""
    operator, kernel = _prepared(op)
    call = Call(operator, args, kwargs)
    with internals.without_subclasses():
        if queues.in_use() or (operator.family in _CROSSES_DEVICES and call.get("non_blocking")):
            return deferral.launch(_run, kernel, call)
        return _run(kernel, call)


def _run(kernel: Kernel, call: Call) -> Any:
    operator = call.operator
    if state.pending_error and operator.family not in TRANSFERS:
        error, state.pending_error = state.pending_error, None
        raise RuntimeError(error)
    views = _HostViews()
    host_call = call.map(views.translate)
    host_call.origin = call
    if views.met_host_tensor and operator.family not in _CROSSES_DEVICES:
        _check_devices(call)
    if state.options.copy_delay and _reaches_the_host(call, views):
        direct.wait_for_a_copy()
    with _without_cpu_autocast():
        result = kernel(host_call)
    if operator.written:
        views.write_back(call, host_call)
    if views.results_stay_on_host:
        return result
    if len(operator.returned) == 1:
        return _result(call, operator.returned[0], result)
    if not operator.returned:
        return None
    return tuple(_result(call, *pair) for pair in zip(operator.returned, result, strict=True))


def to_copy(source: Tensor, **options: Any) -> Any:
    """`_to_copy`, with a short cut for plain trips to and from the host: most calls are these."""
    device = options.get("device")
    if (
        device is None
        or (device.type == "cpu") == source.is_cpu
        or device.index
        or options.get("non_blocking")
        or options.get("dtype", source.dtype) != source.dtype
        or options.get("memory_format") not in (None, torch.preserve_format)
        or source.layout != torch.strided
        or device.type not in ("cpu", "npu")
        or source.is_quantized
        or torch.nn.parameter.is_lazy(source)
    ):
        return run_kernel("_to_copy", source, **options)
    return direct.to_device(source) if source.is_cpu else direct.to_host(source)


def _reaches_the_host(call: Call, views: "_HostViews") -> bool:
    if call.operator.family in _CROSSES_DEVICES:
        return views.met_host_tensor or views.results_stay_on_host
    return call.operator.family == "_local_scalar_dense"


@functools.cache
def _prepared(op: "internals.Overload | str") -> tuple[Operator, Kernel]:
    # Done at the first call: reading a thousand schemas would slow every start.
    operator = Operator(aten_overload(op) if isinstance(op, str) else op)
    return operator, kernel_for(operator)


class _HostViews:
    """The host's view of one call. Each storage is unpacked once, so aliases stay aliases."""

    __slots__ = ("met_host_tensor", "plain", "results_stay_on_host", "views")

    def __init__(self) -> None:
        self.plain: dict[Memory, UntypedStorage] = {}
        # By id: kernels treat an out= that is their very input differently from an alias of it.
        self.views: dict[int, Tensor] = {}
        self.met_host_tensor = False
        self.results_stay_on_host = False

    def translate(self, value: Any) -> Any:
        # Asking whether something is a tensor is slow when it is not.
        if type(value) in _PLAIN:
            return value
        if isinstance(value, Tensor):
            if value.is_cpu:
                self.met_host_tensor = True
                return value
            if (view := self.views.get(id(value))) is None:
                memory = memory_of(value.untyped_storage())
                if (plain := self.plain.get(memory)) is None:
                    plain = self.plain[memory] = memory.unpacked()
                view = self.views[id(value)] = memory.view(plain, value)
            return view
        if type(value) is list:
            return [*map(self.translate, value)]
        if type(value) is torch.device:
            if value.type != "npu":
                self.results_stay_on_host = True
                return value
            check_device_index(value)
            return HOST
        return value

    def write_back(self, call: Call, host_call: Call) -> None:
        for name in call.operator.written:
            pairs = zip(tensors_in(call[name]), tensors_in(host_call[name]), strict=True)
            for tensor, view in pairs:
                if not tensor.is_cpu:
                    self._write_back(tensor, view)

    def _write_back(self, tensor: Tensor, view: Tensor) -> None:
        storage, plain = tensor.untyped_storage(), view.untyped_storage()
        memory = memory_of(storage)
        reshaped = view.shape != tensor.size()
        if reshaped or plain is not self.plain[memory]:
            storage = reallocate(storage, view)
        else:
            memory.repack(plain)
            if view.stride() == tensor.stride():
                internals.copy_lazy_bits(view, tensor)
                return
        internals.point_at(tensor, storage, view)
        internals.copy_lazy_bits(view, tensor)


def _check_devices(call: Call) -> None:
    operator = call.operator
    exempt = _HOST_ARGUMENTS.get(operator.family, ())
    for name in operator.defaults:
        if name in exempt:
            continue
        for tensor in tensors_in(call[name]):
            if tensor.is_cpu and (tensor.dim() > 0 or name in operator.written):
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two "
                    f"devices, npu:0 and cpu! (argument {name} of {operator.qualified_name})"
                )


def _result(call: Call, argument: str | None, value: Any) -> Any:
    if argument is not None:
        return call[argument]
    if isinstance(value, Tensor):
        if value.layout != torch.strided or value.is_quantized or value.is_nested:
            name = call.operator.qualified_name
            raise NotImplementedError(f"{name}: the software NPU holds only dense tensors")
        if state.allow_internal_format and (format := routes.result_format(call, value)):
            return device_tensor(Memory.blocked(value := value.contiguous(), format), value)
        return device_tensor(Memory.holding(value), value)
    if isinstance(value, list):
        return [_result(call, None, item) for item in value]
    return value
