"""The references of the fused products, against NumPy and against values worked out by hand."""

import numpy as np
import pytest
import torch

from npufuzz_strategies.ops.ascend_grouped_matmul import plain_grouped_matmul
from npufuzz_strategies.ops.ascend_matmuls import plain_quant_matmul, plain_transpose_batchmatmul

OWNERS = [0, 0, 2, 2, 2]
GROUPINGS = [
    {"group_list": (2, 2, 5, 5)},
    {"group_list": torch.tensor([2, 2, 5, 5])},
    {"group_list": torch.tensor([2, 0, 3, 0]), "group_list_type": 1},
]
JOINED = {"group_type": 0, "split_item": 3}
BY_ROWS = JOINED | GROUPINGS[0]


def integers(*shape, dtype=torch.float16):
    return torch.tensor(np.random.default_rng(shape).integers(-4, 5, shape)).to(dtype)


def int8(values):
    return torch.tensor(values, dtype=torch.int8)


def by_owner(x, weight):
    return np.einsum("mk,mkn->mn", x.double().numpy(), weight.double().numpy()[OWNERS])


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_each_row_meets_the_weights_of_its_own_expert(grouping):
    x, weight, bias = integers(5, 3), integers(4, 3, 2), integers(4, 2)
    expected = (by_owner(x, weight) + bias.numpy()[OWNERS]).tolist()
    for weights, biases in ((weight,), (bias,)), (weight.unbind(), bias.unbind()):
        (y,) = plain_grouped_matmul((x,), weights, bias=biases, **JOINED, **grouping)
        assert (y.dtype, y.tolist()) == (torch.float16, expected)


def test_lists_of_inputs_and_of_results():
    x, weight = integers(5, 3), integers(4, 3, 2)
    expected, parts, used = by_owner(x, weight).tolist(), (x[:2], x[2:]), (weight[0], weight[2])
    assert [y.tolist() for y in plain_grouped_matmul(parts, used, **JOINED)] == [expected]
    apart = plain_grouped_matmul(parts, used, group_type=-1)
    older = plain_grouped_matmul((x,), used, group_list=(2, 5))
    for results in (apart, older):
        assert [y.tolist() for y in results] == [expected[:2], expected[2:]]


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_groups_along_the_inner_axis_give_the_gradient_of_the_weights(grouping):
    x, upstream = integers(5, 3).float(), integers(5, 2).float()
    weight = torch.zeros(4, 3, 2, requires_grad=True)
    (x[:, None] @ weight[OWNERS]).squeeze(1).backward(upstream)
    (y,) = plain_grouped_matmul((x.T,), (upstream,), group_type=2, split_item=3, **grouping)
    assert torch.equal(y, weight.grad)


def test_int8_groups_add_the_bias_and_then_scale():
    x, weight = integers(5, 3, dtype=torch.int8), integers(4, 3, 2, dtype=torch.int8)
    bias, scale = integers(4, 2, dtype=torch.int32), torch.arange(1.0, 9).view(4, 2) / 4
    per_token = torch.tensor([1, 2, 0.5, 4, 1])
    (y,) = plain_grouped_matmul(
        (x,),
        (weight,),
        bias=(bias,),
        scale=(scale,),
        per_token_scale=(per_token,),
        group_list=torch.tensor([[0, 2], [2, 3], [1, 0], [3, 0]]),
        group_list_type=2,
        act_type=1,
        output_dtype=torch.float16,
        **JOINED,
    )
    scaled = (by_owner(x, weight) + bias.numpy()[OWNERS]) * scale.numpy()[OWNERS]
    assert y.tolist() == np.maximum(scaled * per_token.numpy()[:, None], 0).tolist()


def test_int8_weights_are_shifted_and_then_scaled():
    step, zero = torch.tensor([[0.5]]).half(), torch.tensor([[1.0]]).half()
    options = {"antiquant_scale": (step,), "antiquant_offset": (zero,), "group_list": (1,)}
    x = torch.tensor([[2, 1]]).half()
    (y,) = plain_grouped_matmul((x,), (int8([[[127], [-3]]]),), **JOINED, **options)
    assert y.tolist() == [[127]]


