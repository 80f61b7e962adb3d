"""torch_npu's ops that write tokens to a cache in pages, and read them back."""

from itertools import accumulate
from typing import Any

import torch

from npufuzz_strategies.ops.ascend import fused, promised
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
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import COPY


def scatter_pa_kv_cache(*tensors: torch.Tensor, **options: Any) -> Any:
    needs_atlas_a2(tensors[0])
    key, value, *caches, slots = map(dense_nd, tensors)
    caches = [each.clone() for each in caches]
    if options.get("cache_mode", "PA_NZ") == "PA_NZ":
        caches = [torch_npu.npu_format_cast(each, 29) for each in caches]
        if torch_npu.get_npu_format(caches[0]) != 29:
            # In torch_npu's own words, which mark a limit of the target and no gap in the op.
            raise NotImplementedError("the settings do not support internal formats, as for PA_NZ")
    if_installed(torch_npu.npu_scatter_pa_kv_cache, key, value, *caches, slots, **options)
    return tuple(caches)


def with_tokens(cache: torch.Tensor, tokens: torch.Tensor, slots: torch.Tensor, nz: bool) -> Any:
    promised(cache.ndim == 4 and tokens.ndim == 3 and tokens.numel() > 0)
    promised(cache.dtype == tokens.dtype and slots.shape == tokens.shape[:1])
    result = cache.clone()
    pages = result.transpose(1, 2) if nz else result
    if nz:
        # A row of 16 is 32 bytes of a half type, whose stand-in here may be float64.
        promised(cache.element_size() in (2, 8) and pages.size(1) % 16 == tokens.size(2) % 16 == 0)
        tokens = tokens.reshape(tokens.size(0), -1, 16)
    promised(pages.shape[2:] == tokens.shape[1:])
    promised(int(slots.min()) >= 0 and int(slots.max()) < pages.size(0) * pages.size(1))
    promised(slots.unique().numel() == slots.numel())
    pages[slots.long() // pages.size(1), slots.long() % pages.size(1)] = tokens
    return result


def plain_scatter_pa_kv_cache(
    key: torch.Tensor,
    value: torch.Tensor,
    key_cache: torch.Tensor,
    value_cache: torch.Tensor,
    slot_mapping: torch.Tensor,
    *,
    cache_mode: str | None = "PA_NZ",
) -> Any:
    nz = cache_mode == "PA_NZ"
    promised(nz or cache_mode in ("Norm", None))
    promised(key.shape[:2] == value.shape[:2] and key.dtype == value.dtype)
    promised(slot_mapping.dtype in (torch.int32, torch.int64))
    keys = with_tokens(key_cache, key, slot_mapping, nz)
    values = with_tokens(value_cache, value, slot_mapping, nz)
    promised(all(keys.size(axis) == values.size(axis) for axis in (0, 2 if nz else 1)))
    return keys, values


def _slots(draw: Draw, tokens: int, room: int) -> tuple[int, ...]:
    """A prompt's tokens follow each other across pages, and those of a decoding step do not."""
    start = draw.choice(0, room - tokens, draw.integer(0, room - tokens))
    if draw.choice(True, False, False):
        return tuple(range(start, start + tokens))
    return tuple(draw.random().sample(range(room), tokens))


@fused(
    plain_scatter_pa_kv_cache,
    COPY,
    scatter_pa_kv_cache,
    params="key value key_cache value_cache slot_mapping",
    dtypes=HALVES,
    backward=False,
)
def npu_scatter_pa_kv_cache(draw: Draw) -> Call:
    mode = draw.choice("Norm", "Norm", "Norm", None, "PA_NZ")
    nz = mode != "Norm"
    tokens, heads = draw.size(least=1, most=2049, role="tokens"), few(draw, 2, 2, 3, 8)
    if nz:
        page, dtype = draw.choice(16, 16, 32, 128), None
        widths = [draw.choice(16, 32, draw.factor(16, 64, 80, 128))] * 2
    else:
        page, dtype = (
            draw.choice(1, 3, 16, 16, 32, 128),
            draw.choice(*[None] * 4, "float32", "int8"),
        )
        widths = [draw.size(least=1, most=576, role="head")] * 2
    widths[1] = draw.choice(widths[0], widths[0], 16, 48)
    pages = -(-tokens // page) + draw.choice(0, 1, 1, 3)
    shapes = [(heads * each // 16, page, 16) if nz else (page, heads, each) for each in widths]
    slots = _slots(draw, tokens, pages * page)
    return call(
        *(tensor(tokens, heads, each, dtype=dtype) for each in widths),
        *(tensor(pages, *each, dtype=dtype) for each in shapes),
        tensor(tokens, dtype=draw.choice("int32", "int64"), values=slots),
        cache_mode=mode,
    )


def gather_pa_kv_cache(*tensors: torch.Tensor, **options: Any) -> Any:
    needs_atlas_a2(tensors[0])
    *inputs, key, value = map(dense_nd, tensors)
    written = key.clone(), value.clone()
    options = {name: dense_nd(x) if torch.is_tensor(x) else x for name, x in options.items()}
    if_installed(torch_npu.npu_gather_pa_kv_cache, *inputs, *written, **options)
    return written


def plain_gather_pa_kv_cache(
    key_cache: torch.Tensor,
    value_cache: torch.Tensor,
    block_tables: torch.Tensor,
    seq_lens: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    seq_offset: torch.Tensor | None = None,
    is_seq_lens_cumsum: bool = False,
) -> Any:
    promised(key_cache.ndim == value_cache.ndim == 4 and key.numel() > 0 and value.numel() > 0)
    promised(key_cache.shape[:3] == value_cache.shape[:3] and key_cache.numel() > 0)
    promised(key_cache.dtype == value_cache.dtype == key.dtype == value.dtype)
    promised(seq_lens.ndim == 1 and seq_lens.numel() > 0)
    promised(not is_seq_lens_cumsum or int(seq_lens[0]) == 0)
    keys, values = (read_pages(each, block_tables) for each in (key_cache, value_cache))
    lengths = seq_lens.diff() if is_seq_lens_cumsum else seq_lens
    starts = torch.zeros_like(lengths) if seq_offset is None else seq_offset
    for each in (lengths, starts):
        promised(
            each.shape == keys.shape[:1] and each.dtype == torch.int32 and bool(each.min() >= 0)
        )
    # Nothing says whether the rest of an offset moves the start within its page.
    promised(not (starts % key_cache.size(1)).any())
    promised(int((starts.long() + lengths).max()) <= keys.size(1))
    places = torch.arange(keys.size(1)) - starts.unsqueeze(1)
    wanted = (places >= 0) & (places < lengths.unsqueeze(1))
    keys, values = keys[wanted], values[wanted]
    promised(keys.shape == key.shape and values.shape == value.shape)
    return keys, values


@fused(
    plain_gather_pa_kv_cache,
    COPY,
    gather_pa_kv_cache,
    params="key_cache value_cache block_tables seq_lens key value",
    dtypes=HALVES,
    backward=False,
)
def npu_gather_pa_kv_cache(draw: Draw) -> Call:
    page = draw.choice(16, 16, 32, 64, 128)
    longest = around_pages(draw, draw.size(least=1, most=2049, role="tokens"), page)
    batch, heads = few(draw, 2, 2, 3, 5), few(draw, 2, 2, 3, 8)
    width = draw.choice(16, draw.factor(16, 32, 64, 80, 128, 512))
    widths = width, draw.choice(width, width, 16, 64)
    lengths = ragged_lengths(draw, batch, longest)
    offset = draw.flag()
    starts = tuple(page * draw.choice(0, 1, 1, 2) * offset for _ in lengths)
    table, pages = page_table(draw, [a + b for a, b in zip(starts, lengths, strict=True)], page)
    summed = draw.maybe(True)
    given = tuple(accumulate(lengths, initial=0) if summed else lengths)
    return call(
        *(tensor(pages, page, heads, each) for each in widths),
        table,
        tensor(len(given), dtype="int32", values=given),
        *(tensor(sum(lengths), heads, each, within=(5, 9)) for each in widths),
        seq_offset=tensor(batch, dtype="int32", values=starts) if offset else None,
        is_seq_lens_cumsum=summed,
    )
