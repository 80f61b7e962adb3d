"""torch_npu's attention for inference: prefill and decoding, with or without a cache in pages."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch

from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.ops.ascend import fused
from npufuzz_strategies.ops.ascend_inference_reference import (
    as_returned,
    causal_template,
    hidden_keys,
    padded_sequences,
    plain_fused_infer_attention_score,
    plain_fused_infer_attention_score_v2,
)
from npufuzz_strategies.ops.ascend_pages import (
    HALVES,
    around_pages,
    dense_nd,
    few,
    if_installed,
    needs_atlas_a2,
    page_table,
    ragged_lengths,
    torch_npu,
)
from npufuzz_strategies.ops.attention import attention_policy
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor

_NAMES_IN_V2 = {
    "actual_seq_lengths": "actual_seq_qlen",
    "actual_seq_lengths_kv": "actual_seq_kvlen",
    "num_heads": "num_query_heads",
    "scale": "softmax_scale",
    "softmax_lse_flag": "return_softmax_lse",
}
_NAMES_IN_V1 = {new: old for old, new in _NAMES_IN_V2.items()}


def run_inference(kernel: Any, tensors: Any, options: dict[str, Any]) -> Any:
    needs_atlas_a2(tensors[0])
    options = {name: dense_nd(x) if torch.is_tensor(x) else x for name, x in options.items()}
    if options.get("sparse_mode", 0) > 1 and options.get("atten_mask") is None:
        # It never varies, so a case does not hold its four million elements.
        options["atten_mask"] = causal_template().to(tensors[0].device)
    results = if_installed(kernel, *map(dense_nd, tensors), **options)
    # The second result is a placeholder unless it was asked for.
    wanted = options.get("softmax_lse_flag") or options.get("return_softmax_lse")
    return results if wanted else results[0]


def fused_infer_attention_score(*tensors: torch.Tensor, **options: Any) -> Any:
    return run_inference(torch_npu.npu_fused_infer_attention_score, tensors, options)


def fused_infer_attention_score_v2(*tensors: torch.Tensor, **options: Any) -> Any:
    return run_inference(torch_npu.npu_fused_infer_attention_score_v2, tensors, options)


def _sequences(*tensors: Any, **given: Any) -> tuple[tuple[torch.Tensor, ...], dict[str, Any]]:
    options = {_NAMES_IN_V1.get(name, name): each for name, each in given.items()}
    return padded_sequences(*tensors, **options), options


def _parts(*tensors: torch.Tensor, **given: Any) -> tuple[Any, ...]:
    (q, k, v, _, _), options = _sequences(*tensors, **given)
    return q, k, v, options.get("scale", 1.0), None, False


_ATTENTION = attention_policy(_parts)


def _undefined(*tensors: torch.Tensor, **given: Any) -> Any:
    """Rows of padding, and those that attend to nothing. Only an empty key promises zeros."""
    assert _ATTENTION.undefined
    if _ATTENTION.undefined(*tensors, **given):
        return True
    sequences, options = _sequences(*tensors, **given)
    q, k, _, rows, _ = sequences
    idle = hidden_keys(sequences, **options).all(-1, keepdim=True).expand_as(q)
    layout = options.get("input_layout", "BSH")
    return as_returned(idle & bool(k.numel()), idle[..., :1], layout, rows)


def _term(e: float, *tensors: torch.Tensor, **given: Any) -> list[float]:
    """The relative error of the weights' float32 sum is an absolute one in its logarithm."""
    assert _ATTENTION.term
    keys = _parts(*tensors, **given)[1].size(2)
    return [_ATTENTION.term(e, *tensors, **given), DTYPES["float32"].eps * (keys + 1)]


_SHARED: dict[str, Any] = {"params": "query key value", "dtypes": HALVES, "backward": False}
_POLICY = replace(_ATTENTION, undefined=_undefined, term=_term)


def _masking(draw: Draw, batch: int, queries: int, keys: int, *, packed: bool) -> dict[str, Any]:
    if packed:
        mode = draw.choice(None, 3, 3, 4 if queries > 1 else 3)
    else:
        mode = draw.choice(None, None, 1, 2, 3, 3, 4, 4) if queries > 1 and keys else None
    options: dict[str, Any] = {"sparse_mode": mode}
    if mode == 1 or (mode is None and not packed and keys and draw.chance(0.4)):
        rows = (queries,) if queries > 1 else (batch,)
        outer = draw.choice(rows, (1, queries), (1, 1, queries), (batch, 1, queries))
        dtype = draw.choice("bool", "bool", "uint8", "int8")
        options["atten_mask"] = tensor(*outer, keys, dtype=dtype, within=(0, 1))
    # The other modes must ignore a band.
    if mode == 4 or ((mode or "atten_mask" not in options) and draw.chance(0.1)):
        options["pre_tokens"] = draw.choice(draw.integer(0, keys), draw.integer(0, 3), 16, None)
        options["next_tokens"] = draw.choice(0, 0, 1, draw.integer(0, queries), None)
    if queries > 1 and not packed:
        options["inner_precise"] = draw.choice(None, None, None, 2)
    return options


