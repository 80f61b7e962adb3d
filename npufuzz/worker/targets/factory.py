"""From a target's name to its plug-in. Importing this registers the built-in ones."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import torch

from npufuzz.common.model.errors import NoAccelerator
from npufuzz.common.model.target import AUTO, TargetRequest
from npufuzz.worker.execution.importing import import_module
from npufuzz.worker.execution.target import Target
from npufuzz.worker.kernels.loading import defines_a_kernel, load, register_module
from npufuzz.worker.targets.eager.ascend import Ascend, torch_npu_installed
from npufuzz.worker.targets.eager.kernel_targets import KERNEL_TARGETS
from npufuzz.worker.targets.eager.plugin import Cpu, Cuda, device_plugin
from npufuzz.worker.targets.eager.sim import Sim
from npufuzz.worker.targets.framework.mindspore_framework import MINDSPORE
from npufuzz.worker.targets.framework.paddle_framework import PADDLE
from npufuzz.worker.targets.framework.plugin import FrameworkPlugin
from npufuzz.worker.targets.graph.compiler import COMPILER
from npufuzz.worker.targets.graph.onnx_runtime import ONNX_LEGACY, ONNX_RUNTIME
from npufuzz.worker.targets.graph.openvino_runtime import OPENVINO
from npufuzz.worker.targets.plugin import PLUGINS, TargetPlugin
from npufuzz_strategies.registry import catalogue

_DEVICES = (Ascend(name="npu"), Sim(name="sim"), Cpu(name="cpu"), Cuda(name="cuda"))
_GRAPHS = (COMPILER, ONNX_RUNTIME, ONNX_LEGACY, OPENVINO)
_FRAMEWORKS = (FrameworkPlugin(name=each.name, framework=each) for each in (PADDLE, MINDSPORE))
PLUGINS.update({each.name: each for each in (*_DEVICES, *_GRAPHS, *_FRAMEWORKS, *KERNEL_TARGETS)})


def plugin_named(name: str) -> TargetPlugin:
    return PLUGINS.get(name) or device_plugin(name)


def open_target(
    request: TargetRequest, note_stage: Callable[[str], None] = lambda _: None
) -> Target:
    note_stage(f"loading the plug-in of {request.kind}")
    plugin_named(request.kind).prepare(request)
    own = request.kernel and request.kernel.path and Path(request.kernel.path).resolve()
    for module in (each for each in request.imports if Path(each).resolve() != own):
        note_stage(f"importing {module}")
        import_modules([module])
    if request.kernel is not None:
        note_stage("loading the kernel")
        load(request.kernel)
    note_stage("looking for an accelerator")
    # Looked up again, since the imports may have registered it.
    request = replace(request, name=_resolved(request))
    card = "" if request.card is None else f", card {request.card}"
    note_stage(f"opening the device {request.name}{card}")
    return plugin_named(request.kind).open(request)


def reopen_target(request: TargetRequest, options: Mapping[str, str]) -> Target:
    """The target that this process has open, with some options changed."""
    request = replace(request, name=_resolved(request), options={**request.options, **options})
    return plugin_named(request.kind).open(request)


def _resolved(request: TargetRequest) -> str:
    """With no card, a kernel runs on the host. The simulated NPU could not run a Triton kernel."""
    uses_triton = request.kernel is not None and "triton" in sys.modules
    if request.name == "cpu" and uses_triton and os.environ.get("TRITON_INTERPRET") == "1":
        return "triton"
    try:
        return _accelerator() if request.name == AUTO else request.name
    except NoAccelerator:
        if request.kernel is None:
            raise
        return "triton" if uses_triton else "cpu"


def _accelerator() -> str:
    if hasattr(torch, "npu") or torch_npu_installed():
        return "npu"
    if (found := torch.accelerator.current_accelerator(check_available=True)) is None:
        raise NoAccelerator("this machine has no accelerator")
    return found.type


def import_modules(modules: Iterable[str]) -> None:
    for module in modules:
        count = len(catalogue())
        imported = import_module(module)
        if len(catalogue()) == count and defines_a_kernel(imported):
            register_module(imported)
