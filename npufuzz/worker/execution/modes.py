"""Run a step under autocast, or take its second derivatives."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from npufuzz.common.model.errors import CannotExpress


@contextlib.contextmanager
def autocast(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            region = torch.autocast(device.type, dtype)
    except (AssertionError, RuntimeError) as error:
        raise CannotExpress(f"the target has no autocast to {dtype}") from error
    with region:
        # For a dtype that the device lacks, torch only warns.
        if not torch.is_autocast_enabled(device.type):
            raise CannotExpress(f"the target has no autocast to {dtype}")
        yield


def two_derivatives(inputs: Any, outputs: Any, upstream: Any) -> Any:
    """The gradients. Then those of their weighted sum, for the inputs and upstream gradients."""
    fed = [
        (output, each.detach().requires_grad_())
        for output, each in zip(outputs, upstream, strict=False)
        if each is not None
    ]
    loss: Any = sum((output * each).sum() for output, each in fed)
    first = torch.autograd.grad([loss], inputs, create_graph=True, materialize_grads=True)
    sources = [*inputs, *(each for _, each in fed)]
    total: Any = 0
    for each in first:
        weights = [place % 7 / 2 - 1.25 for place in range(each.numel())]
        weight = torch.tensor(weights, dtype=each.dtype).view(each.shape).to(each.device)
        total = total + (each * weight).sum()
    second = [torch.zeros_like(each) for each in sources]
    if total.requires_grad:
        second = list(torch.autograd.grad([total], sources, materialize_grads=True))
    # Autograd may give lazy zeros, which have no memory until they are copied.
    return [each.detach().clone() for each in (*first, *second)]
