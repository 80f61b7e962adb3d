"""torch_npu's attention for inference: an online softmax over one sequence at a time."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from npufuzz.sim.fused import _attend, _require
from npufuzz.sim.fused_caches import read_by_kernel, tokens_in_pages

_NO_BAND = 2**31 - 1
_LAYOUTS = ("BSH", "BSND", "BNSD", "BNSD_BSND", "TND")


def _halves(op: str, *tensors: Tensor) -> list[Tensor]:
    copies = [read_by_kernel(op, each) for each in tensors]
    halves = all(each.dtype in (torch.float16, torch.bfloat16) for each in copies)
    _require(halves, f"{op} takes tensors that should be in dtype support list [half, bfloat16].")
    return [each.float() for each in copies]


def _tokens_first(tensor: Tensor, heads: int, *, by_head: bool) -> Tensor:
    """A view whose last axes are tokens, heads and features."""
    if by_head:
        return tensor.transpose(1, 2)
    return tensor.unflatten(2, (heads, tensor.size(2) // heads)) if tensor.dim() == 3 else tensor


def _for_each(lengths: Sequence[int] | None, batch: int, whole: int) -> list[int]:
    given = list(lengths or [whole])
    _require(len(given) == 1 or len(given) >= batch, "There are too few sequence lengths.")
    return [given[place % len(given)] for place in range(batch)]


def _split(tensor: Tensor, lengths: Sequence[int] | None, *, packed: bool) -> list[Tensor]:
    """A view of each sequence."""
    if packed:
        _require(bool(lengths), "TND needs the actual sequence lengths.")
        return [tensor[start:end] for start, end in pairwise((0, *(lengths or ())))]
    own = _for_each(lengths, *tensor.shape[:2])
    return [each[:length] for each, length in zip(tensor, own, strict=True)]


def _band(queries: int, keys: int, mode: int, before: int, after: int) -> Tensor:
    diagonal = 0 if mode == 2 else keys - queries
    before, after = (before, after) if mode == 4 else (_NO_BAND, 0)
    seen = torch.ones(queries, keys, dtype=torch.bool).tril(diagonal + min(after, queries))
    return ~seen.triu(diagonal - min(before, queries + keys))


def _one_sequence(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float
) -> tuple[Tensor, Tensor]:
    """The output and its log-sum-exp. All have their tokens first, and then their heads."""
    if not (len(q) and len(k)):
        return q.new_zeros(*q.shape[:2], v.size(2)), q.new_full((*q.shape[:2], 1), torch.inf)
    q, k, v = (each.transpose(0, 1).unsqueeze(0) for each in (q, k, v))
    output, highest, total = _attend(q, k, v, None, mask, scale)
    return output[0].transpose(0, 1), (highest + total.log())[0].transpose(0, 1)


def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | None = None,
    actual_seq_lengths_kv: Sequence[int] | None = None,
    block_table: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = _NO_BAND,
    next_tokens: int = _NO_BAND,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    softmax_lse_flag: bool = False,
) -> tuple[Tensor, Tensor]:
    op, shared = "fused_infer_attention_score", num_key_value_heads or num_heads
    q, *caches = _halves(op, query, key, value)
    if input_layout not in _LAYOUTS:
        raise NotImplementedError(f"the software NPU has no attention in {input_layout}")
    packed, by_head = input_layout == "TND", input_layout.startswith("BNSD")
    q = q if packed else _tokens_first(q, num_heads, by_head=by_head)
    if not packed and q.size(1) == 1:
        actual_seq_lengths, sparse_mode = None, 0
    output, lse = torch.zeros(q.shape), torch.full((*q.shape[:-1], 1), torch.inf)
    queries, outputs, sums = (
        _split(x, actual_seq_lengths, packed=packed) for x in (q, output, lse)
    )
    if block_table is None:
        caches = caches if packed else [_tokens_first(x, shared, by_head=by_head) for x in caches]
        keys, values = (_split(each, actual_seq_lengths_kv, packed=packed) for each in caches)
    else:
        caches = [_tokens_first(each, shared, by_head=each.dim() == 4) for each in caches]
        _require(caches[0].size(1) == block_size, "block_size does not fit the cache.")
        _require(bool(actual_seq_lengths_kv), "A block table needs the lengths of the keys.")
        lengths = _for_each(actual_seq_lengths_kv, len(queries), 0)
        spans = list(zip(read_by_kernel(op, block_table).tolist(), lengths, strict=True))
        keys, values = ([tokens_in_pages(each, *span) for span in spans] for each in caches)
    masks = None
    if sparse_mode > 1:
        fits = atten_mask is not None and atten_mask.shape[-2:] == (2048, 2048)
        _require(fits, "This sparse_mode needs a mask of 2048 by 2048.")
    elif atten_mask is not None:
        masks = read_by_kernel(op, atten_mask).view(-1, q.size(1), atten_mask.size(-1))
    for place, (own, k, v) in enumerate(zip(queries, keys, values, strict=True)):
        mask = None if masks is None else masks[place % len(masks), : len(own), : len(k)]
        if sparse_mode > 1:
            mask = _band(len(own), len(k), sparse_mode, pre_tokens, next_tokens)
        outputs[place][:], sums[place][:] = _one_sequence(own, k, v, mask, scale)
    if input_layout != "BNSD_BSND":
        output = output.transpose(1, 2) if by_head else output.view(query.shape)
    lse = (lse if packed else lse.transpose(1, 2)) if softmax_lse_flag else torch.zeros(1)
    return output.to(query.dtype).contiguous().to(query.device), lse.contiguous().to(query.device)


def npu_fused_infer_attention_score_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    block_table: Tensor | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_scale: float = 1.0,
    pre_tokens: int = _NO_BAND,
    next_tokens: int = _NO_BAND,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    block_size: int = 0,
    inner_precise: int = 0,
    return_softmax_lse: bool = False,
) -> tuple[Tensor, Tensor]:
    return npu_fused_infer_attention_score(
        query,
        key,
        value,
        atten_mask=atten_mask,
        actual_seq_lengths=actual_seq_qlen,
        actual_seq_lengths_kv=actual_seq_kvlen,
        block_table=block_table,
        num_heads=num_query_heads,
        scale=softmax_scale,
        pre_tokens=pre_tokens,
        next_tokens=next_tokens,
        input_layout=input_layout,
        num_key_value_heads=num_key_value_heads,
        sparse_mode=sparse_mode,
        inner_precise=inner_precise,
        block_size=block_size,
        softmax_lse_flag=return_softmax_lse,
    )


@torch.no_grad()
def _npu_paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
    *,
    workspace: Tensor | None = None,
) -> None:
    q, *caches = _halves("paged_attention", query, key_cache, value_cache)
    _require((q.size(1), key_cache.size(2)) == (num_heads, num_kv_heads), "The heads do not fit.")
    _require(context_lens.is_cpu, "context_lens must be on the host.")
    tables, rows = read_by_kernel("paged_attention", block_table).tolist(), []
    for own, table, length in zip(q.split(1), tables, context_lens.tolist(), strict=True):
        k, v = (tokens_in_pages(each, table, length) for each in caches)
        rows.append(_one_sequence(own, k, v, None, scale_value)[0])
    out.copy_(torch.cat(rows).to(out.dtype))
