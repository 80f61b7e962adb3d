"""What torch_npu's inference ops share: their chips, ragged lengths, and caches in pages."""

from types import SimpleNamespace
from typing import Any

import torch

from npufuzz_strategies.ops.ascend import promised
from npufuzz_strategies.registry import VendorOp
from npufuzz_strategies.spec.draw import Draw, Operand, tensor

HALVES = ("float16", "bfloat16")
_CALLED = (
    *("get_npu_format", "npu_format_cast", "npu_moe_token_unpermute", "_npu_paged_attention"),
    *("npu_fused_infer_attention_score", "npu_fused_infer_attention_score_v2"),
    *("npu_scatter_pa_kv_cache", "npu_gather_pa_kv_cache"),
)
# In a reproducer, this name is the package itself.
torch_npu = SimpleNamespace(**{name: VendorOp("torch_npu", name) for name in _CALLED})


def needs_atlas_a2(input: torch.Tensor) -> None:
    """An older chip has no such kernel, or one with other limits, so its answer is no finding."""
    name_of = getattr(getattr(torch, "npu", None), "get_device_name", None)
    if name_of is None or input.device.type != "npu":
        raise NotImplementedError("it needs a torch_npu that has this op")
    chip = name_of(input.device)
    if chip == "Ascend910B" or chip.startswith(("Ascend310", "Ascend910A", "Ascend910Pr")):
        raise NotImplementedError(f"it needs an Atlas A2 or later, not an {chip}")


def if_installed(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    """A torch_npu may know an op that its CANN lacks, or one whose NNAL library is missing."""
    try:
        return kernel(*args, **kwargs)
    except (RuntimeError, OSError) as error:
        if "not in libopapi.so" in str(error) or "nnal package" in str(error).lower():
            raise NotImplementedError(f"its kernel is not installed: {error}") from error
        raise


def dense_nd(input: torch.Tensor) -> Any:
    """These kernels take no strides, and a private format would select another mode."""
    return torch_npu.npu_format_cast(input.contiguous(), 2)


def read_pages(cache: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    """From [pages, page size, ...] to [sequences, tokens, ...]."""
    promised(table.ndim == 2 and table.dtype == torch.int32 and table.numel() > 0)
    promised(int(table.min()) >= 0 and int(table.max()) < cache.size(0))
    return cache[table.long()].flatten(1, 2)


def few(draw: Draw, *options: int) -> int:
    """1 or one of the options. Even a small budget leaves room for the first."""
    return draw.factor(*options) if draw.choice(False, True, True) else 1


def ragged_lengths(draw: Draw, count: int, longest: int) -> list[int]:
    """One of them is the longest, and others may be 0."""
    others = (0, 1, longest, max(longest - 1, 1), (longest + 1) // 2)
    lengths = [draw.choice(draw.integer(1, longest), draw.choice(*others)) for _ in range(count)]
    lengths[draw.integer(0, count - 1)] = longest
    return lengths


def around_pages(draw: Draw, tokens: int, page: int) -> int:
    """At times a length that fills its last page, or misses that by one."""
    edge = page * max(tokens // page, draw.choice(1, 1, 2))
    return draw.choice(tokens, edge, edge + 1, edge - 1 or 1, edge + draw.integer(1, page))


def page_table(draw: Draw, lengths: list[int], page: int) -> tuple[Operand, int]:
    """A block table for sequences of these lengths, and the number of pages in their cache."""
    needed = [-(-length // page) for length in lengths]
    columns, pages = max(needed) + draw.choice(0, 0, 1), sum(needed) + draw.choice(0, 1, 2)
    free, random = list(range(pages)), draw.random()
    if draw.choice(False, True, True, True):
        random.shuffle(free)
    rows = []
    for count in needed:
        # What follows a sequence's own pages must not matter.
        rows.append(free[:count] + [random.randrange(pages) for _ in range(columns - count)])
        del free[:count]
    if draw.chance(0.15):
        # Prompts that begin alike share their first page.
        rows[-1][0] = rows[0][0]
    values = tuple(entry for row in rows for entry in row)
    return tensor(len(rows), columns, dtype="int32", values=values), pages
