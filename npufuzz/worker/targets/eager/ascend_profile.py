"""What Ascend chips legitimately do, and what torch_npu's messages mean."""

import re
from collections.abc import Mapping
from typing import Literal

from npufuzz.common.model.ascend_calls import host_calls, unpromised_calls
from npufuzz.common.model.profile import MIXED_DEVICES, ErrorClass, Profile

# ERR00100 wraps nearly every CANN failure, so errors are told apart by their text.
_ERRORS: tuple[tuple[str, ErrorClass], ...] = (
    (r"error code( is |:\s*)5070(1[13-8]|3[4-6]|4[2-689]|50)\b", "fault"),
    (r"aivec error|aicore error|MTE instruction is out of range", "fault"),
    (r"UCE ERROR|(?i:multi.bit ECC error)", "fault"),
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
_OLD_CHIP = re.compile(r"Ascend(910(Pro|Premium)?[AB]\b|310P)")
# The last two may be 3-D, which stays with aclnn. They then only get more time than they need.
_CONVOLUTIONS: tuple[str, ...] = ("conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d")
_CONVOLUTIONS += ("convolution", "convolution_backward")


def ascend_profile(
    chip: str, settings: Mapping[str, str], *, has_bfloat16: bool, has_inf_nan: bool
) -> Profile:
    units: dict[str, Literal["tf32", "float16"]] = {}
    is_old, jit = bool(_OLD_CHIP.match(chip)), settings.get("jit_compile") == "true"
    is_310p, is_950 = chip.startswith("Ascend310P"), chip.startswith("Ascend950")
    resizes = not (is_old or chip.startswith("Ascend310"))
    compiled = _CONVOLUTIONS if settings.get("allow_internal_format") == "true" else ()
    compiled += ("npu_scaled_masked_softmax",) * (not is_950) + ("npu_rotary_mul",) * is_old
    narrowing = "allow_fp32_to_fp16" if is_old else None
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
        unpromised_calls=unpromised_calls(is_950=is_950, is_310p=is_310p, all_legacy=is_old or jit),
        host_calls=host_calls(is_950=is_950, resizes=resizes, jit=jit),
        undefined_results={"npu_add_rms_norm": (1,)} if is_310p else {},
        errors=_ERRORS,
        poisoning_errors=_DEAD_QUEUE,
        warns_of_each_kernel=True,
        compiles="everything" if jit else "private formats",
        compiled_ops=compiled,
    )


def detect_fallback(printed: str) -> str | None:
    warning = _FALLBACK.search(printed)
    if warning is None:
        return None
    named = re.search(r"aten::[\w.]+", warning[0])
    return named[0] if named else "an op"
