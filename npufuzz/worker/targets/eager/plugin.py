"""The plug-in for any torch device, and what we know of torch's own."""

import platform
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import torch

from npufuzz.common.model.entry_points import installed_targets, load_target
from npufuzz.common.model.errors import NoSuchCard, UsageError, unknown_name
from npufuzz.common.model.profile import FallbackDetector, Profile
from npufuzz.common.model.target import Capabilities, TargetInfo, TargetRequest
from npufuzz.common.stored.records import Record
from npufuzz.worker.targets.eager.storage_formats import FormatCast, StorageFormats
from npufuzz.worker.targets.eager.torch_device import TorchDevice
from npufuzz.worker.targets.plugin import PLUGINS, CopyOf, Preamble, TargetPlugin
from npufuzz_strategies.model.case import Case

Configure: TypeAlias = Callable[[Mapping[str, str]], Mapping[str, str]]
"""It applies `--target-option`s, and returns every setting that changes results."""
_ON_OFF = ("true", "false")
_IN_TORCH = ("cpu", "cuda", "mps", "xpu")
# Each device has its own lists. MPS, for one, runs conv_transpose3d in float32.
_CUDAS_AUTOCAST = ("cuda", "xpu", "npu")


@dataclass(frozen=True, kw_only=True)
class DevicePlugin(TargetPlugin):
    """Its fields are what `register_device` was told. They win over what a subclass knows."""

    kind = "eager"
    package: str | None = None
    profile: Profile | None = None
    detect_fallback: FallbackDetector | None = None
    formats: Mapping[str, range] = field(default_factory=dict)
    cast: FormatCast | None = None
    configure: Configure | None = None

    def prepare(self, request: TargetRequest) -> None:
        load_target(self.name)

    def open(self, request: TargetRequest) -> TorchDevice:
        self._check_name()
        try:
            card = request.card
            device = torch.device(request.name if card is None else f"{self.name}:{card}")
        except RuntimeError as error:
            raise UsageError(f"bad target {request.name!r}: {error}") from None
        for option in () if self.configure else request.options:
            raise unknown_name(f"option for {self.name}", option, ())
        self.select(device)
        module = getattr(torch, self.name, None)
        detect_fallback = self.detect_fallback or (_mps_fallback if self.name == "mps" else None)
        if detect_fallback is not None:
            _warn_at_every_call()
        info = TargetInfo(
            name=request.name,
            key=self.name,
            device_type=self.name,
            device=getattr(module, "get_device_name", lambda _: self.name)(device.index or 0),
            versions=base_versions(),
            settings=self._configured(request.options),
            profile=Profile(),
            capabilities=Capabilities(formats=self.formats, autocast=self.name in _CUDAS_AUTOCAST),
            checks_fallback=detect_fallback is not None,
            cards=getattr(module, "device_count", lambda: 1)(),
        )
        info = self.described(info)
        info = replace(info, profile=self.profile or info.profile)
        return TorchDevice(device, info, self.storage_formats(info), detect_fallback)

    def _configured(self, options: Mapping[str, str]) -> dict[str, str]:
        settings: object = self.configure(options) if self.configure else {}
        if not isinstance(settings, Mapping):
            raise UsageError(f"configure must return the settings of {self.name}, not {settings!r}")
        return {str(key): str(value) for key, value in settings.items()}

    def _check_name(self) -> None:
        if self.name == "meta":
            raise UsageError("the meta device computes no values to compare")
        if not is_device_type(self.name):
            if self.name in (installed := installed_targets()):
                cause = f"{installed[self.name].value} registers no torch device of that name"
                raise UsageError(f"target {self.name} cannot be used: {cause}")
            raise unknown_name("target", self.name, [*PLUGINS, *_IN_TORCH, "inductor", *installed])

    def select(self, device: torch.device) -> None:
        """Make the device current, or say why it cannot be used."""
        module: Any = getattr(torch, device.type, None)
        if hasattr(module, "is_available") and not module.is_available():
            raise UsageError(f"no {device.type} device is available to torch {torch.__version__}")
        count = getattr(module, "device_count", lambda: None)()
        if count is not None and (device.index or 0) >= count:
            raise NoSuchCard(f"there is no {device}: this machine has {count}")
        if device.type != "cpu" and hasattr(module, "set_device"):
            module.set_device(device.index or 0)

    def described(self, info: TargetInfo) -> TargetInfo:
        return info

    def storage_formats(self, info: TargetInfo) -> StorageFormats:
        return StorageFormats(self.cast)

    def settings_for(self, case: Case, settings: Mapping[str, str]) -> dict[str, str]:
        """The settings in force while the case runs, where one depends on the case."""
        return dict(settings)

    def options_in_use(self) -> Mapping[str, str]:
        """The target options that make a worker compute as this process does. No defaults."""
        return {}

    def switches(self) -> Mapping[str, str]:
        """The code that restores each setting, with holes for its `text` and whether it is `on`."""
        return {}

    def preamble(self, record: Record, copy_of: CopyOf) -> Preamble:
        imports = [f"import {self.package}"] if self.package else []
        if not (imports or self.name in _IN_TORCH):
            imports = [f"# Import the package that registers the device {self.name!r} here."]
        statements, others = [], {}
        for key, text in record.settings.items():
            if key in self.switches():
                statements.append(self.switches()[key].format(text=text, on=text == "true"))
            else:
                others[key] = text
        if self.configure:
            statements.append(f"{copy_of(self.configure)}({others!r})")
        elif others:
            statements.append(f"# This script does not apply these settings: {others!r}")
        return Preamble({}, imports, statements)

    def cast_code(self, tensor: str, name: str, copy_of: CopyOf) -> str | None:
        """A reproducer's expression for the tensor in a storage format, if the device has it."""
        if self.cast is None or name not in self.formats:
            return None
        return f"{copy_of(self.cast)}({tensor}, {name!r})[0]"


