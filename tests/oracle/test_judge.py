import math
from dataclasses import replace
from random import Random

import pytest
import torch

from npufuzz.common.model.profile import Profile
from npufuzz.worker.execution.target import Observation
from npufuzz.worker.oracle.judge import Judgement
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.generate.value_distributions import draw_recipe
from npufuzz_strategies.model.case import Case, Recipe, Ref, Step, Tensor, View
from npufuzz_strategies.spec.backend import Backend
from npufuzz_strategies.spec.choices import Choices
from tests.oracle.judging import judge, label, of, vector
from tests.support import one_step


def test_no_share_of_elements_is_waived():
    case = one_step("exp", {"input": Tensor((100_000,), "float32", Recipe("uniform", 0, 1))})
    failure = judge(case, lambda t: t.index_fill_(0, torch.tensor([777]), 9)).failure
    assert (failure.kind, failure.spot.index) == ("wrong_value", (777,))


def test_an_index_after_a_rounding_may_go_either_way():
    def chain(first):
        steps = Step(first, (Ref("x"),), results=("y",)), Step("max", (Ref("y"),), {"dim": 0})
        return Case({"x": vector(8.0, 8.5)}, steps)

    assert label(chain("tanh"), lambda index: 1 - index, place=2) is None
    assert label(chain("abs"), lambda index: 1 - index, place=2) == "wrong"


def test_a_chain_goes_on_from_a_result_that_is_as_far_off_as_the_cpus():
    steps = (
        Step("trunc", (Ref("input"),), results=("whole",)),
        Step("sinc", (Ref("whole"),), results=("nearly_0",)),
        Step("sin", (Ref("nearly_0"),)),
    )
    case = Case({"input": vector(2.5)}, steps)
    assert label(case, lambda got: got * 1.001, place=2) is None
    assert label(case, lambda got: got * 100, place=2) is not None


def test_writes_that_compete_through_an_expanded_index_may_land_in_any_order():
    tensors = {
        "input": Tensor((2, 17), "float32", (0.0,)),
        "index": Tensor((2, 16), "int64", (1,), View((1, 0))),
        "src": Tensor((2, 16), "float32", (1.0,) * 16 + (2.0,) * 16),
    }
    case = one_step("scatter", tensors, positional=["input", 0, "index", "src"])
    assert label(case, lambda got: got.clamp_max(1)) is None
    assert label(case, lambda got: got.clamp_min(1)) == "wrong"


def test_what_cancels_in_a_chain_may_be_exactly_zero():
    centred = Step("layer_norm", (Ref("x"),), {"normalized_shape": (5,)}, results=("y",))
    counted = Step("vector_norm", (Ref("y"),), {"ord": 0})
    case = Case({"x": vector(-2.0, 1.0, 0.0, 0.0, 1.0)}, (centred, counted))
    assert [label(case, count, place=1) for count in (3.0, 5.0, 50.0)] == [None, None, "wrong"]


def test_a_step_may_do_as_the_cpu_does_with_the_targets_earlier_result():
    centred = Step("layer_norm", (Ref("x"),), {"normalized_shape": (1,)}, results=("y",))
    scaled = Step("normalize", (Ref("y"),), {"dim": 0})
    reference = Reference(Case({"x": vector(3.643, dtype="float16")}, (centred, scaled)))

    def fails(*values):
        pairs = zip(reference.outputs, values, strict=True)
        outputs = [replace(each, tensor=torch.tensor([value]).half()) for each, value in pairs]
        return bool(Judgement(reference, Observation(outputs, {}, {}), Profile()).failure)

    # In float16, the least norm that it divides by is 0.
    assert (fails(0.0, math.nan), fails(2.0**-20, math.nan)) == (False, True)


