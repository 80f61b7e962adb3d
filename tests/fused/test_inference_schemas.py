"""Names, order and defaults, against those that op-plugin declares for each op."""

import inspect

import pytest

from npufuzz.sim import fused_caches, fused_inference
from npufuzz_strategies.generate.schemas import schema_of
from npufuzz_strategies.registry import catalogue

NO_BAND = 2147483647
TENSORS = dict.fromkeys
# The required parameters, and then the optional ones that we use, in op-plugin's order.
DECLARED = {
    "npu_fused_infer_attention_score": (
        "query key value",
        TENSORS(["atten_mask", "actual_seq_lengths", "actual_seq_lengths_kv", "block_table"])
        | {"num_heads": 1, "scale": 1.0, "pre_tokens": NO_BAND, "next_tokens": NO_BAND}
        | {"input_layout": "BSH", "num_key_value_heads": 0, "sparse_mode": 0, "inner_precise": 0}
        | {"block_size": 0, "softmax_lse_flag": False},
    ),
    "npu_fused_infer_attention_score_v2": (
        "query key value",
        TENSORS(["atten_mask", "actual_seq_qlen", "actual_seq_kvlen", "block_table"])
        | {"num_query_heads": 1, "num_key_value_heads": 0, "softmax_scale": 1.0}
        | {"pre_tokens": NO_BAND, "next_tokens": NO_BAND, "input_layout": "BSH", "sparse_mode": 0}
        | {"block_size": 0, "inner_precise": 0, "return_softmax_lse": False},
    ),
    "_npu_paged_attention": (
        "query key_cache value_cache num_kv_heads num_heads scale_value block_table "
        "context_lens out",
        {},
    ),
    "npu_scatter_pa_kv_cache": (
        "key value key_cache value_cache slot_mapping",
        {"cache_mode": "PA_NZ"},
    ),
    "npu_gather_pa_kv_cache": (
        "key_cache value_cache block_tables seq_lens key value",
        {"seq_offset": None, "is_seq_lens_cumsum": False},
    ),
    "npu_moe_token_unpermute": ("permuted_tokens sorted_indices", {"probs": None}),
}
# The stand-in also takes these, which are never drawn.
ONLY_TAKEN = {
    "_npu_paged_attention": {"workspace": None},
    "npu_moe_token_unpermute": {"padded_mode": False, "restore_shape": None},
}


def parameters(function):
    return [(each.name, each.default) for each in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", DECLARED)
def test_the_reference_the_stand_in_and_the_draws_have_the_declared_parameters(name):
    required, optional = DECLARED[name]
    declared = [*((each, inspect.Parameter.empty) for each in required.split()), *optional.items()]
    assert parameters(catalogue()[name].reference) == declared
    stand_in = (vars(fused_caches) | vars(fused_inference))[name]
    assert parameters(stand_in) == [*declared, *ONLY_TAKEN.get(name, {}).items()]
    schema = schema_of(name)
    assert (list(schema.positional), set(schema.keywords)) == (required.split(), set(optional))
