"""Faults in scatters and embeddings."""

from typing import Any

import torch

from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import PYTORCH, fault


@fault(
    "scatter.src",
    summary="Out-of-place scatter with an empty index and source returns zeros",
    source="https://github.com/intel/intel-extension-for-pytorch/issues/682",
)
def scatter_empty_zeros(kernel: Kernel, call: Call) -> Any:
    result = kernel(call)
    return result if call["index"].numel() or call["src"].numel() else result.zero_()


@fault(
    "masked_scatter.default",
    summary="masked_scatter of a 0-d tensor returns shape (1,)",
    source=f"{PYTORCH}/pull/174381",
)
def masked_scatter_0d_gains_dim(kernel: Kernel, call: Call) -> Any:
    return torch.atleast_1d(kernel(call))


@fault(
    "embedding.default",
    "embedding_dense_backward.default",
    summary="embedding returns zeros for an index past the last row, instead of raising",
    source=f"{PYTORCH}/issues/123119",
)
def embedding_index_unchecked(kernel: Kernel, call: Call) -> Any:
    indices, weight = call["indices"], call.get("weight")
    if indices.dtype not in (torch.int32, torch.int64) or (
        weight is not None and weight.dim() != 2
    ):
        return kernel(call)
    rows = call["num_weights"] if weight is None else len(weight)
    if not (indices >= rows).any():
        return kernel(call)
    call = call.replace(indices=indices.clamp_max(rows))
    if weight is None:
        # The CPU's backward trusts its forward's check, and would write outside its buffers.
        return kernel(call.replace(num_weights=rows + 1))[:rows]
    return kernel(call.replace(weight=torch.cat([weight, weight.new_zeros(1, weight.shape[1])])))


@fault(
    "_embedding_bag_backward",
    "_embedding_bag_dense_backward",
    summary="The gradient of embedding_bag ignores scale_grad_by_freq",
    source=f"{PYTORCH}/issues/190061",
    smallest=2,
)
def embedding_bag_grad_unscaled(kernel: Kernel, call: Call) -> Any:
    return kernel(call.replace(scale_grad_by_freq=False))
