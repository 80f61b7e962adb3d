"""Faults in nll_loss and its gradient."""

from typing import Any

import torch

from npufuzz.sim import allocator
from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import PYTORCH, fault
from npufuzz.sim.kernels.losses import MEAN, SUM, kept_targets, target_weights


@fault(
    "nll_loss_forward",
    summary="Mean nll_loss counts the rows that a negative ignore_index drops",
    source="https://github.com/pytorch/xla/issues/859",
)
def nll_mean_counts_ignored(kernel: Kernel, call: Call) -> Any:
    loss, total_weight = kernel(call)
    kept = kept_targets(call)
    if call["reduction"] == MEAN and call["ignore_index"] < 0 and not kept.all():
        loss.copy_(loss.double() * kept.double().mean() if kept.any() else 0)
    return loss, total_weight


@fault(
    "nll_loss_forward",
    summary="Mean nll_loss divides by the row count instead of the targets' total weight",
    source="https://github.com/iree-org/iree/issues/24228",
)
def nll_mean_ignores_weights(kernel: Kernel, call: Call) -> Any:
    loss, total_weight = kernel(call)
    kept = kept_targets(call)
    if call["reduction"] == MEAN and call["weight"] is not None and kept.any():
        loss.copy_(loss.double() * (target_weights(call).double().sum() / kept.sum()))
    return loss, total_weight


@fault(
    "nll_loss2d_forward",
    summary="Mean float16 nll_loss over spatial input rounds its total to float16 before dividing",
    source=f"{PYTORCH}/issues/85791",
)
def nll2d_half_total_overflows(kernel: Kernel, call: Call) -> Any:
    if call["reduction"] != MEAN or call["self"].dtype != torch.float16:
        return kernel(call)
    total, total_weight = kernel(call.replace(reduction=SUM))
    return total.copy_(total.float() / target_weights(call).sum()), total_weight


@fault(
    "nll_loss_backward",
    summary="The gradient of unbatched nll_loss has junk at the classes of its surplus targets",
    source=f"{PYTORCH}/pull/195411",
    smallest=2,
)
def nll_grad_surplus_targets(kernel: Kernel, call: Call) -> Any:
    result = kernel(call)
    if call["self"].dim() == 1 and call["target"].numel() > 1:
        surplus = call["target"].long()[1:]
        surplus = surplus[
            (surplus != call["ignore_index"]) & (surplus >= 0) & (surplus < len(result))
        ]
        junk = allocator.recycled(result.nbytes).view(result.dtype)[surplus]
        result[surplus] = junk.where(junk != 0, result[surplus])
    return result
