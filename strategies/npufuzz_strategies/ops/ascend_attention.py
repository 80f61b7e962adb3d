"""torch_npu's fused attention, against plain torch."""

import math
from typing import Any

import torch

from npufuzz_strategies.ops.ascend import fused, promised, torch_npu, widened
from npufuzz_strategies.ops.attention import attention_policy
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor


def outside_band(
    queries: int,
    keys: int,
    sparse_mode: int = 0,
    pre_tockens: int | None = None,
    next_tockens: int | None = None,
    **others: Any,
) -> torch.Tensor | None:
    """The scores that a causal or band mode hides. Modes 3 and 4 align the last query and key."""
    if sparse_mode in (2, 3):
        pre_tockens, next_tockens = None, 0
    if sparse_mode == 1 or (sparse_mode == 0 and pre_tockens is next_tockens is None):
        return None
    promised(0 <= sparse_mode <= 4)
    before, after = (
        queries + keys if each is None else each for each in (pre_tockens, next_tockens)
    )
    promised(min(before, after) >= 0)
    diagonal = keys - queries if sparse_mode > 2 else 0
    everything = torch.ones(queries, keys, dtype=torch.bool)
    return everything.triu(diagonal + after + 1) | everything.tril(diagonal - before - 1)


def fitting_mask(query: torch.Tensor, key: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("sparse_mode", 0) > 1:
        return torch.ones(2048, 2048, dtype=torch.bool).triu_(1)
    rows = kwargs["input_layout"].replace("T", "S").index("S")
    return outside_band(query.size(rows), key.size(rows), **kwargs)


def hidden_scores(
    queries: int,
    keys: int,
    atten_mask: torch.Tensor | None = None,
    make_mask: bool = False,
    **options: Any,
) -> torch.Tensor | None:
    if atten_mask is None:
        return outside_band(queries, keys, **options) if make_mask else None
    promised(not make_mask)
    band = outside_band(queries, keys, **options)
    if options.get("sparse_mode", 0) > 1:
        # A model's own call brings the pattern along.
        promised(atten_mask.shape == (2048, 2048))
        promised(options["sparse_mode"] < 4 or options.get("pre_tockens") is not None)
        promised(torch.equal(atten_mask.bool(), torch.ones_like(atten_mask).bool().triu(1)))
        return band
    promised(atten_mask.shape[-2:] == (queries, keys))
    # The kernel may skip what lies outside the band, or go by the mask.
    promised(band is None or not (band & ~atten_mask.bool()).any())
    return atten_mask.bool()


def fusion_attention(*args: Any, make_mask: bool = False, **kwargs: Any) -> Any:
    """The other six results are for its backward kernel.

    A sparse mode does nothing without the mask that fits it, which `make_mask` builds."""
    if make_mask and (mask := fitting_mask(*args, **kwargs)) is not None:
        kwargs["atten_mask"] = mask.to(args[0].device)
    return torch_npu.npu_fusion_attention(*args, **kwargs)[0]


def to_bnsd(input: torch.Tensor, layout: str, width: int) -> torch.Tensor:
    promised(input.ndim == len(layout) and input.numel() > 0)
    if layout == "TND":
        input, layout = input.unsqueeze(0), "BSND"
    if layout.endswith("H"):
        input, layout = input.unflatten(-1, (-1, width)), layout.replace("H", "ND")
    return input.permute([layout.index(axis) for axis in "BNSD"])


def from_bnsd(input: torch.Tensor, layout: str) -> torch.Tensor:
    if layout == "TND":
        return input[0].transpose(0, 1)
    result = input.permute(["BNSD".index(axis) for axis in layout.replace("H", "ND")])
    return result.flatten(-2) if layout.endswith("H") else result


def in_heads(tensors: tuple[torch.Tensor, ...], head_num: int, layout: str) -> list[torch.Tensor]:
    width = tensors[0].size(-1) // (head_num if layout.endswith("H") else 1)
    query, key, value = (to_bnsd(widened(each), layout, width) for each in tensors)
    promised(query.size(1) == head_num and head_num % key.size(1) == 0)
    promised(key.shape == value.shape and query.size(0) == key.size(0))
    return [query, key, value]


def plain_fusion_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    head_num: int,
    input_layout: str,
    pse: torch.Tensor | None = None,
    atten_mask: torch.Tensor | None = None,
    scale: float = 1.0,
    actual_seq_qlen: tuple[int, ...] = (),
    actual_seq_kvlen: tuple[int, ...] = (),
    sparse_mode: int = 0,
    pre_tockens: int | None = None,
    next_tockens: int | None = None,
    make_mask: bool = False,
) -> torch.Tensor:
    q, k, v = in_heads((query, key, value), head_num, input_layout)
    k, v = (each.repeat_interleave(head_num // each.size(1), 1) for each in (k, v))
    scores = scale * (q @ k.mT if pse is None else q @ k.mT + widened(pse))
    band = {"sparse_mode": sparse_mode, "pre_tockens": pre_tockens, "next_tockens": next_tockens}
    if (hidden := hidden_scores(q.size(2), k.size(2), atten_mask, make_mask, **band)) is not None:
        # Packed sequences each have a band of their own.
        promised(input_layout != "TND" or (atten_mask is not None and sparse_mode < 2))
        scores = scores.masked_fill(hidden, -math.inf)
    # A bias or a mask is broadcast to the scores, and never they to it.
    promised(scores.shape == (*q.shape[:3], k.size(2)))
    if input_layout == "TND":
        ends = actual_seq_qlen, actual_seq_kvlen
        promised([each[-1:] for each in ends] == [(q.size(2),), (k.size(2),)])
        # As many sequences on both sides, and none of them empty.
        promised(len(ends[0]) == len(ends[1]))
        promised(all(list(each) == sorted(set(each) - {0}) for each in ends))
        rows, columns = (
            torch.bucketize(torch.arange(each[-1]), torch.tensor(each), right=True) for each in ends
        )
        scores = scores.masked_fill(rows.unsqueeze(1) != columns, -math.inf)
    return from_bnsd(scores.softmax(-1) @ v, input_layout).to(query.dtype)


def _parts(
    *tensors: torch.Tensor,
    head_num: int,
    input_layout: str,
    pse: torch.Tensor | None = None,
    atten_mask: torch.Tensor | None = None,
    scale: float = 1.0,
    **kwargs: Any,
) -> tuple[Any, ...]:
    query, key, value = in_heads(tensors, head_num, input_layout)
    hidden = hidden_scores(query.size(2), key.size(2), atten_mask, **kwargs)
    masked = torch.tensor(False) if hidden is None else hidden.all(-1, keepdim=True)
    return query, key, value, scale, pse, from_bnsd(masked.expand_as(query), input_layout)


@fused(
    plain_fusion_attention,
    attention_policy(_parts),
    fusion_attention,
    params="query key value",
    common=True,
)
def npu_fusion_attention(draw: Draw) -> Call:
    layout = draw.choice("BNSD", "BSND", "BSH", "SBH", "TND")
    width = (
        draw.factor(1, 16, 16, 64, 128)
        if draw.flag()
        else draw.size(least=1, most=768, role="head")
    )
    keys = draw.size(least=1, role="tokens")
    queries = draw.size_apart_from(min(keys, width), least=1, role="tokens")
    batch = draw.size(least=1, most=6 if layout == "TND" else None, role="batch")
    shared = draw.size(least=1, most=65, role="heads")
    heads = shared * draw.factor(1, 1, 2, 3)
    options: dict[str, Any] = {"scale": draw.choice(None, width**-0.5, width**-0.5, 0.5)}
    if layout == "TND":
        random = draw.random()
        batch = min(batch, queries, keys)
        for name, total in (("actual_seq_qlen", queries), ("actual_seq_kvlen", keys)):
            options[name] = (*sorted(random.sample(range(1, total), batch - 1)), total)
    else:
        if draw.choice(False, False, True):
            rows = draw.choice((batch, heads, queries), (batch, heads, 1), (1, heads, queries))
            options["pse"] = tensor(*rows, keys, within=(-4, 4), differentiable=False)
        if draw.flag():
            outer = draw.choice((), (1, 1), (batch, 1), (batch, heads))
            dtype = draw.choice("bool", "bool", "uint8")
            options["atten_mask"] = tensor(*outer, queries, keys, dtype=dtype, within=(0, 1))
            options["sparse_mode"] = draw.maybe(1)
        elif draw.flag():
            options["sparse_mode"] = mode = draw.choice(2, 3, 0, 4)
            options["make_mask"] = True
            if mode in (0, 4):
                options["pre_tockens"] = draw.choice(0, 1, queries // 2, queries, 65536)
                options["next_tockens"] = draw.choice(0, 0, 1, keys // 2, keys)

    def shape(rows: int, heads: int) -> list[int]:
        sizes = {"B": batch, "N": heads, "S": rows, "T": rows, "D": width, "H": heads * width}
        return [sizes[axis] for axis in layout]

    return call(
        tensor(*shape(queries, heads), usually=(-1, 1)),
        tensor(*shape(keys, shared), usually=(-1, 1)),
        tensor(*shape(keys, shared)),
        head_num=heads,
        input_layout=layout,
        **options,
    )
