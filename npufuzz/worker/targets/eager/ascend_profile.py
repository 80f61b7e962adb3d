"""What Ascend chips legitimately do, and what torch_npu's messages mean."""

import re
from collections.abc import Mapping
from typing import Literal

from npufuzz.common.model.profile import MIXED_DEVICES, ErrorClass, Profile

# ERR00100 wraps nearly every CANN failure, so errors are told apart by their text.
_ERRORS: tuple[tuple[str, ErrorClass], ...] = (
    (r"error code( is |:\s*)5070(11|14|15|17|18|34|35)\b", "fault"),
    (r"aivec error|aicore error|MTE instruction is out of range", "fault"),
    (r"NPU out of memory|EL0004|Failed to allocate|\b207001\b", "memory"),
    # It may end in the code of a bad parameter.
    (MIXED_DEVICES, "error"),
    (r"not implemented for DT_|should be in dtype support list", "unsupported"),
    (r"ERR0[01]007|do not support internal format|do not have aclnn implementation", "unsupported"),
    (r"EZ1001|\b161002\b|ERR0100[123]|cannot convert to|unsupported cast from", "unsupported"),
    # A chip without MX kernels, and a CANN that is older than an op.
    (r"MxQuant\w* failed, error code is 361001|GetWorkspaceSize not in libopapi", "unsupported"),
    (r"\b561(00[0-3]|103)\b", "error"),
)
# The task queue raises once, then silently drops all later work.
_DEAD_QUEUE = (r"The Inner error is reported as above", r"current working operator name is")
_FALLBACK = re.compile(r".*(will fall ?back to run on the CPU|kernel is running on CPU).*")
# Bare "Ascend910B" is a first-generation chip; "Ascend910B1" and later are not.
_FLOAT16_CUBE = re.compile(r"Ascend(910(Pro|Premium)?[AB]\b|310P)")


def ascend_profile(
    chip: str, settings: Mapping[str, str], *, has_bfloat16: bool, has_inf_nan: bool
) -> Profile:
    units: dict[str, Literal["tf32", "float16"]] = {}
    narrowing = "allow_fp32_to_fp16" if _FLOAT16_CUBE.match(chip) else None
    for unit in ("matmul", "conv"):
        if settings.get("precision_mode", narrowing) == "allow_fp32_to_fp16":
            units[unit] = "float16"
        elif settings.get(f"{unit}_hf32") == "true":
            units[unit] = "tf32"
    return Profile(
        float32_units=units,
        saturates=not has_inf_nan,
        missing_dtypes=() if has_bfloat16 else ("bfloat16",),
        casts_to_float64=False,
        int32_indices=True,
        unchecked_ops=("nll_loss", "cross_entropy"),
        # Private formats are refused op by op, whatever else runs.
        limits=(r"do not support internal format",),
        errors=_ERRORS,
        poisoning_errors=_DEAD_QUEUE,
        warns_of_each_kernel=True,
        compiles="everything" if settings.get("jit_compile") == "true" else "private formats",
    )


def detect_fallback(printed: str) -> str | None:
    warning = _FALLBACK.search(printed)
    if warning is None:
        return None
    named = re.search(r"aten::[\w.]+", warning[0])
    return named[0] if named else "an op"
