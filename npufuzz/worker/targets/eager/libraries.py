"""The kernels of libraries that override ATen ops, by the names of their overloads."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import torch

from npufuzz.common.model.errors import UsageError
from npufuzz.worker.execution.importing import import_file
from npufuzz_strategies.registry import Function


def flaggems_kernels(detail: str) -> dict[str, Function]:
    if detail:
        raise UsageError(f"flaggems takes its device as --target-option device={detail}")
    kernels: dict[str, Function] = {}
    noting = SimpleNamespace(impl=lambda name, kernel, *_, **__: kernels.update({name: kernel}))
    importlib.import_module("flag_gems").enable(lib=noting)
    return kernels


def backendbench_kernels(detail: str) -> dict[str, Function]:
    """`add__Tensor/add__Tensor_implementation_v1.py` defines `add__Tensor_kernel_impl`."""
    kernels: dict[str, Function] = {}
    for folder in sorted(Path(detail).glob("*/")) if detail else ():
        for file in sorted(folder.glob(f"{folder.name}_implementation*.py"))[:1]:
            name = f"{folder.name}_kernel_impl"
            if (kernel := getattr(import_file(file), name, None)) is None:
                raise UsageError(f"{file} does not define {name}")
            kernels[_overload_of(folder)] = kernel
    if not kernels:
        layout = "backendbench:DIR needs files such as DIR/relu/relu_implementation_v1.py"
        raise UsageError(f"there are no kernels in {detail!r}: {layout}")
    return kernels


def _overload_of(folder: Path) -> str:
    name = folder.name.removeprefix("aten__")
    for op, overload in (name.rpartition("__")[::2], (name, "default")):
        packet = getattr(torch.ops.aten, op, None) if op else None
        if hasattr(packet, "overloads") and overload in packet.overloads():  # type: ignore[union-attr]
            return f"{op}.{overload}".removesuffix(".default")
    raise UsageError(f"{folder} is not named after an overload of an ATen op, as add__Tensor is")