def _padded_lengths(draw: Draw, batch: int, longest: int) -> tuple[int, ...] | None:
    # With one query in every sequence, a band would mean nothing.
    used = draw.choice(longest, draw.integer(min(longest, 2), longest))
    lengths = tuple(ragged_lengths(draw, batch, used))
    return draw.choice(None, None, lengths, lengths, lengths, (max(lengths),), (*lengths, longest))


def _inference_call(draw: Draw) -> Call:
    layout = draw.choice("BSH", "BNSD", "BSND", "TND", "BNSD", "TND", "BNSD_BSND")
    packed, paged = layout == "TND", draw.chance(0.4)
    keys = draw.size(least=1, most=2049, role="tokens")
    queries = 1
    if layout == "BNSD_BSND" or draw.chance(0.4 if paged and not packed else 0.8):
        queries = min(draw.size_apart_from(keys, least=2, role="tokens"), 257)
    batch, shared = few(draw, 2, 2, 3, 5), few(draw, 2, 2, 3, 8)
    heads = shared * few(draw, 2, 2, 3, 4, 7)
    width = 128 if packed else draw.factor(16, 16, 16, 32, 64, 80, 128, 256, 512)

    def shape(rows: int, heads: int) -> list[int]:
        sizes = {"B": batch, "N": heads, "S": rows, "T": rows, "D": width, "H": heads * width}
        return [sizes[axis] for axis in layout[:4]]

    options: dict[str, Any] = {}
    if packed:
        options["actual_seq_lengths"] = tuple(accumulate(ragged_lengths(draw, batch, queries)))
    elif queries > 1:
        options["actual_seq_lengths"] = _padded_lengths(draw, batch, queries)
    if paged:
        small = (16, 16, 32, 48) if packed or queries == 1 else ()
        page = draw.choice(*small, 128, draw.factor(128, 256, 384, 512))
        lengths = ragged_lengths(draw, batch, around_pages(draw, keys, page))
        table, pages = page_table(draw, lengths, page)
        by_head = (layout == "BNSD" or (packed and heads > shared)) and draw.flag()
        cache = [pages, shared, page, width] if by_head else [pages, page, shared * width]
        options.update(actual_seq_lengths_kv=tuple(lengths), block_table=table, block_size=page)
        keys = table.shape[1] * page
    elif packed:
        ends = options["actual_seq_lengths_kv"] = (*accumulate(ragged_lengths(draw, batch, keys)),)
        cache = shape(ends[-1], shared)
    else:
        keys = 0 if draw.chance(0.03) else keys
        options["actual_seq_lengths_kv"] = _padded_lengths(draw, batch, keys) if keys else None
        cache = shape(keys, shared)
    rows = options["actual_seq_lengths"][-1] if packed else queries
    return call(
        tensor(*shape(rows, heads), usually=(-1, 1)),
        tensor(*cache, usually=(-1, 1)),
        tensor(*cache),
        num_heads=heads,
        num_key_value_heads=shared if shared < heads else draw.maybe(shared),
        input_layout=draw.maybe(layout) if layout == "BSH" else layout,
        scale=draw.choice(None, width**-0.5, width**-0.5, 0.5),
        softmax_lse_flag=draw.choice(None, None, True),
        **options,
        **_masking(draw, batch, queries, keys, packed=packed),
    )


@fused(plain_fused_infer_attention_score, _POLICY, fused_infer_attention_score, **_SHARED)
def npu_fused_infer_attention_score(draw: Draw) -> Call:
    return _inference_call(draw)


@fused(plain_fused_infer_attention_score_v2, _POLICY, fused_infer_attention_score_v2, **_SHARED)
def npu_fused_infer_attention_score_v2(draw: Draw) -> Call:
    drawn = _inference_call(draw)
    return call(
        *drawn.args, **{_NAMES_IN_V2.get(name, name): x for name, x in drawn.kwargs.items()}
    )
