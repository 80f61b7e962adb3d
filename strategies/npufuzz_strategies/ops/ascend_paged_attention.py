"""One step of decoding over a cache in pages. It has no manual, so its limits are inferred."""

from typing import Any

import torch

from npufuzz_strategies.ops.ascend import op, promised, widened
from npufuzz_strategies.ops.ascend_inference_reference import masked_attention
from npufuzz_strategies.ops.ascend_pages import (
    HALVES,
    around_pages,
    dense_nd,
    few,
    if_installed,
    needs_atlas_a2,
    page_table,
    ragged_lengths,
    read_pages,
    torch_npu,
)
from npufuzz_strategies.ops.attention import attention_policy
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor


def paged_attention(*args: Any) -> Any:
    needs_atlas_a2(args[0])
    *inputs, lengths, out = args
    inputs = [dense_nd(each) if torch.is_tensor(each) else each for each in inputs]
    written = dense_nd(out).clone()
    if_installed(torch_npu._npu_paged_attention, *inputs, lengths.cpu().contiguous(), written)
    return written


def plain_paged_attention(
    query: torch.Tensor,
    key_cache: torch.Tensor,
    value_cache: torch.Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: torch.Tensor,
    context_lens: torch.Tensor,
    out: torch.Tensor,
) -> torch.Tensor:
    promised(query.ndim == 3 and query.numel() > 0 and key_cache.ndim == value_cache.ndim == 4)
    promised(query.dtype == key_cache.dtype == value_cache.dtype == out.dtype)
    (batch, heads, width), (pages, page, shared, value_width) = query.shape, value_cache.shape
    promised(heads == num_heads and 0 < shared == num_kv_heads and heads % shared == 0)
    promised(key_cache.shape == (pages, page, shared, width))
    promised(out.shape == (batch, heads, value_width))
    promised(0 < page <= 128 and 0 < value_width <= width <= 288)
    promised(page % 16 == width % 16 == value_width % 16 == 0)
    k, v = (widened(read_pages(x, block_table)).transpose(1, 2) for x in (key_cache, value_cache))
    promised(k.size(0) == batch and context_lens.shape == (batch,))
    promised(context_lens.dtype == torch.int32 and int(context_lens.min()) >= 0)
    promised(0 < int(context_lens.max()) <= k.size(2))
    hidden = torch.arange(k.size(2)) >= context_lens.view(-1, 1, 1, 1)
    output, _ = masked_attention(widened(query).unsqueeze(2), k, v, hidden, scale_value)
    return output.squeeze(2).to(query.dtype)


def _parts(query: torch.Tensor, *args: Any) -> tuple[Any, ...]:
    *caches, _, _, scale, table, lengths, _ = args
    k, v = (read_pages(each, table).transpose(1, 2) for each in caches)
    return query.unsqueeze(2), k, v, scale, None, (lengths == 0).view(-1, 1, 1)


@op(
    paged_attention,
    name="_npu_paged_attention",
    reference=plain_paged_attention,
    policy=attention_policy(_parts),
    params="query key_cache value_cache num_kv_heads num_heads scale_value block_table "
    "context_lens out",
    dtypes=HALVES,
    backward=False,
)
def _npu_paged_attention(draw: Draw) -> Call:
    page = draw.choice(16, 16, 32, 64, 128, 128)
    longest = around_pages(draw, draw.size(least=1, most=4097, role="tokens"), page)
    batch, shared = few(draw, 2, 2, 3, 5, 17), few(draw, 2, 2, 3, 8)
    heads = shared * few(draw, 2, 2, 3, 4, 7)
    width = draw.choice(16, 32, draw.factor(16, 64, 80, 128, 128))
    value_width = draw.choice(width, width, width, 16 * draw.integer(1, width // 16))
    lengths = ragged_lengths(draw, batch, longest)
    table, pages = page_table(draw, lengths, page)
    return call(
        tensor(batch, heads, width, usually=(-1, 1)),
        tensor(pages, page, shared, width, usually=(-1, 1)),
        tensor(pages, page, shared, value_width),
        shared,
        heads,
        draw.choice(1.0, width**-0.5, width**-0.5, 0.5),
        table,
        tensor(batch, dtype="int32", values=tuple(lengths), host=True),
        # Unlike any result, so that an element which is never written shows.
        tensor(batch, heads, value_width, within=(5, 9)),
    )
