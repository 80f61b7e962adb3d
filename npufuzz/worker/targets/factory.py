"""From a target's name to its plug-in. Importing this registers the built-in ones."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from npufuzz.common.model.errors import NoAccelerator
from npufuzz.common.model.target import AUTO, TargetRequest
from npufuzz.worker.execution.importing import import_module
from npufuzz.worker.execution.target import Target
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

_DEVICES = (Ascend(name="npu"), Sim(name="sim"), Cpu(name="cpu"), Cuda(name="cuda"))
_GRAPHS = (COMPILER, ONNX_RUNTIME, ONNX_LEGACY, OPENVINO)
_FRAMEWORKS = (FrameworkPlugin(name=each.name, framework=each) for each in (PADDLE, MINDSPORE))
PLUGINS.update({each.name: each for each in (*_DEVICES, *_GRAPHS, *_FRAMEWORKS, *KERNEL_TARGETS)})


def plugin_named(name: str) -> TargetPlugin:
    return PLUGINS.get(name) or device_plugin(name)


def open_target(request: TargetRequest) -> Target:
    plugin_named(request.kind).prepare(request)
    import_modules(request.imports)
    if request.name == AUTO:
        request = replace(request, name=_accelerator())
    # Looked up again, since the imports may have registered it.
    return plugin_named(request.kind).open(request)


def _accelerator() -> str:
    if hasattr(torch, "npu") or torch_npu_installed():
        return "npu"
    if (found := torch.accelerator.current_accelerator(check_available=True)) is None:
        raise NoAccelerator("this machine has no accelerator")
    return found.type


def import_modules(modules: Iterable[str]) -> None:
    for module in modules:
        import_module(module)
