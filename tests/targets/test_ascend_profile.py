import pytest

from npufuzz.common.model.error_text import normalised, shortened
from npufuzz.worker.targets.eager.ascend_profile import ascend_profile, detect_fallback


def profile(chip="Ascend910B3", **settings):
    return ascend_profile(chip, settings, has_bfloat16=True, has_inf_nan=True)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("ACL stream synchronize failed, error code:507035 ERR00100", "fault"),
        ("npuSynchronizeDevice, error code is 507015", "fault"),
        *((f"error code is {code}", "fault") for code in (507013, 507036, 507042, 507046, 507049)),
        ("reason=[hbm Multi-bit ECC error]", "fault"),
        ("aclrtSetDevice failed, error code is 507033", "error"),
        ("EZ9999 the DDR address of the MTE instruction is out of range; not supported", "fault"),
        ("NPU out of memory. Tried to allocate 2 GiB", "memory"),
        (
            "call aclnnAdd failed, error code is 161002 self not implemented for DT_DOUBLE",
            "unsupported",
        ),
        ("Current operator aclnnX do not support internal format. ERR01007", "unsupported"),
        ("call aclnnMm failed, error code is 561002, this tiling is not supported", "error"),
        ("EZ9999: Inner Error! ERR00100 PTA call acl api failed", "error"),
    ],
)
def test_errors_are_classed_by_their_text(message, expected):
    assert profile().classify(f"RuntimeError: {message}") == expected


@pytest.mark.parametrize(
    ("chip", "settings", "units"),
    [
        ("Ascend910B", {}, {"matmul": "float16", "conv": "float16"}),
        ("Ascend910ProA", {}, {"matmul": "float16", "conv": "float16"}),
        ("Ascend310P3", {}, {"matmul": "float16", "conv": "float16"}),
        ("Ascend910A", {"precision_mode": "must_keep_origin_dtype"}, {}),
        ("Ascend910B1", {"conv_hf32": "true", "matmul_hf32": "false"}, {"conv": "tf32"}),
        ("Ascend910_9391", {"matmul_hf32": "true"}, {"matmul": "tf32"}),
    ],
)
def test_the_chip_and_its_settings_decide_float32_precision(chip, settings, units):
    assert profile(chip, **settings).float32_units == units


@pytest.mark.parametrize(
    ("printed", "op"),
    [
        (
            "CAUTION: The operator 'aten::sort.stable' ... will fall back to run on the CPU.",
            "aten::sort.stable",
        ),
        ("Warning: this logit will fallback to run on the CPU.", "an op"),
        ("Warning: the nanmedian kernel is running on CPU.", "an op"),
        ("Warning: kernel [ArgSort] is running on AiCpu.", None),
    ],
)
def test_fallback_warnings_are_recognised(printed, op):
    assert detect_fallback(printed) == op


def test_an_asynchronous_error_keeps_its_cause():
    advice = "please set ASCEND_LAUNCH_BLOCKING=1 for a better stacktrace. " * 9
    error = f"RuntimeError: current working operator name is aclnnMm.\n{advice}\nEZ1001: bad k"
    assert profile().poisons(error)
    assert shortened(error).endswith("aclnnMm. EZ1001: bad k")


def test_one_error_has_one_key_across_ops_sizes_and_processes():
    first = "call aclnnMm failed: shape [1, 20] [ERROR] 2026-01-02-03:04:05 (PID:1, Device:0)"
    second = "call aclnnAddmm failed: shape [7] [ERROR] 2026-05-06-07:08:09 (PID:22, Device:3)"
    assert normalised(shortened(first)) == normalised(shortened(second))
    assert normalised("no kernel for float16") != normalised("no kernel for float64")
