"""What must be known of a built-in runtime before a worker has loaded its plug-in.

A vendor's runtime needs no entry: its workers only start more slowly.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Runtime:
    setting: str
    """What the detail in NAME:DETAIL chooses."""
    default: str
    in_torch: bool = False
    """It runs on the torch device that its option `device` names."""
    extra: str | None = None
    modules: tuple[str, ...] = ()
    late_imports: tuple[str, ...] = ()
    """What its first case would import, in every new worker."""
    tuning: Mapping[str, str] = field(default_factory=dict)
    """Set before its process starts, for speed alone."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Set before its first import, to switch off telemetry and chatter."""


_QUIET_ORT = {"ORT_DISABLE_TELEMETRY": "1"}
# Our launcher interprets ordinary kernels. FlagGems does not start without a vendor.
INTERPRETING = {
    "TRITON_INTERPRET": "0",
    "GEMS_VENDOR": "nvidia",
    "FLAGGEMS_DB_URL": "sqlite:///:memory:",
}
RUNTIMES = {
    "onnxruntime": Runtime(
        setting="provider",
        default="CPU",
        extra="onnxruntime",
        modules=("onnxruntime", "onnx", "onnxscript"),
        late_imports=("torch.onnx", "torch._dynamo", "onnxscript.function_libs.torch_lib.ops"),
        environment=_QUIET_ORT,
    ),
    "onnxruntime-legacy": Runtime(
        setting="provider",
        default="CPU",
        extra="onnxruntime",
        modules=("onnxruntime", "onnx"),
        late_imports=("torch.onnx", "torch._dynamo"),
        environment=_QUIET_ORT,
    ),
    "openvino": Runtime(
        setting="device",
        default="CPU",
        extra="openvino",
        modules=("openvino",),
        # Compiling is mostly small allocations, and takes a third less time so.
        tuning={"GLIBC_TUNABLES": "glibc.malloc.tcache_count=2000"},
        environment={"OPENVINO_TELEMETRY_OPTOUT": "1"},
    ),
    "compile": Runtime(
        setting="backend",
        default="inductor",
        in_torch=True,
        late_imports=("torch._inductor.compile_fx",),
        # A pool of compilers for each worker would take over the host.
        tuning={"TORCHINDUCTOR_COMPILE_THREADS": "1"},
    ),
    "paddle": Runtime(setting="device", default="cpu", extra="paddle", modules=("paddle",)),
    "mindspore": Runtime(
        setting="device",
        default="CPU",
        extra="mindspore",
        modules=("mindspore",),
        environment={"GLOG_v": "3"},
    ),
    "triton": Runtime(
        setting="detail",
        default="",
        in_torch=True,
        extra="triton",
        modules=("triton",),
        environment=INTERPRETING,
    ),
    "flaggems": Runtime(
        setting="detail",
        default="",
        in_torch=True,
        extra="flaggems",
        modules=("triton", "flag_gems"),
        environment=INTERPRETING,
    ),
    "backendbench": Runtime(setting="folder", default="", in_torch=True, environment=INTERPRETING),
}
TELEMETRY_OFF = {**_QUIET_ORT, **RUNTIMES["openvino"].environment}


def full_name(name: str) -> str:
    return "compile:inductor" if name in ("inductor", "compile") else name


def key_of(name: str) -> str:
    """The name under which a target's findings are stored: the same for every card of a kind."""
    kind, _, detail = full_name(name.lower()).partition(":")
    if kind not in RUNTIMES:
        return name.partition(":")[0]
    if not RUNTIMES[kind].in_torch:
        detail = detail.removesuffix("executionprovider").partition(":")[0].partition(".")[0]
        detail = "" if detail == "cpu" else detail
    return f"{kind}:{detail}" if detail else kind


RUNTIME_VARIABLE = "NPUFUZZ_PRELOAD_RUNTIME"
"""Tells a fork server which runtime to import."""
DEFER_VARIABLE = "NPUFUZZ_DEFER_TRITON"
"""Tells it not to import torch's compiler, which imports Triton."""
