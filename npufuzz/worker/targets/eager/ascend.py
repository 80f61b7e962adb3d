"""Huawei Ascend through torch_npu: start-up, settings and format casts."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from npufuzz.common.model.errors import UsageError, unknown_name
from npufuzz.common.model.target import TargetInfo, TargetRequest
from npufuzz.common.stored.records import Record
from npufuzz.worker.targets.eager.ascend_profile import ascend_profile, detect_fallback
from npufuzz.worker.targets.eager.plugin import DevicePlugin
from npufuzz.worker.targets.eager.storage_formats import StorageFormats
from npufuzz.worker.targets.eager.torch_device import TorchDevice
from npufuzz.worker.targets.plugin import CopyOf, Preamble
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.model.formats import FORMATS, is_private

_SWITCH = ("true", "false")
# A cast to a private format needs this switch, but it also sends convolutions to legacy kernels.
# So by default it is on only for a case that has such a format.
_INTERNAL, _BY_CASE = "allow_internal_format", "auto"
OPTIONS = {
    "jit_compile": _SWITCH,
    _INTERNAL: (_BY_CASE, *_SWITCH),
    "conv_hf32": _SWITCH,
    "matmul_hf32": _SWITCH,
    "precision_mode": ("must_keep_origin_dtype", "allow_fp32_to_fp16"),
}
_SWITCHES = {
    "jit_compile": "torch.npu.set_compile_mode(jit_compile={on})",
    _INTERNAL: "torch.npu.config.allow_internal_format = {on}",
    "conv_hf32": "torch.npu.conv.allow_hf32 = {on}",
    "matmul_hf32": "torch.npu.matmul.allow_hf32 = {on}",
    "precision_mode": 'torch.npu.set_option({{"ACL_PRECISION_MODE": {text!r}}})',
    # The environment sets it.
    "inf_nan_mode": "",
}
_NO_INF_NAN = "INF_NAN_MODE_FORCE_DISABLE"
_FORMAT_NAMES = {storage.id: name for name, storage in FORMATS.items()}
# The ids of FRACTAL_NZ with a stated block width, which a newer CANN gives for 29.
_FORMAT_NAMES.update(dict.fromkeys(range(50, 55), "FRACTAL_NZ"))


def torch_npu_installed() -> bool:
    return "torch_npu" in sys.modules or importlib.util.find_spec("torch_npu") is not None


class Ascend(DevicePlugin):
    """Another back end may have registered the name `npu`, without torch_npu."""

    def open(self, request: TargetRequest) -> TorchDevice:
        if self.configure is None:
            _check(request.options)
        if not hasattr(torch, "npu"):
            _import_torch_npu()
        own = replace(self, configure=self.configure or _apply_settings)
        if (torch_npu := sys.modules.get("torch_npu")) is not None:
            own = replace(own, detect_fallback=self.detect_fallback or detect_fallback)
        if hasattr(torch_npu, "npu_format_cast") and self.cast is None:
            own = replace(own, formats={n: each.ranks for n, each in FORMATS.items()}, cast=_cast)
        return DevicePlugin.open(own, request)

    def select(self, device: torch.device) -> None:
        try:
            super().select(device)
        except UsageError as error:
            hint = "check `npu-smi info`"
            if (visible := os.environ.get("ASCEND_RT_VISIBLE_DEVICES")) is not None:
                hint = f"ASCEND_RT_VISIBLE_DEVICES is {visible!r}, and must list ascending ids"
            raise type(error)(f"{error}; {hint}") from None

    def described(self, info: TargetInfo) -> TargetInfo:
        if self.configure is _apply_settings:
            own = {*info.settings, *["precision_mode"] * hasattr(_npu(), "set_option")}
            info = replace(info, switchable={key: OPTIONS[key] for key in OPTIONS if key in own})
        if (torch_npu := sys.modules.get("torch_npu")) is None:
            return info
        versions = {**info.versions, "torch_npu": str(getattr(torch_npu, "__version__", "unknown"))}
        read_version = getattr(getattr(torch_npu, "utils", None), "get_cann_version", None)
        if read_version is not None:
            versions["cann"] = read_version("CANN") or "unknown"
            versions["driver"] = read_version("DRIVER") or "unknown"
        npu = _npu()
        profile = ascend_profile(
            info.device,
            info.settings,
            has_bfloat16=getattr(npu, "is_bf16_supported", lambda: True)(),
            has_inf_nan=getattr(npu, "is_support_inf_nan", lambda: True)(),
        )
        return replace(info, versions=versions, profile=profile)

    def storage_formats(self, info: TargetInfo) -> StorageFormats:
        formats = StorageFormats(self.cast)
        if hasattr(sys.modules.get("torch_npu"), "get_npu_format"):
            formats = replace(formats, is_private=lambda tensor: is_private(_format_of(tensor)))
        if info.settings.get(_INTERNAL) == _BY_CASE and self.configure is _apply_settings:
            formats = replace(formats, prepare_for=lambda case: _allow_private(_has_private(case)))
        return formats

    def settings_for(self, case: Case, settings: Mapping[str, str]) -> dict[str, str]:
        if settings.get(_INTERNAL) != _BY_CASE or self.configure:
            return dict(settings)
        return {**settings, _INTERNAL: str(_has_private(case)).lower()}

    def options_in_use(self) -> Mapping[str, str]:
        npu, on = _npu(), {}
        if is_off := getattr(npu, "is_jit_compile_false", None):
            on["jit_compile"] = not is_off()
        # Off, it needs no option: a call in a private format takes the same route either way.
        on[_INTERNAL] = _allows_private(if_unknown=False)
        for unit in ("conv", "matmul"):
            if (switches := getattr(npu, unit, None)) is not None:
                on[f"{unit}_hf32"] = bool(switches.allow_hf32)
        changed = {
            key: str(each).lower() for key, each in on.items() if each != (key == "conv_hf32")
        }
        return {} if self.configure else changed

    def switches(self) -> Mapping[str, str]:
        return {} if self.configure else _SWITCHES

    def preamble(self, record: Record, copy_of: CopyOf) -> Preamble:
        package = self.package or ("torch_npu" if "torch_npu" in record.versions else None)
        preamble = DevicePlugin.preamble(replace(self, package=package), record, copy_of)
        saturates = record.settings.get("inf_nan_mode") == "false"
        return preamble._replace(environment={_NO_INF_NAN: "1"} if saturates else {})

    def cast_code(self, tensor: str, name: str, copy_of: CopyOf) -> str | None:
        if name not in FORMATS:
            return super().cast_code(tensor, name, copy_of)
        return f"torch_npu.npu_format_cast({tensor}, {FORMATS[name].id})  # {name}"


def _npu() -> Any:
    return getattr(torch, "npu", None)


def _cast(tensor: torch.Tensor, name: str) -> tuple[torch.Tensor, str | None]:
    tensor = sys.modules["torch_npu"].npu_format_cast(tensor, FORMATS[name].id)
    return tensor, _format_of(tensor)


def _format_of(tensor: torch.Tensor) -> str | None:
    return _FORMAT_NAMES.get(int(sys.modules["torch_npu"].get_npu_format(tensor)))


def _has_private(case: Case) -> bool:
    return any(map(is_private, case.formats))


def _allow_private(on: bool) -> None:
    _npu().config.allow_internal_format = on


def _allows_private(*, if_unknown: bool) -> bool:
    """The public switch is write-only, so only torch_npu's own table of options can tell."""
    read = getattr(getattr(sys.modules.get("torch_npu"), "_C", None), "_npu_getOption", None)
    return if_unknown if read is None else bool(read("ALLOW_INTERNAL_FORMAT") != b"disable")


