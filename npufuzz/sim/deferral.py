"""Put a call in the current stream's queue, and give results that it will fill in later."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from npufuzz.sim import allocator, pinning, queues
from npufuzz.sim.calls import Call, Kernel, cpu_kernel, tensors_in
from npufuzz.sim.kernels import KERNELS
from npufuzz.sim.memory import as_bytes, device_tensor, host_view, memory_of
from npufuzz.sim.settings import state

Run = Callable[[Kernel, Call], Any]
"""Runs a kernel now, on a call with device tensors."""

COPIES = {"copy": "src", "_to_copy": "self"}
"""The ops that may cross devices, and their sources."""
_NEED_NO_DATA = ("empty", "empty_strided", "is_set_to")
# The host needs their results, or they use or change what the host keeps.
_RUN_AT_ONCE = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.inplace_view,
    torch.Tag.nondeterministic_seeded,
}
_SWITCHES = ("jit_compile", "allow_internal_format", "precision_mode", "conv_hf32", "matmul_hf32")


def launch(run: Run, kernel: Kernel, call: Call) -> Any:
    if call.operator.family in _NEED_NO_DATA:
        return run(kernel, call)
    if _can_wait(call):
        try:
            results = run(_rehearse, call)
        except Exception:
            pass  # Either zeros do not suit it, or the real call raises this too.
        else:
            queues.current().submit(_task(run, kernel, call, results))
            return results
    queues.finish_current()
    return run(kernel, call)


def _can_wait(call: Call) -> bool:
    if _is_download(call) or _is_upload(call):
        # As in torch_npu, pageable memory makes a copy block, and a new host tensor is pinned.
        on_host = [each for each in call.tensors() if each.is_cpu]
        return call["non_blocking"] and all(map(pinning.is_pinned, on_host))
    return queues.in_use() and _RUN_AT_ONCE.isdisjoint(call.operator.op.tags)


def _is_download(call: Call) -> bool:
    if call.operator.family == "_to_copy":
        return call["device"] is not None and call["device"].type != "npu"
    return call.operator.family == "copy" and call["self"].is_cpu


def _is_upload(call: Call) -> bool:
    source = COPIES.get(call.operator.family)
    return source is not None and any(each.is_cpu for each in tensors_in(call[source]))


def _rehearse(call: Call) -> Any:
    """Results of the right form. The inputs may not be computed yet, and zeros are safe indices."""
    operator, blank = call.operator, call.map(_each_tensor(torch.zeros_like))
    results = KERNELS.get(operator.family, cpu_kernel)(blank)
    if any(a.shape != b.shape for a, b in zip(call.tensors(), blank.tensors(), strict=True)):
        raise NotImplementedError("it resizes an argument")
    given = results if isinstance(results, tuple | list) else [results]
    if not all(isinstance(each, Tensor | list | None) for each in given):
        raise NotImplementedError("it gives the host a number")
    if not operator.written and results is None:
        raise NotImplementedError("it only checks its input")
    for each in tensors_in(results):
        allocator.recycle_into(each.untyped_storage())
    return results


def _task(run: Run, kernel: Kernel, call: Call, results: Any) -> queues.Task:
    family, download = call.operator.family, _is_download(call)
    if download and family == "_to_copy":
        as_bytes(pinning.pin(results).untyped_storage()).zero_()
    held: dict[int, Tensor] = {}

    def hold(tensor: Tensor) -> Tensor:
        """As it is now: the caller may reshape it, and a host operand is read at the launch."""
        if id(tensor) not in held:
            if not tensor.is_cpu:
                held[id(tensor)] = device_tensor(memory_of(tensor.untyped_storage()), tensor)
            elif family in COPIES:
                held[id(tensor)] = host_view(tensor.untyped_storage(), tensor)
            else:
                held[id(tensor)] = tensor.detach().clone()
        return held[id(tensor)]

    later, places = call.map(_each_tensor(hold)), [*map(hold, tensors_in(results))]
    switches = {name: getattr(state, name) for name in _SWITCHES}

    def compute() -> None:
        with _switched(switches):
            computed = run(kernel, later)
        for place, result in zip(places, tensors_in(computed), strict=True):
            if place is not result:
                _fill(place, result)

    return queues.Task("download" if download else family, compute)


def _fill(place: Tensor, result: Tensor) -> None:
    if place.is_cpu:
        place.copy_(result)
        return
    source, memory = (memory_of(each.untyped_storage()) for each in (result, place))
    plain = memory.unpacked()
    host_view(plain, place).copy_(host_view(source.unpacked(), result))
    memory.repack(plain)


def _each_tensor(change: Callable[[Tensor], Tensor]) -> Callable[[Any], Any]:
    def changed(value: Any) -> Any:
        if type(value) is list:
            return [*map(changed, value)]
        return change(value) if isinstance(value, Tensor) else value

    return changed


@contextlib.contextmanager
def _switched(switches: dict[str, Any]) -> Iterator[None]:
    before = {name: getattr(state, name) for name in switches}
    vars(state).update(switches)
    try:
        yield
    finally:
        vars(state).update(before)
