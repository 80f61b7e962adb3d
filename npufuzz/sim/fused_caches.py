"""torch_npu's ops that move tokens: to and from a cache in pages, and back from their experts."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from npufuzz.sim.casts import get_npu_format
from npufuzz.sim.formats import Format
from npufuzz.sim.fused import _require, _widened
from npufuzz.sim.internals import declare_writes
from npufuzz.sim.messages import with_error_code
from npufuzz.sim.settings import FIRST_GENERATION, state


def check_chip(op: str) -> None:
    if state.options.chip is FIRST_GENERATION:
        text = f"{op} is not supported by the current soc version."
        raise RuntimeError(with_error_code(text, "ERR00007 PTA feature not supported"))


def read_by_kernel(op: str, tensor: Tensor) -> Tensor:
    """These ops are one kernel each, so they compute on the host, as the other kernels do."""
    check_chip(op)
    _require(tensor.device.type == "npu", f"{op} expects NPU tensors, not one on {tensor.device}.")
    _require(tensor.is_contiguous(), f"{op} expects contiguous tensors.")
    return tensor.detach().cpu()


def tokens_in_pages(cache: Tensor, pages: Sequence[int], length: int) -> Tensor:
    """A sequence's first tokens, from a cache in [pages, page size, ...]."""
    size = cache.size(1)
    _require(length <= len(pages) * size, "The block table is too short for a sequence.")
    parts = (cache[pages[done // size], : length - done] for done in range(0, length, size))
    return torch.cat([cache[0, :0], *parts])


@torch.no_grad()
def npu_scatter_pa_kv_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    *,
    cache_mode: str | None = "PA_NZ",
) -> None:
    op, nz = "scatter_pa_kv_cache", cache_mode == "PA_NZ"
    slots = read_by_kernel(op, slot_mapping).long().unsqueeze(1)
    for tokens, cache in ((key, key_cache), (value, value_cache)):
        rows, flat = read_by_kernel(op, tokens).flatten(1), read_by_kernel(op, cache).flatten()
        _require((get_npu_format(cache) == Format.FRACTAL_NZ) == nz, "cache_mode does not fit.")
        width, column = rows.size(1), torch.arange(rows.size(1))
        places = slots * width + column
        if nz:
            page, lane = cache.shape[2:]
            within = (column // lane * page + slots % page) * lane + column % lane
            places = slots // page * page * width + within
        flat[places] = rows
        cache.copy_(flat.view(cache.shape))


@torch.no_grad()
def npu_gather_pa_kv_cache(
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    seq_offset: Tensor | None = None,
    is_seq_lens_cumsum: bool = False,
) -> None:
    op = "gather_pa_kv_cache"
    tables, lengths = (read_by_kernel(op, each).tolist() for each in (block_tables, seq_lens))
    if get_npu_format(key_cache) == Format.FRACTAL_NZ:
        raise NotImplementedError("the software NPU gathers only from a cache in ND")
    if is_seq_lens_cumsum:
        lengths = [end - start for start, end in pairwise(lengths)]
    if seq_offset is not None:
        skipped = (read_by_kernel(op, seq_offset) // key_cache.size(1)).tolist()
        tables = [table[first:] for table, first in zip(tables, skipped, strict=True)]
    for cache, tokens in ((key_cache, key), (value_cache, value)):
        pages = read_by_kernel(op, cache)
        parts = [tokens_in_pages(pages, *each) for each in zip(tables, lengths, strict=True)]
        tokens.copy_(torch.cat(parts))


declare_writes(
    npu_scatter_pa_kv_cache,
    "Tensor key, Tensor value, Tensor(a!) key_cache, Tensor(b!) value_cache",
)
declare_writes(
    npu_gather_pa_kv_cache,
    "Tensor key_cache, Tensor value_cache, Tensor block_tables, Tensor seq_lens, "
    "Tensor(a!) key, Tensor(b!) value",
)


def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> Tensor:
    op = "moe_token_unpermute"
    check_chip(op)
    _require(not padded_mode, "padded_mode is not supported.")
    rows, places = _widened(op, permuted_tokens).cpu(), sorted_indices.cpu().long()
    weights = torch.ones(len(places), 1) if probs is None else _widened(op, probs).cpu()
    tokens, top = weights.shape
    # Each row goes to its token, where the reference has each token fetch its rows.
    owners = places.argsort()
    weighted = rows * weights.flatten()[owners].unsqueeze(1)
    total = rows.new_zeros(tokens, rows.size(1)).index_add(0, owners // top, weighted)
    return total.to(permuted_tokens.dtype).to(permuted_tokens.device)