def _check(options: Mapping[str, str]) -> None:
    for option, value in options.items():
        if option not in OPTIONS:
            raise unknown_name("option for npu", option, OPTIONS)
        if value.lower() not in OPTIONS[option]:
            raise unknown_name(f"value of {option}", value, OPTIONS[option])


def _import_torch_npu() -> None:
    if not torch_npu_installed():
        release = torch.__version__.partition("+")[0]
        raise UsageError(
            f"torch_npu is not installed: on an Ascend machine, install torch_npu=={release} to "
            "match torch. Without one, use --target sim"
        )
    try:
        importlib.import_module("torch_npu")
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        if "Two accelerators" in text:
            cure = "install a CPU build of torch, not a CUDA one"
        elif "undefined symbol" in text or ".so" not in text:
            cure = f"its version must match torch {torch.__version__}, and the installed CANN"
        else:
            cure = "source CANN's set_env.sh first"
        raise UsageError(f"torch_npu is installed but does not load ({text}); {cure}") from None


def _apply_settings(options: Mapping[str, str]) -> dict[str, str]:
    """Apply the options, and return every setting that changes results on this device."""
    npu = _npu()
    wanted = {key: value.lower() for key, value in options.items()}
    settings = {}
    # Both are read back, since a chip without legacy kernels turns them off again.
    if hasattr(npu, "set_compile_mode"):
        npu.set_compile_mode(jit_compile=(on := wanted.get("jit_compile") == "true"))
        on = not npu.is_jit_compile_false() if hasattr(npu, "is_jit_compile_false") else on
        settings["jit_compile"] = str(on).lower()
    if hasattr(npu, "config"):
        _allow_private(on := wanted.get(_INTERNAL) == "true")
        by_case = wanted.get(_INTERNAL, _BY_CASE) == _BY_CASE
        settings[_INTERNAL] = _BY_CASE if by_case else str(_allows_private(if_unknown=on)).lower()
    for unit in ("conv", "matmul"):
        if (switches := getattr(npu, unit, None)) is not None:
            if f"{unit}_hf32" in wanted:
                switches.allow_hf32 = wanted[f"{unit}_hf32"] == "true"
            settings[f"{unit}_hf32"] = str(bool(switches.allow_hf32)).lower()
    if "precision_mode" in wanted and hasattr(npu, "set_option"):
        npu.set_option({"ACL_PRECISION_MODE": wanted["precision_mode"]})
        settings["precision_mode"] = wanted["precision_mode"]
    if ignored := sorted(wanted.keys() - settings.keys()):
        raise UsageError(f"this npu back end has no setting {', '.join(ignored)}")
    if os.environ.get(_NO_INF_NAN) == "1":
        settings["inf_nan_mode"] = "false"
    return settings
