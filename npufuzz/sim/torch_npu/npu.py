"""The stand-in for `torch.npu`: one device, always ready."""

import contextlib
import time
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from npufuzz.sim import allocator, queues
from npufuzz.sim.messages import warn_once, with_error_code
from npufuzz.sim.pipeline import generator
from npufuzz.sim.settings import ALLOW_FLOAT16, KEEP_DTYPE, state
from npufuzz.sim.streams import (  # noqa: F401  (these imports are the module's API)
    Event,
    Stream,
    current_stream,
    default_stream,
    set_stream,
    stream,
)

Device = torch.device | str | int | None

_BAD_PARAMETER = "ERR00001 PTA invalid parameter"


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: Device) -> None:
    if _index(device) > 0:
        text = f"Invalid device ID {_index(device)}: only device 0 exists."
        raise RuntimeError(with_error_code(text, "ERR00100 PTA call acl api failed."))


@contextlib.contextmanager
def device(device: Device) -> Iterator[None]:
    set_device(device)
    yield


def synchronize(device: Device = None) -> None:
    set_device(device)
    queues.finish_all()
    if state.options.sync_delay:
        time.sleep(state.options.sync_delay)


def get_device_properties(device: Device = None) -> SimpleNamespace:
    return SimpleNamespace(name=get_device_name(device), total_memory=allocator.TOTAL_BYTES)


def memory_allocated(device: Device = None) -> int:
    set_device(device)
    return state.allocated_bytes


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    set_device(device)
    if not 0 <= fraction <= 1:
        raise ValueError(with_error_code("the fraction must be from 0 to 1", _BAD_PARAMETER))
    state.allowed_bytes = fraction * allocator.TOTAL_BYTES


def empty_cache() -> None:
    allocator.empty_cache()


def memory_reserved(device: Device = None) -> int:
    set_device(device)
    return allocator.reserved_bytes()


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The card's free bytes, and all its bytes."""
    return max(allocator.TOTAL_BYTES - memory_reserved(device), 0), allocator.TOTAL_BYTES


def get_device_name(device_name: Device = None) -> str:
    if _index(device_name) != 0:
        raise AssertionError(with_error_code("Invalid device id", "ERR00003 PTA invalid value"))
    return f"{state.options.chip.name} (simulated)"


def is_bf16_supported() -> bool:
    return state.options.chip.has_bfloat16


def is_support_inf_nan() -> bool:
    return not state.options.chip.saturates


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16] if is_bf16_supported() else [torch.float16]


def set_compile_mode(jit_compile: bool = False) -> None:
    state.jit_compile = _if_the_chip_can("jit_compile", bool(jit_compile))


def is_jit_compile_false() -> bool:
    return not state.jit_compile


def set_option(option: dict[str, Any]) -> None:
    """Only ACL_PRECISION_MODE has an effect; other names are accepted, as torch_npu does."""
    if not isinstance(option, dict):
        raise TypeError(with_error_code("npu option must be a dict.", _BAD_PARAMETER))
    mode = option.get("ACL_PRECISION_MODE", state.precision_mode)
    modes = [ALLOW_FLOAT16, KEEP_DTYPE]
    if mode not in modes:
        text = f"value of ACL_PRECISION_MODE should be in {modes} but got {mode}"
        raise ValueError(with_error_code(text, _BAD_PARAMETER))
    state.precision_mode = mode


def manual_seed(seed: int) -> None:
    generator.manual_seed(int(seed))


manual_seed_all = manual_seed


def initial_seed() -> int:
    return generator.initial_seed()


def get_rng_state(device: Device = None) -> Tensor:
    set_device(device)
    return generator.get_state()


def set_rng_state(new_state: Tensor, device: Device = None) -> None:
    set_device(device)
    generator.set_state(new_state)


def _if_the_chip_can(switch: str, on: bool) -> bool:
    if on and not state.options.chip.has_legacy_kernels:
        warn_once(f"This chip has no legacy kernels, so {switch} stays off.")
        return False
    return on


def _index(device: Device) -> int:
    if device is None or isinstance(device, int):
        return device or 0
    parsed = torch.device(device)
    if parsed.type != "npu":
        text = f"Expected a npu device, but got: {device}"
        raise ValueError(with_error_code(text, "ERR00003 PTA invalid value"))
    return parsed.index or 0


class _Config:
    """Write-only, and silent about misspelt names, like the real one."""

    def __setattr__(self, name: str, value: object) -> None:
        if name == "allow_internal_format":
            state.allow_internal_format = _if_the_chip_can(name, bool(value))


class _Hf32Switch:
    def __init__(self, setting: str) -> None:
        self._setting = setting

    @property
    def allow_hf32(self) -> bool:
        return bool(getattr(state, self._setting))

    @allow_hf32.setter
    def allow_hf32(self, value: bool) -> None:
        if not isinstance(value, bool):
            text = f"allow_hf32 must be a bool, but got {type(value).__name__}"
            raise TypeError(with_error_code(text, "ERR00002 PTA invalid type"))
        setattr(state, self._setting, value)


config = _Config()
conv = _Hf32Switch("conv_hf32")
matmul = _Hf32Switch("matmul_hf32")
