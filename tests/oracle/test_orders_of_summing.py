"""Correct results that depend on how a sum inside the op is taken."""

import math

import pytest
import torch

from npufuzz_strategies.model.case import Case, Ref, Step, Symbol, Tensor
from npufuzz_strategies.torch_tensors import host_buffers
from tests.oracle.judging import label, vector
from tests.support import one_step

LAST = torch.tensor([-1])
BACKWARD = {"variant": "backward", "upstream": ("upstream",)}


def test_a_mean_that_float32_holds_may_come_from_a_rounded_total():
    input = vector(1000.07367, 1000.08075, 1001.18115, requires_grad=True)
    case = one_step("std", {"input": input, "upstream": Tensor((), "float32", (1.0,))}, **BACKWARD)

    def last_is(value):
        return label(case, lambda gradient: gradient.index_fill(0, LAST, value), place=1)

    assert last_is(0.5772935) is None
    assert last_is(0.576) is not None


@pytest.mark.parametrize(("weight", "expected"), [(3.64e19, None), (2e19, "range")])
def test_a_gradient_may_overflow_only_where_some_order_of_its_sum_does(weight, expected):
    tensors = {
        "input": vector(3.78e18, -3.32e18, -2.69e18, 3.42e18, requires_grad=True),
        "weight": vector(*[weight] * 4),
        "upstream": vector(1.95, 0.58, 0.76, -1.74),
    }
    options = {"normalized_shape": (4,), "weight": Ref("weight"), **BACKWARD}
    case = one_step("rms_norm", tensors, positional=["input"], **options)
    assert label(case, [math.nan] * 4, place=1) == expected


@pytest.mark.parametrize(("size", "expected"), [(2e38, None), (2e30, "range")])
def test_the_same_holds_in_the_kernel_of_a_gradient(size, expected):
    tensors = {"gradient": vector(size, -size, size, 0), "output": vector(1, 1, 1, 2**-10)}
    case = one_step("_softmax_backward_data", tensors, dim=0, input_dtype=Symbol("float32"))
    assert label(case, lambda got: got.index_fill(0, LAST, math.inf)) == expected


def test_a_result_is_rounded_after_its_weights_were():
    tensors = {
        "x": Tensor((1, 3), "bfloat16", (215.0, 165.0, 195.0)),
        "weight": Tensor((1, 3, 1), "int8", (74, -110, -11)),
        "scale": Tensor((1, 1), "bfloat16", (0.00687,)),
        "offset": Tensor((1, 1), "bfloat16", (7.62,)),
    }
    options = {"group_type": 0, "group_list": (1,), "split_item": 2}
    options |= {"antiquant_scale": (Ref("scale"),), "antiquant_offset": (Ref("offset"),)}
    case = Case(tensors, (Step("npu_grouped_matmul", ((Ref("x"),), (Ref("weight"),)), options),))
    x, weight, scale, offset = host_buffers(case).values()
    restored = (weight[0].bfloat16() + offset) * scale
    got = (x.double() @ restored.double()).bfloat16()
    assert label(case, lambda _: got) is None
    assert label(case, lambda _: got * 1.1) is not None
