"""torch_npu's attention for inference, in plain torch. Reproducers copy these functions."""

import math
from typing import Any

import torch

from npufuzz_strategies.ops.ascend import promised, widened
from npufuzz_strategies.ops.ascend_attention import from_bnsd
from npufuzz_strategies.ops.ascend_pages import read_pages


def heads_first(input: torch.Tensor, layout: str, heads: int) -> torch.Tensor:
    promised(input.ndim == len(layout))
    if layout == "BSH":
        promised(input.size(2) % heads == 0)
        input = input.unflatten(2, (heads, input.size(2) // heads))
    result = input if layout == "BNSD" else input.transpose(1, 2)
    promised(result.size(1) == heads)
    return result


def own_lengths(given: Any, batch: int, longest: int) -> torch.Tensor:
    """One length stands for all the sequences, and spare ones are ignored."""
    lengths = [longest] if given is None else list(given)
    lengths = lengths * batch if len(lengths) == 1 else lengths[:batch]
    promised(len(lengths) == batch and all(0 <= each <= longest for each in lengths))
    return torch.tensor(lengths)


def unpacked(input: torch.Tensor, ends: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """From TND to BSND, with each sequence's length."""
    promised(input.ndim == 3 and ends is not None and 0 < len(ends) <= 4096)
    starts = torch.tensor([0, *ends[:-1]])
    lengths = torch.tensor(ends) - starts
    promised(bool((lengths >= 0).all()) and ends[-1] == input.size(0) > 0)
    places = starts.unsqueeze(1) + torch.arange(int(lengths.max()))
    return input[places.clamp_max(input.size(0) - 1)], lengths


def padded_sequences(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    input_layout: str = "BSH",
    num_heads: int = 1,
    num_key_value_heads: int = 0,
    actual_seq_lengths: Any = None,
    actual_seq_lengths_kv: Any = None,
    block_table: torch.Tensor | None = None,
    block_size: int = 0,
    **others: Any,
) -> tuple[torch.Tensor, ...]:
    """The query, key and value in BNSD, and how many queries and keys each sequence has."""
    promised(input_layout in ("BSH", "BSND", "BNSD", "BNSD_BSND", "TND"))
    promised(key.shape == value.shape and query.dtype == key.dtype == value.dtype)
    heads, shared = num_heads, num_key_value_heads or num_heads
    promised(0 < shared <= heads <= min(256, 64 * shared) and heads % shared == 0)
    layout, packed = input_layout[:4], input_layout == "TND"
    if packed:
        query, rows = unpacked(query, actual_seq_lengths)
        layout = "BSND"
    q = heads_first(query, layout, heads)
    batch, _, queries, width = q.shape
    promised(q.numel() > 0 and (width == 128 if packed else width % 16 == 0 and width <= 512))
    if not packed:
        promised(queries > 1 or (actual_seq_lengths is None and "_" not in input_layout))
        rows = own_lengths(actual_seq_lengths, batch, queries)
    if block_table is not None:
        step = 16 if packed or queries == 1 else 128
        promised(0 < block_size <= (1024 if packed else 512) and block_size % step == 0)
        by_head = key.ndim == 4 and (input_layout == "BNSD" or (packed and heads > shared))
        page = (shared, block_size, width) if by_head else (block_size, shared * width)
        promised(key.shape[1:] == page and (by_head or shared * width < 65536))
        caches = (each.transpose(1, 2).flatten(2) if by_head else each for each in (key, value))
        k, v = (heads_first(read_pages(each, block_table), "BSH", shared) for each in caches)
        promised(actual_seq_lengths_kv is not None)
        promised(not packed or len(actual_seq_lengths_kv) == batch)
        columns = own_lengths(actual_seq_lengths_kv, batch, k.size(2))
        promised(int((-(-columns // block_size)).sum()) <= key.size(0))
    else:
        promised(block_size == 0)
        if packed:
            (key, columns), (value, _) = (unpacked(x, actual_seq_lengths_kv) for x in (key, value))
        k, v = (heads_first(each, layout, shared) for each in (key, value))
        if not packed:
            columns = own_lengths(actual_seq_lengths_kv, batch, k.size(2))
    promised(k.size(0) == batch and k.size(3) == width and (queries > 1 or k.size(2) <= 262144))
    return widened(q), widened(k), widened(v), rows, columns


def hidden_keys(
    sequences: tuple[torch.Tensor, ...],
    input_layout: str = "BSH",
    atten_mask: torch.Tensor | None = None,
    sparse_mode: int = 0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    **others: Any,
) -> torch.Tensor:
    """In [batch, 1, queries, keys]: where a query does not attend to a key."""
    q, k, _, rows, columns = sequences
    batch, queries, keys = q.size(0), q.size(2), k.size(2)
    row, column = torch.arange(queries).unsqueeze(1), torch.arange(keys)
    rows, columns = rows.view(-1, 1, 1, 1), columns.view(-1, 1, 1, 1)
    hidden = (row >= rows) | (column >= columns)
    if input_layout == "TND":
        promised(sparse_mode in (3, 4) or (sparse_mode == 0 and atten_mask is None))
    else:
        promised(sparse_mode in ((0, 1, 2, 3, 4) if queries > 1 else (0,)))
    if sparse_mode > 1:
        if atten_mask is not None:
            promised(atten_mask.shape[-2:] == (2048, 2048) and atten_mask.numel() == 2048 * 2048)
            promised(bool((atten_mask.bool() == causal_template()).all()))
        ahead = column - row - (0 if sparse_mode == 2 else columns - rows)
        if sparse_mode < 4:
            return hidden | (ahead > 0)
        # A step of decoding ignores the band.
        promised(int(rows.max()) > 1 and pre_tokens >= 0 and next_tokens >= 0)
        return hidden | (ahead > next_tokens) | (ahead < -pre_tokens)
    if atten_mask is None:
        promised(sparse_mode == 0)
        return hidden
    # In mode 0 a band only lets the kernel skip tiles, which the mask would have to match.
    promised(sparse_mode == 1 or (pre_tokens >= queries and next_tokens >= keys))
    outer = ((batch, 1, queries), (1, 1, queries), (1, queries))
    promised(atten_mask.shape[:-1] in (*outer, (queries,) if queries > 1 else (batch,)))
    promised(atten_mask.size(-1) == keys > 0)
    promised(int(atten_mask.min()) >= 0 and int(atten_mask.max()) <= 1)
    return hidden | atten_mask.bool().reshape(-1, 1, queries, keys)


def causal_template() -> torch.Tensor:
    """What the causal and band modes take as their mask, whatever the lengths are."""
    return torch.ones(2048, 2048, dtype=torch.bool).triu_(1)


def masked_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, hidden: torch.Tensor, scale: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """The output and its log-sum-exp, in BNSD. A row that attends to nothing gives zeros."""
    k, v = (each.repeat_interleave(q.size(1) // each.size(1), 1) for each in (k, v))
    scores = (scale * (q @ k.mT)).masked_fill(hidden, -math.inf)
    return scores.softmax(-1).masked_fill(hidden, 0) @ v, scores.logsumexp(-1, keepdim=True)


def as_returned(
    output: torch.Tensor, lse: torch.Tensor, layout: str, rows: torch.Tensor
) -> list[torch.Tensor]:
    if layout != "TND":
        return [from_bnsd(output, layout[-4:]), lse]
    real = torch.arange(output.size(2)) < rows.unsqueeze(1)
    return [each.transpose(1, 2)[real] for each in (output, lse)]


def plain_fused_infer_attention_score(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    atten_mask: torch.Tensor | None = None,
    actual_seq_lengths: Any = None,
    actual_seq_lengths_kv: Any = None,
    block_table: torch.Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    softmax_lse_flag: bool = False,
) -> Any:
    heads, lengths = (num_heads, num_key_value_heads), (actual_seq_lengths, actual_seq_lengths_kv)
    sequences = padded_sequences(
        query, key, value, input_layout, *heads, *lengths, block_table, block_size
    )
    q, k, v, rows, _ = sequences
    # 1 and 3 give up an unstated amount of precision.
    promised(inner_precise in ((0, 2) if q.size(2) > 1 and input_layout != "TND" else (0,)))
    hidden = hidden_keys(sequences, input_layout, atten_mask, sparse_mode, pre_tokens, next_tokens)
    output, lse = as_returned(*masked_attention(q, k, v, hidden, scale), input_layout, rows)
    return (output.to(query.dtype), lse) if softmax_lse_flag else output.to(query.dtype)


def plain_fused_infer_attention_score_v2(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    atten_mask: torch.Tensor | None = None,
    actual_seq_qlen: Any = None,
    actual_seq_kvlen: Any = None,
    block_table: torch.Tensor | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_scale: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    block_size: int = 0,
    inner_precise: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    return plain_fused_infer_attention_score(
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
