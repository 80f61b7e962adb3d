from dataclasses import replace

import pytest

from npufuzz.common.model.target import TargetInfo
from npufuzz.worker.execution.target import Job
from npufuzz.worker.executor.ruled_calls import ruling
from npufuzz.worker.oracle.reference import Reference
from npufuzz.worker.targets.eager.ascend import Ascend
from npufuzz.worker.targets.eager.ascend_profile import ascend_profile
from npufuzz.worker.targets.eager.copies import refusal
from npufuzz_strategies.model.case import Case, Ref, Step, Tensor

A2, OLD, INFERENCE, NEWEST = "Ascend910B3", "Ascend910A", "Ascend310P3", "Ascend950PR"
X, Y = Ref("x"), Ref("y")


def profile(chip, **settings):
    return ascend_profile(chip, settings, has_bfloat16=True, has_inf_nan=True)


def info(chip, **settings):
    names = {"name": "npu", "key": "npu", "device_type": "npu"}
    return TargetInfo(**names, device=chip, versions={}, profile=profile(chip, **settings))


def case(op, x, y=None, args=None, **kwargs):
    tensors = {"x": x} if y is None else {"x": x, "y": y}
    return Case(tensors, (Step(op, args or tuple(map(Ref, tensors)), kwargs),))


def is_ruled(rules, case):
    return ruling(rules, Job(case, {}, Reference(case).outputs)) is not None


def scatter(dtype, **kwargs):
    tensors = Tensor((2,), dtype), Tensor((2,), "int64")
    return case("scatter_reduce", *tensors, (X, 0, Y, X), **kwargs)


def resize(width, **kwargs):
    x = Tensor((1, 1, 2, width), "float32")
    return case("_upsample_bilinear2d_aa", x, mode="bilinear", antialias=True, **kwargs)


def rotary(shape, angles, format=None, **kwargs):
    x, y = Tensor(shape, "float32", format=format), Tensor(angles, "float32")
    return case("npu_rotary_mul", x, y, (X, Y, Y), **kwargs)


@pytest.mark.parametrize(
    ("chip", "case", "on_host"),
    [
        (A2, scatter("float32", reduce="sum"), False),
        (A2, scatter("float16", reduce="sum"), True),
        (A2, scatter("float32", reduce="amax"), True),
        (A2, scatter("float32", reduce="sum", include_self=False), True),
        (NEWEST, scatter("float32", reduce="sum"), True),
        (A2, resize(100, size=2), False),
        (A2, resize(102, size=2), True),
        (A2, resize(128, scale_factor=(1.0, 1 / 64)), True),
        (OLD, resize(4, size=2), True),
        (A2, case("var", Tensor((4,), "float32"), correction=2), False),
        (A2, case("var", Tensor((4,), "float32"), correction=0.5), True),
        (A2, case("isin", Tensor((4,), "int32"), args=(X, 1)), False),
        (A2, case("isin", Tensor((4,), "int32", format="NC1HWC0"), args=(X, 1)), True),
    ],
)
def test_calls_that_run_on_the_host_in_silence(chip, case, on_host):
    assert is_ruled(profile(chip).host_calls, case) == on_host


@pytest.mark.parametrize(
    ("chip", "case", "promised"),
    [
        (A2, rotary((3, 2, 4), (3, 1, 4)), True),
        (A2, rotary((3, 2, 128), (3, 1, 128), "FRACTAL_NZ"), False),
        (A2, rotary((1, 2, 3, 128), (1, 1, 3, 128), "FRACTAL_NZ"), True),
        (NEWEST, rotary((3, 2, 4), (3, 1, 4), "FRACTAL_NZ"), True),
        (OLD, rotary((1, 2, 3, 64), (1, 1, 3, 64)), False),
        (OLD, rotary((1, 2, 3, 128), (1, 2, 3, 128)), False),
        (OLD, rotary((1, 2, 3, 128), (1, 1, 3, 128), rotary_mode="interleave"), False),
        (INFERENCE, case("npu_rms_norm", Tensor((2, 8), "float32"), Tensor((8,), "float32")), True),
        (
            INFERENCE,
            case("npu_rms_norm", Tensor((2, 8), "float16"), Tensor((8,), "float16")),
            False,
        ),
    ],
)
def test_calls_outside_the_manual(chip, case, promised):
    assert is_ruled(profile(chip).unpromised_calls, case) != promised


def test_a_rule_sees_the_results_of_earlier_steps():
    steps = Step("abs", (X,), results=("y",)), Step("var", (Y,), {"correction": 0.5})
    assert is_ruled(profile(A2).host_calls, Case({"x": Tensor((4,), "float32")}, steps))


def test_legacy_kernels_get_time_to_compile():
    convolution, softmax = (
        case(op, Tensor((1,), "float32")) for op in ("conv2d", "npu_scaled_masked_softmax")
    )
    assert not info(A2, allow_internal_format="auto").compiles(convolution)
    assert info(A2, allow_internal_format="true").compiles(convolution)
    assert info(A2).compiles(softmax) and not info(NEWEST).compiles(softmax)


@pytest.mark.parametrize(("upstream", "refused"), [("float32", True), ("float64", False)])
def test_no_gradient_is_widened_to_float64(upstream, refused):
    x = Tensor((2,), "float64", requires_grad=True)
    step = Step("sum", (X,), variant="backward", upstream=("y",))
    assert bool(refusal(Case({"x": x, "y": Tensor((), upstream)}, (step,)), info(A2))) == refused


def test_a_script_sets_the_switch_as_its_case_had_it():
    plain = Tensor((2, 2), "float16")
    for recorded, x, expected in (
        ("auto", plain, "false"),
        ("auto", replace(plain, format="FRACTAL_NZ"), "true"),
        ("true", plain, "true"),
    ):
        settings = Ascend(name="npu").settings_for(
            case("abs", x), {"allow_internal_format": recorded}
        )
        assert settings == {"allow_internal_format": expected}