def test_a_matrix_unit_rounds_equal_factors_alike():
    # 1 + 2^-11 loses its last bit, so that each pair of terms cancels.
    case = one_step(
        "mm",
        {
            "input": Tensor((1, 4096), "float32", (1 + 2.0**-11, -1.0) * 2048),
            "mat2": Tensor((4096, 1), "float32", (1.0,)),
        },
    )
    units = {"matmul": "tf32"}
    assert [label(case, [[got]], float32_units=units) for got in (0.0, 100.0)] == [None, "wrong"]
    assert label(case, [[0.0]]) is not None


def test_the_cpus_wrong_antialiasing_of_one_column_blames_no_target():
    def resized(width):
        image = {"input": Tensor((1, 1, 2, 2), "float32", (1.0, 1.0, 0.0, 0.0))}
        options = {"mode": "bilinear", "antialias": True, "size": (3, width)}
        return one_step("_upsample_bilinear2d_aa", image, **options)

    assert label(resized(1), [[[[1.0], [0.5], [0.0]]]]) is None
    assert label(resized(2), torch.ones_like) == "wrong"


def test_there_is_no_absolute_tolerance():
    assert label(of("exp", -30.0), [0.0]) is not None


def test_integers_and_exact_ops_allow_nothing():
    assert label(of("abs", 100000, dtype="int64"), [100001]) == "wrong"
    assert label(of("abs", 1.0), [1 + 2**-23]) == "wrong"
    assert label(of("exp", 0.0), [1 + 2**-23]) is None


def test_shape_and_dtype_are_exact():
    assert judge(of("abs", 1.0), lambda t: t[0]).failure.kind == "wrong_shape"
    assert judge(of("abs", 1.0), lambda t: t.half()).failure.kind == "wrong_dtype"


def test_zeros_of_either_sign_and_nans_are_equal():
    assert label(of("relu", -0.0, math.nan), [0.0, math.nan]) is None


def test_cancellation_widens_the_bound_only_so_far():
    case = of("sum", 1e6, 0.3, -1e6)
    assert label(case, 0.25) is None
    assert label(case, 50.0) is not None


def test_minor_labels():
    assert label(of("exp", 1.0), [math.e * (1 + 2**-13)]) == "inaccurate"
    assert label(of("clamp", math.inf, min=0), [0.0]) == "special"
    assert label(of("sqrt", 1e30), [0.0]) == "range"
    assert label(of("sqrt", 4.0), [0.0]) == "wrong"


def test_float64_is_held_to_its_own_precision():
    assert label(of("exp", 1.0, dtype="float64"), lambda t: t.float().double()) == "inaccurate"


def test_flushed_subnormals_pass():
    assert label(of("sqrt", 1e-40), [0.0]) is None
    assert label(of("sqrt", 1e-6, dtype="float16"), [0.0]) is not None


def test_overflow_that_depends_on_order_is_masked():
    assert label(of("sum", 3e38, -3e38, 3e38, -3e38), math.nan) is None
    assert label(of("sum", 3e4, -3e4, 3e4, -3e4), math.nan) == "wrong"


def test_the_cpu_can_be_the_wrong_side():
    tensors = {
        "input": Tensor((2, 1), "float16", (-40000.0,)),
        "target": Tensor((2,), "int64", (0,)),
    }
    case = one_step("nll_loss", tensors)
    right = judge(case, 40000.0)
    assert (right.failure, right.cpu_wrong) == (None, True)
    assert label(case, math.inf) == "range"
    assert label(case, math.inf, half_accumulators=True) is None


def test_a_profile_allows_reduced_precision_in_its_unit_only():
    tensors = {"input": vector(1.0003), "weight": Tensor((1, 1), "float32", (1.0,))}
    case = one_step("linear", tensors)
    assert label(case, [1.0]) == "inaccurate"
    assert label(case, [1.0], float32_units={"conv": "tf32"}) == "inaccurate"
    assert label(case, [1.0], float32_units={"matmul": "tf32"}) is None
    assert label(case, [1.1], float32_units={"matmul": "tf32"}) == "wrong"


