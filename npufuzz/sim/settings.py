"""What the device is (options, fixed at install) and how it is set (switches of `torch.npu`)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

from npufuzz.common.model.errors import UsageError, unknown_name
from npufuzz_strategies.model.dtypes import DTYPES


@dataclass(frozen=True)
class Chip:
    name: str
    has_bfloat16: bool
    has_hf32: bool
    saturates: bool
    # Compiles kernels on demand, allows private formats and feeds float16 to its matrix unit.
    has_legacy_defaults: bool
    has_legacy_kernels: bool = True
    is_for_inference: bool = False


A2 = Chip(
    "Ascend910B4", has_bfloat16=True, has_hf32=True, saturates=False, has_legacy_defaults=False
)
FIRST_GENERATION = Chip(
    "Ascend910A", has_bfloat16=False, has_hf32=False, saturates=True, has_legacy_defaults=True
)
INFERENCE = replace(FIRST_GENERATION, name="Ascend310P3", is_for_inference=True)
ACLNN_ONLY = replace(A2, name="Ascend950", has_legacy_kernels=False)
CHIPS = {chip.name: chip for chip in (A2, FIRST_GENERATION, INFERENCE, ACLNN_ONLY)}

KEEP_DTYPE = "must_keep_origin_dtype"
ALLOW_FLOAT16 = "allow_fp32_to_fp16"


@dataclass(frozen=True)
class Options:
    chip: Chip = A2
    fallback: frozenset[str] = frozenset()
    base_format_only: frozenset[str] = frozenset()
    float64_casts: bool = True
    start_delay: float = 0.0
    compile_delay: float = 0.0
    copy_delay: float = 0.0
    sync_delay: float = 0.0


@dataclass
class State:
    options: Options = field(default_factory=Options)
    jit_compile: bool = False
    allow_internal_format: bool = False
    precision_mode: str = KEEP_DTYPE
    conv_hf32: bool = True
    matmul_hf32: bool = False
    # A kernel's failure that has not surfaced yet: the next kernel to compute raises it.
    pending_error: str | None = None
    allowed_bytes: float = math.inf
    allocated_bytes: int = 0
    # Taken from the card by kernels, and held by no tensor.
    lost_bytes: int = 0

    def power_on(self, options: Options) -> None:
        legacy = options.chip.has_legacy_defaults
        self.options = options
        self.jit_compile = self.allow_internal_format = legacy
        self.precision_mode = ALLOW_FLOAT16 if legacy else KEEP_DTYPE


state = State()


def parse_options(given: Mapping[str, str]) -> Options:
    known = [option.name for option in fields(Options)]
    for key in given:
        if key not in known:
            raise unknown_name("software NPU option", key, known)
    chip = given.get("chip", A2.name)
    if chip not in CHIPS:
        raise unknown_name("chip", chip, CHIPS)
    fallback = frozenset(name.removeprefix("aten::") for name in _listed(given, "fallback"))
    for name in (dtypes := _listed(given, "base_format_only")):
        if name not in DTYPES:
            raise unknown_name("dtype", name, DTYPES)
    if (casts := given.get("float64_casts", "true")) not in ("true", "false"):
        raise unknown_name("value of float64_casts", casts, ("true", "false"))
    delays = {key: _seconds(given, key) for key in known if key.endswith("_delay")}
    return Options(CHIPS[chip], fallback, frozenset(dtypes), casts == "true", **delays)


def _listed(given: Mapping[str, str], key: str) -> list[str]:
    return [name for name in map(str.strip, given.get(key, "").split(",")) if name]


def _seconds(given: Mapping[str, str], key: str) -> float:
    text = given.get(key, "0")
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise UsageError(f"option {key} needs a number of seconds, 0 or more, not {text!r}")
    return seconds