@pytest.mark.parametrize(
    "change",
    [
        {"group_list": (2, 2, 4, 4)},
        {"group_list": (3, 2, 5, 5)},
        {"group_list": (2, 5)},
        {"group_list": None},
        {"group_type": None},
        {"split_item": 0},
        {"act_type": 1},
        {"bias": (integers(4, 2).float(),)},
        {"bias": (integers(2),)},
        {"output_dtype": torch.float32},
    ],
)
def test_a_grouped_product_outside_the_manual_is_refused(change):
    with pytest.raises((ValueError, RuntimeError)):
        plain_grouped_matmul((integers(5, 3),), (integers(4, 3, 2),), **BY_ROWS | change)


X1, X2 = int8([[127, -128], [1, 2]]), int8([[2, 1], [1, -1]])  # Their product: 126, 255, 4, -1.


@pytest.mark.parametrize(
    ("scale", "options", "expected"),
    [
        ([0.25, 1], {}, [[32, 127], [1, -1]]),
        ([0.25, 1], {"offset": torch.tensor([-9.75])}, [[22, 127], [-9, -11]]),
        # Only the bits that are cut off would lift 0.5 over the tie.
        ([0.125 + 2**-15], {}, [[16, 32], [0, 0]]),
        (
            [1],
            {"bias": torch.tensor([4, 0]).int(), "output_dtype": torch.int32},
            [[130, 255], [8, -1]],
        ),
        (
            [0.5],
            {"bias": torch.tensor([4, 1]).int(), "output_dtype": torch.float16},
            [[65, 128], [4, 0]],
        ),
        (
            [0.5, 1],
            {
                "bias": torch.tensor([4.0, 1]),
                "pertoken_scale": torch.tensor([1.0, 3]),
                "output_dtype": torch.bfloat16,
            },
            [[67, 256], [10, -2]],
        ),
    ],
)
def test_known_int8_products(scale, options, expected):
    y = plain_quant_matmul(X1, X2, torch.tensor(scale).float(), **options)
    assert (y.dtype, y.tolist()) == (options.get("output_dtype", torch.int8), expected)


def test_an_int8_sum_stays_exact_past_float32():
    x = torch.full((2, 1, 4097), 127, dtype=torch.int8)
    y = plain_quant_matmul(x, x[0].T, torch.ones(1), output_dtype=torch.int32)
    assert y.tolist() == [[[4097 * 127**2]]] * 2


@pytest.mark.parametrize(
    "options",
    [
        {"pertoken_scale": torch.ones(2)},
        {"bias": torch.ones(2)},
        {"bias": torch.ones(2), "output_dtype": torch.float16},
        {"bias": torch.ones(1, 1, 2).int()},
        {"offset": torch.ones(2), "output_dtype": torch.float16},
        {"output_dtype": torch.float32},
    ],
)
def test_an_int8_product_outside_the_manual_is_refused(options):
    with pytest.raises(ValueError, match="does not promise"):
        plain_quant_matmul(X1, X2, torch.ones(2), **options)


def test_transposed_batches_and_their_split():
    x, weight = integers(4, 3, 16), integers(4, 16, 32)
    each = [a.double().numpy() @ b.double().numpy() for a, b in zip(x, weight, strict=True)]
    expected = np.stack(each, 1).tolist()
    assert plain_transpose_batchmatmul(x, weight).tolist() == expected
    swapped = plain_transpose_batchmatmul(x.transpose(0, 1), weight, perm_x1=(1, 0, 2))
    assert swapped.tolist() == expected
    halves = [np.hstack(each[:2]).tolist(), np.hstack(each[2:]).tolist()]
    assert plain_transpose_batchmatmul(x, weight, batch_split_factor=2).tolist() == halves


@pytest.mark.parametrize(
    ("inner", "columns", "options"),
    [
        (8, 16, {}),
        (16, 17, {}),
        (16, 16, {"perm_y": (0, 1, 2)}),
        (16, 16, {"batch_split_factor": 4}),
    ],
)
def test_transposed_batches_outside_the_manual_are_refused(inner, columns, options):
    with pytest.raises(ValueError, match="does not promise"):
        plain_transpose_batchmatmul(integers(2, 1, inner), integers(2, inner, columns), **options)
