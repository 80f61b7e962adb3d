"""The calls that torch_npu hands to the CPU without a warning, and those outside its manual."""

from npufuzz.common.model.call_rules import CallRule, Operand, RuledCall

_BILINEAR, _BICUBIC = "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"
_MOST_SHRINKING = 50
_LEAST_SHRINKING_IN_BACKWARD = {_BILINEAR: 0.02, _BICUBIC: 0.03}
_LONGEST_BICUBIC_GRADIENT = 8192
_ROTARY_WIDTH, _MOST_ROTARY_BROADCAST = 128, 1024
_LEAST_ROW_BYTES = 32


def host_calls(*, is_950: bool, resizes: bool, jit: bool) -> tuple[CallRule, ...]:
    """`resizes` says that the chip has antialiasing kernels."""
    ran = "runs on the host without a warning"
    rules = [
        CallRule(
            ("scatter_reduce",),
            f"scatter_reduce {ran}",
            _has_no_out if is_950 else _is_no_float32_scatter_sum,
        ),
        CallRule(
            ("var", "std", "var_mean", "std_mean"),
            f"a variance with a fractional correction {ran}",
            _has_fractional_correction,
        ),
    ]
    resizing = (_BILINEAR, _BICUBIC), f"an antialiased resize {ran}"
    rules.append(CallRule(*resizing, _resizes_too_far) if resizes else CallRule(*resizing))
    if not is_950:
        holds = _has_a_number if jit else _has_a_number_and_a_format
        rules.append(CallRule(("isin",), f"the legacy isin of a number {ran}", holds))
    return tuple(rules)


def unpromised_calls(*, is_950: bool, is_310p: bool, all_legacy: bool) -> tuple[CallRule, ...]:
    """`all_legacy` says that npu_rotary_mul takes its legacy kernel in any format."""
    rules = []
    if not is_950:
        reason = "its legacy kernel takes only rank 4, half mode, 128 columns and one row of angles"
        holds = _is_beyond_legacy_rotary if all_legacy else _is_private_beyond_legacy_rotary
        rules.append(CallRule(("npu_rotary_mul",), reason, holds))
    if is_310p:
        reason = f"this chip needs a last axis of {_LEAST_ROW_BYTES} bytes or more"
        rules.append(CallRule(("npu_rms_norm",), reason, _has_short_rows))
    return tuple(rules)


def _has_no_out(call: RuledCall) -> bool:
    return call.variant != "out"


def _is_no_float32_scatter_sum(call: RuledCall) -> bool:
    given = call.arguments
    sums = given.get("reduce") == "sum" and given.get("include_self", True)
    return _has_no_out(call) and not (sums and call.results[0].dtype == "float32")


def _has_fractional_correction(call: RuledCall) -> bool:
    return (call.arguments.get("correction") or 0) % 1 != 0


def _resizes_too_far(call: RuledCall) -> bool:
    before, after = call.arguments["input"].shape[-2:], call.results[0].shape[-2:]
    ratios = [old / max(new, 1) for old, new in zip(before, after, strict=True)]
    factor = call.arguments.get("scale_factor")
    if factor and not call.arguments.get("recompute_scale_factor"):
        ratios = [1 / each for each in (factor if isinstance(factor, tuple) else (factor,))]
    if max(ratios) > _MOST_SHRINKING:
        return True
    too_long = call.op == _BICUBIC and max(after) > _LONGEST_BICUBIC_GRADIENT
    too_large = min(ratios) < _LEAST_SHRINKING_IN_BACKWARD[call.op]
    return call.variant == "backward" and (too_long or too_large)


def _has_a_number(call: RuledCall) -> bool:
    return not all(
        isinstance(call.arguments.get(k), Operand) for k in ("elements", "test_elements")
    )


def _has_a_number_and_a_format(call: RuledCall) -> bool:
    return call.private and _has_a_number(call)


def _is_beyond_legacy_rotary(call: RuledCall) -> bool:
    shape, angles = call.arguments["input"].shape, call.arguments["r1"].shape
    if len(shape) != 4 or call.arguments.get("rotary_mode", "half") != "half":
        return True
    varying, broadcast = 0, 1
    for size, own in zip(shape[:-1], angles, strict=False):
        varying, broadcast = varying + (own > 1), broadcast * size // own
    return shape[-1] != _ROTARY_WIDTH or varying > 1 or broadcast > _MOST_ROTARY_BROADCAST


def _is_private_beyond_legacy_rotary(call: RuledCall) -> bool:
    return call.private and _is_beyond_legacy_rotary(call)


def _has_short_rows(call: RuledCall) -> bool:
    input: Operand = call.arguments["input"]
    return input.shape[-1] * (4 if input.dtype == "float32" else 2) < _LEAST_ROW_BYTES
