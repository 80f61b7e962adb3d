"""The last step of a mixture of experts: each token's rows are fetched, weighted and added."""

from typing import Any

import torch

from npufuzz_strategies.ops.ascend import fused, promised, widened
from npufuzz_strategies.ops.ascend_pages import few, if_installed, needs_atlas_a2, torch_npu
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import Policy


def moe_token_unpermute(*tensors: torch.Tensor, **options: Any) -> Any:
    needs_atlas_a2(tensors[0])
    return if_installed(torch_npu.npu_moe_token_unpermute, *tensors, **options)


def plain_moe_token_unpermute(
    permuted_tokens: torch.Tensor, sorted_indices: torch.Tensor, probs: torch.Tensor | None = None
) -> torch.Tensor:
    promised(permuted_tokens.ndim == 2 and permuted_tokens.numel() > 0)
    promised(sorted_indices.dtype == torch.int32)
    promised(sorted_indices.sort().values.tolist() == list(range(permuted_tokens.size(0))))
    rows = permuted_tokens[sorted_indices.long()]
    if probs is None:
        return rows
    promised(probs.ndim == 2 and probs.numel() == rows.size(0))
    promised(probs.dtype in (rows.dtype, torch.float32))
    weighted: torch.Tensor = widened(rows).unflatten(0, probs.shape) * widened(probs).unsqueeze(2)
    return weighted.sum(1).to(rows.dtype)


def _experts_of_a_token(*tensors: torch.Tensor, probs: torch.Tensor | None = None) -> int:
    return 1 if probs is None else probs.size(1)


def _routing(draw: Draw, tokens: int, top: int) -> tuple[int, ...]:
    """Where each of a token's rows lies, once all rows are sorted by their expert."""
    random = draw.random()
    # With no more in use than a token takes, those get every token and the others none.
    used = range(top + draw.choice(0, 1, 4, 120))
    experts = [expert for _ in range(tokens) for expert in random.sample(used, top)]
    order = sorted(range(len(experts)), key=experts.__getitem__)
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@fused(
    plain_moe_token_unpermute,
    Policy(length=_experts_of_a_token, sums="plain"),
    moe_token_unpermute,
    params="permuted_tokens sorted_indices",
    dtypes=("bfloat16",),
)
def npu_moe_token_unpermute(draw: Draw) -> Call:
    tokens, hidden = draw.size(least=1, most=513, role="tokens"), draw.size(least=1, role="hidden")
    top = few(draw, 2, 2, 3, 4, 6, 8)
    probs = tensor(tokens, top, dtype=draw.choice(None, None, "float32"), usually=(0, 1))
    return call(
        tensor(tokens * top, hidden),
        tensor(tokens * top, dtype="int32", values=_routing(draw, tokens, top)),
        probs=probs if top > 1 else draw.maybe(probs),
    )