def test_a_profile_allows_saturation():
    case = of("exp", 20.0, 1.0, dtype="float16")
    assert label(case, [65504.0, math.e]) is not None
    assert label(case, [65504.0, math.e], saturates=True) is None
    assert label(case, [65504.0, 3.0], saturates=True) == "wrong"


def test_a_gradient_may_follow_the_rounding_of_a_saved_output():
    tensors = {
        "input": vector(7.0, dtype="float16", requires_grad=True),
        "grad": vector(1.0, dtype="float16"),
    }
    case = one_step("sigmoid", tensors, variant="backward", upstream=("grad",))
    one_step_lower = torch.tensor(7.0).sigmoid().half().item() - 2**-11
    assert label(case, [one_step_lower * (1 - one_step_lower)], place=1) is None
    assert label(case, [0.02], place=1) == "wrong"


def test_ties_may_sort_in_any_order_unless_stable():
    assert label(of("sort", 5.0, 5.0, 1.0), [2, 1, 0], place=1) is None
    assert label(of("sort", 5.0, 5.0, 1.0), [2, 0, 0], place=1) == "wrong"
    assert label(of("sort", 5.0, 5.0, 1.0), [0, 1, 2], place=1) == "wrong"
    assert label(of("sort", 5.0, 5.0, 1.0, stable=True), [2, 1, 0], place=1) == "wrong"


def test_only_undefined_elements_are_masked():
    tensors = {
        "input": vector(0.0, 9.0),
        "index": vector(0, 0, dtype="int64"),
        "src": vector(1.0, 2.0),
    }
    case = one_step("scatter", tensors, positional=["input", 0, "index", "src"])
    assert label(case, [1.0, 9.0]) is None
    assert label(case, [1.0, 8.0]) == "wrong"


@pytest.mark.parametrize(
    ("variant", "element", "kind"),
    [
        ("functional", 0, "input_changed"),
        ("functional", 1, "out_of_bounds"),
        ("inplace", 0, None),
        ("inplace", 1, "out_of_bounds"),
    ],
)
def test_storage_changes(variant, element, kind):
    case = one_step("abs", {"input": vector(1.0, 2.0, view=View((2,)))}, variant=variant)
    after = Reference(case).buffers["input"]
    after[element] = 7
    failure = judge(case, lambda t: t, buffers={"input": after}).failure
    assert (failure and failure.kind) == kind


def test_a_quantised_output_may_differ_by_one_only_at_a_boundary():
    row = Tensor((1, 3), "float16", (127.0, 10.5, 20.125))
    case = one_step("npu_dynamic_quant", {"input": row})
    assert label(case, [[127, 11, 20]]) is None
    assert label(case, [[127, 12, 20]]) == label(case, [[127, 10, 21]]) == "wrong"


def test_flushed_subnormals_may_change_an_integer_result():
    assert label(of("count_nonzero", 1e-40, 1.0), 1) is None
    assert label(of("count_nonzero", 1e-30, 1.0), 1) == "wrong"


def test_an_infinity_is_not_taken_for_the_largest_number():
    assert label(of("nan_to_num", math.inf), [math.inf]) == "special"


def test_float64_does_not_share_the_cpus_trouble_with_strides():
    image = Tensor((1, 2, 1, 2), "float32", (1.0, 0.0, 2.0, 5.0), requires_grad=True)
    plain = Tensor((1, 2, 1, 2), "float32", (1.0, 3.0, 2.0, 7.0))
    right, strided = (
        one_step(
            "instance_norm",
            {"input": image, "grad": grad},
            eps=1.0,
            variant="backward",
            upstream=("grad",),
        )
        for grad in (plain, replace(plain, view=View((4, 1, 2, 2))))
    )
    assert label(strided, lambda _: Reference(right).outputs[-1].tensor, place=-1) is None