def device_plugin(name: str) -> DevicePlugin:
    """A torch device needs no plug-in of its own."""
    plugin = PLUGINS.get(name)
    return plugin if isinstance(plugin, DevicePlugin) else DevicePlugin(name=name)


def is_device_type(name: str) -> bool:
    try:
        torch.device(name)
    except RuntimeError:
        return False
    return True


def base_versions() -> dict[str, str]:
    return {"torch": str(torch.__version__), "python": platform.python_version()}


class Cpu(DevicePlugin):
    def described(self, info: TargetInfo) -> TargetInfo:
        # The reference's own kernels keep some half-precision totals in half precision.
        profile = Profile(
            half_accumulators=True, case_timeout=5, first_call_timeout=0, dear_copies=False
        )
        return replace(info, device=platform.machine(), profile=profile, checks_fallback=True)


class Cuda(DevicePlugin):
    def open(self, request: TargetRequest) -> TorchDevice:
        return DevicePlugin.open(replace(self, configure=self.configure or _allow_tf32), request)

    def options_in_use(self) -> Mapping[str, str]:
        changed = _allow_tf32({}).items() - {("matmul_tf32", "false"), ("conv_tf32", "true")}
        return {} if self.configure else dict(changed)

    def described(self, info: TargetInfo) -> TargetInfo:
        matmul = torch.backends.cuda.matmul
        tf32 = {"matmul": matmul.allow_tf32, "conv": torch.backends.cudnn.allow_tf32}
        # By default cuBLAS may round partial sums to half precision, which no bound can follow.
        matmul.allow_fp16_reduced_precision_reduction = False
        matmul.allow_bf16_reduced_precision_reduction = False
        settings = {f"{unit}_tf32": str(allowed).lower() for unit, allowed in tf32.items()}
        return replace(
            info,
            versions={**info.versions, "cuda": str(torch.version.cuda or torch.version.hip)},
            settings={**settings, "half_reductions": "false", **info.settings},
            switchable=dict.fromkeys(settings if self.configure is _allow_tf32 else (), _ON_OFF),
            profile=Profile(float32_units={unit: "tf32" for unit in tf32 if tf32[unit]}),
            # CUDA has no host fallback.
            checks_fallback=True,
        )

    def switches(self) -> Mapping[str, str]:
        matmul = "torch.backends.cuda.matmul"
        return {
            "conv_tf32": "torch.backends.cudnn.allow_tf32 = {on}",
            "matmul_tf32": matmul + ".allow_tf32 = {on}",
            "half_reductions": f"{matmul}.allow_fp16_reduced_precision_reduction = {{on}}\n"
            f"{matmul}.allow_bf16_reduced_precision_reduction = {{on}}",
        }


def _allow_tf32(options: Mapping[str, str]) -> dict[str, str]:
    units: dict[str, Any] = {
        "matmul_tf32": torch.backends.cuda.matmul,
        "conv_tf32": torch.backends.cudnn,
    }
    for option, value in options.items():
        if option not in units:
            raise unknown_name("option for cuda", option, units)
        if value.lower() not in _ON_OFF:
            raise unknown_name(f"value of {option}", value, _ON_OFF)
        units[option].allow_tf32 = value.lower() == "true"
    return {option: str(_allows_tf32(unit)).lower() for option, unit in units.items()}


def _allows_tf32(unit: Any) -> bool:
    try:
        return bool(unit.allow_tf32)
    except RuntimeError:  # torch refuses to say once `fp32_precision` has been set.
        return bool(getattr(unit, "conv", unit).fp32_precision == "tf32")


def _warn_at_every_call() -> None:
    """torch gives some warnings once in a process, as MPS's is, and Python each once in a place."""
    torch.set_warn_always(True)
    warnings.simplefilter("always")


def _mps_fallback(printed: str) -> str | None:
    if "will fall back to run on the CPU" not in printed:
        return None
    return printed.partition("The operator '")[2].partition("'")[0] or "an op"
