"""Registering the device, its kernels and the stand-in torch_npu with this process's torch."""

import functools
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.library import Library

from npufuzz.common.model.errors import UsageError, unknown_name
from npufuzz.sim import (
    accelerator,
    autocast,
    direct,
    internals,
    pinning,
    planting,
    recurrent,
    storages,
)
from npufuzz.sim.calls import Call, Operator, aten_overload, family_of
from npufuzz.sim.kernels import KERNELS
from npufuzz.sim.launch import run_kernel, to_copy
from npufuzz.sim.pipeline import TRANSFERS
from npufuzz.sim.settings import Options, state

# These only rewrite sizes and strides, so the CPU's kernels serve device tensors as they are.
_METADATA_OPS = (
    "as_strided",
    "view",
    "_reshape_alias",
    "unfold",
    "view_as_real",
    "view_as_complex",
    "set_.source_Storage",
    "set_.source_Storage_storage_offset",
    "set_.source_Tensor",
)

# Kernels stay registered only for as long as their library is referenced.
_libraries: list[Library] = []


def register(options: Options, faults: Sequence[planting.Fault]) -> None:
    _check_torch()
    computed = _computed_ops(options, faults)
    state.power_on(options)
    planting.planted[:] = faults
    internals.register_device("npu", npu := _import_stand_in().npu)
    accelerator.patch(npu.synchronize)
    storages.patch()
    planting.patch_methods()
    # An engine thread would add nothing but hand-overs of the interpreter lock.
    torch.autograd.set_multithreading_enabled(False)

    aten, every_namespace = Library("aten", "IMPL"), Library("_", "IMPL")
    _libraries.extend([aten, every_namespace])
    every_namespace.fallback(run_kernel, "PrivateUse1")
    for name in computed:
        plain_copy = name == "_to_copy" and not any(fault.applies_to(name) for fault in faults)
        aten.impl(
            name, to_copy if plain_copy else functools.partial(run_kernel, name), "PrivateUse1"
        )
    for name in _METADATA_OPS:
        aten.impl(name, internals.cpu_kernel(aten_overload(name)), "PrivateUse1")
    aten.impl("set_", _set_to_nothing, "PrivateUse1")
    # A queued task keeps its tensors' memory, so there is nothing to record.
    aten.impl("record_stream", lambda tensor, stream: None, "PrivateUse1")
    aten.impl("_pin_memory", pinning.pinned_copy, "CPU")
    aten.impl("is_pinned", pinning.is_pinned, "CPU")
    # Autograd must see through these, and inference mode skips the autograd key.
    for name, kernel in _composite_kernels(faults).items():
        aten.impl(name, kernel, "PrivateUse1")
        aten.impl(name, kernel, "AutogradPrivateUse1")
    autocast.register(aten, every_namespace)
    direct.note_kernels()


def _check_torch() -> None:
    if not internals.supports_python_devices():
        raise UsageError(
            f"the software NPU needs torch 2.10 or later, and this is torch {torch.__version__}"
        )
    if taken := internals.custom_device_name():
        raise UsageError(
            f"this process already has a device named {taken!r}: install the software NPU once, "
            "and set TORCH_DEVICE_BACKEND_AUTOLOAD=0 before torch is imported"
        )


def _computed_ops(options: Options, faults: Sequence[planting.Fault]) -> set[str]:
    """The overloads that get a kernel. Torch decomposes the others into these."""
    native = internals.aten_ops_with_kernel("CPU") - {*_METADATA_OPS, "set_"}
    decomposable = internals.aten_ops_with_kernel("CompositeExplicitAutograd")
    decomposable |= internals.aten_ops_with_kernel("CompositeExplicitAutogradNonFunctional")
    if options.fallback:
        _check_fallback(options.fallback, native | decomposable)
    special = {*KERNELS, *options.fallback, *(family_of(op) for f in faults for op in f.ops)}
    # copy.default must keep decomposing: only copy_ may mix devices.
    return native | {name for name in decomposable - {"copy"} if family_of(name) in special}


def _check_fallback(wanted: frozenset[str], with_kernel: set[str]) -> None:
    # softmax, for one, has a kernel only for out=, which ordinary calls never reach.
    with_kernel = {name for name in with_kernel if not name.endswith("out") or "." not in name}
    families = {family_of(name) for name in with_kernel}
    for family in sorted(wanted):
        overloads = [aten_overload(name) for name in with_kernel if family_of(name) == family]
        if not overloads and hasattr(torch.ops.aten, family):
            raise UsageError(
                f"{family} cannot fall back because it has no kernel of its own: "
                "name the aten ops that it runs"
            )
        if not overloads:
            raise unknown_name("aten op", family, sorted(families))
        if family in TRANSFERS or any(_changes_only_metadata(op) for op in overloads):
            raise UsageError(f"{family} cannot fall back because it computes nothing")


def _changes_only_metadata(op: internals.Overload) -> bool:
    return op.is_view or torch.Tag.inplace_view in op.tags


def _composite_kernels(faults: Sequence[planting.Fault]) -> dict[str, Callable[..., Any]]:
    kernels: dict[str, Callable[..., Any]] = {
        # Without this, Module.to replaces parameters, which unties shared weights.
        "_has_compatible_shallow_copy_type": _are_both_dense,
        **recurrent.CELLS,
    }
    if faults:
        for name in internals.aten_ops_with_kernel("CompositeImplicitAutograd"):
            if any(fault.applies_to(name) for fault in faults):
                op = aten_overload(name)
                correct = kernels.get(name) or internals.composite_kernel(op)
                kernels[name] = _faulty_composite(Operator(op), correct)
    return kernels


def _faulty_composite(operator: Operator, correct: Callable[..., Any]) -> Callable[..., Any]:
    kernel = planting.with_faults(operator, lambda call: correct(*call.args, **call.kwargs))
    return lambda *args, **kwargs: kernel(Call(operator, args, kwargs))


def _are_both_dense(first: Tensor, second: Tensor) -> bool:
    return all(
        tensor.layout == torch.strided and tensor.device.type in ("cpu", "npu")
        for tensor in (first, second)
    )


def _set_to_nothing(tensor: Tensor) -> Tensor:
    nothing = tensor.new_empty(0)
    internals.point_at(tensor, nothing.untyped_storage(), nothing)
    return tensor


def _import_stand_in() -> ModuleType:
    """Import our torch_npu folder under the real name; its submodules then load on demand."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "torch_npu"]:
        del sys.modules[name]
    spec = importlib.machinery.PathFinder.find_spec("torch_npu", [str(Path(__file__).parent)])
    assert spec is not None and spec.loader is not None
    module = sys.modules["torch_npu"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