def test_a_gradient_at_nan_is_unspecified_but_its_neighbours_are_not():
    tensors = {"input": vector(math.nan, 1.0, requires_grad=True), "grad": vector(1.0, 1.0)}
    case = one_step("elu", tensors, variant="backward", upstream=("grad",))
    assert label(case, [1.0, 1.0], place=-1) is None
    assert label(case, [1.0, 2.0], place=-1) == "special"


@pytest.mark.filterwarnings("ignore:Using a target size")
def test_exact_terms_that_cancel_in_a_gradient_may_leave_a_rounding():
    tensors = {
        "input": Tensor((1,), "float32", (1.0,), requires_grad=True),
        "target": Tensor((6, 1), "float32", (0.0, 0.0, 0.0, 2.0, 2.0, 2.0)),
        "grad": Tensor((), "float32", (1.7915772,)),
    }
    step = Step("l1_loss", (Ref("input"), Ref("target")), {"reduction": "sum"}, "backward")
    case = Case(tensors, (replace(step, upstream=("grad",)),))
    assert label(case, [2.4e-7], place=1) is None
    assert label(case, [1e-4], place=1) is not None


def test_a_norm_may_scale_before_it_centres():
    def normalised(weight):
        tensors = {"input": Tensor((1, 1, 2), "float32", (1.0,)), "weight": vector(weight)}
        options = {"weight": Ref("weight"), "training": True}
        return Case(tensors, (Step("batch_norm", (Ref("input"),), options),))

    assert label(normalised(1e37), lambda t: t * math.nan) is None
    assert label(normalised(1e30), lambda t: t * math.nan) == "range"


def test_a_variance_taken_in_one_pass_is_caught_on_shifted_values():
    record = Backend(Random(0)).record
    values, _ = record(lambda draw: draw_recipe(Choices(draw), "shifted", "float32", 64))
    case = one_step("var", {"input": Tensor((64,), "float32", values)})
    x = Reference(case).buffers["input"]
    assert label(case, lambda _: ((x * x).sum() - x.sum() ** 2 / 64) / 63) is not None
    assert label(case, lambda _: (x - x.mean()).square().sum() / 63) is None


def test_a_target_may_round_near_a_cpu_that_misses_float64():
    tensors = {
        "input": vector(3.0, dtype="float64", requires_grad=True),
        "exponent": vector(-1.9757673),
        "grad": vector(1.0, dtype="float64"),
    }
    step = Step("pow", (Ref("input"), Ref("exponent")), {}, "backward", upstream=("grad",))
    case = Case(tensors, (step,))
    assert label(case, lambda t: t * (1 + 4e-15), place=1) is None
    assert label(case, lambda t: t * (1 + 1e-5), place=1) is not None


def test_an_integer_that_wraps_round_is_minor():
    operands = {"a": vector(100, 5, dtype="int8"), "b": vector(100, 5, dtype="int8")}
    assert label(one_step("add", operands), [127, 10]) == "range"
    assert label(one_step("add", operands), [127, 11]) == "wrong"
    operands = {"a": vector(-100, dtype="int8"), "b": vector(100, dtype="int8")}
    assert label(one_step("add", operands, alpha=2), [27]) == "range"


def test_infinity_for_nan_is_minor_and_a_number_is_not():
    assert label(of("erfinv", 2.0), [math.inf]) == "range"
    assert label(of("erfinv", 2.0), [1.0]) == "wrong"


def test_a_framework_may_choose_its_own_gradient_at_a_kink_and_nowhere_else():
    tensors = {"input": vector(0.0, 1.0, requires_grad=True), "grad": vector(1.0, 1.0)}
    case = one_step("relu", tensors, variant="backward", upstream=("grad",))
    assert label(case, [1.0, 1.0], place=1) == "wrong"
    assert label(case, [1.0, 1.0], place=1, own_subgradients=True) is None
    assert label(case, [0.0, 0.0], place=1, own_subgradients=True) == "wrong"
