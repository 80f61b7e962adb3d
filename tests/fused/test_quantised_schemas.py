"""The parameters of the fused products and quantisers, against torch_npu's own schemas."""

import inspect

import pytest

from npufuzz.sim import fused_block_quant, fused_matmuls, fused_mx_quant
from npufuzz_strategies.generate.schemas import schema_of
from npufuzz_strategies.registry import catalogue

SIMULATED = vars(fused_matmuls) | vars(fused_block_quant) | vars(fused_mx_quant)


def optional(names):
    return dict.fromkeys(names.split())


# From op_plugin_functions.yaml: the positional parameters, then the keywords with their defaults.
UPSTREAM = {
    "npu_grouped_matmul": (
        "x weight",
        optional("bias scale offset antiquant_scale antiquant_offset per_token_scale group_list")
        | optional("activation_input activation_quant_scale activation_quant_offset")
        | {"split_item": 0, "group_type": None, "group_list_type": 0, "act_type": 0}
        | optional("tuning_config output_dtype x_dtype weight_dtype")
        | optional("scale_dtype per_token_scale_dtype"),
    ),
    "npu_quant_matmul": (
        "x1 x2 scale",
        optional("offset pertoken_scale bias output_dtype x1_dtype x2_dtype")
        | optional("pertoken_scale_dtype scale_dtype group_sizes y_scale"),
    ),
    "npu_transpose_batchmatmul": (
        "input weight",
        optional("bias scale perm_x1 perm_x2 perm_y") | {"batch_split_factor": 1},
    ),
    "npu_dynamic_block_quant": (
        "x",
        {"min_scale": 0.0, "round_mode": "rint", "dst_type": 1}
        | {"row_block_size": 1, "col_block_size": 128, "dst_type_max": 0.0},
    ),
    "npu_dynamic_mx_quant": (
        "input",
        {"axis": -1, "round_mode": "rint", "dst_type": 296, "block_size": 32}
        | {"scale_alg": 0, "dst_type_max": 0.0, "max_low_bound": 0.0},
    ),
    "npu_grouped_dynamic_mx_quant": (
        "x group_index",
        {"round_mode": "rint", "dst_type": 23, "blocksize": 32}
        | {"scale_alg": 0, "dst_type_max": 0.0},
    ),
    "npu_dynamic_mx_quant_with_dual_axis": (
        "input",
        {"round_mode": "rint", "dst_type": 296, "scale_alg": 0, "dst_type_max": 0.0},
    ),
}


def parameters(function):
    own = inspect.signature(function).parameters.values()
    positional = [each.name for each in own if each.kind is each.POSITIONAL_OR_KEYWORD]
    return positional, [(each.name, each.default) for each in own if each.kind is each.KEYWORD_ONLY]


@pytest.mark.parametrize("op", UPSTREAM)
def test_the_software_npu_has_the_whole_schema(op):
    positional, keywords = UPSTREAM[op]
    assert parameters(SIMULATED[op]) == (positional.split(), list(keywords.items()))


@pytest.mark.parametrize("op", UPSTREAM)
def test_the_reference_and_the_draws_keep_to_the_schema(op):
    (positional, keywords), schema = UPSTREAM[op], schema_of(op)
    own_positional, own_keywords = parameters(catalogue()[op].reference)
    assert own_positional == list(schema.positional) == positional.split()
    assert own_keywords == [each for each in keywords.items() if each[0] in dict(own_keywords)]
    assert schema.keywords.keys() <= dict(own_keywords).keys()
