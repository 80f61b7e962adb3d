"""How far a result moves under the rounding that any correct device may do."""

from collections.abc import Collection
from typing import Any

import torch

from npufuzz.kernel_hooks import AfterEachKernel
from npufuzz.oracle.reference import Reference
from npufuzz_strategies.case import leaves
from npufuzz_strategies.dtype_table import DType


def _jitter(tensor: torch.Tensor, size: float, least: float, random: torch.Generator) -> Any:
    """Move each element by ±(0.5 to 1) × size × its magnitude. A zero never moves."""
    unit = torch.rand(tensor.shape, generator=random, dtype=torch.float64) - 0.5
    move = (unit + 0.5 * unit.sign()) * size * tensor.abs().clamp_min(least)
    return torch.where(tensor.isfinite() & (tensor != 0), tensor + move, tensor)


def input_sensitivity(
    reference: Reference,
    output: int,
    *,
    names: Collection[str],
    size: float,
    least: float,
    runs: int,
) -> torch.Tensor:
    """The largest finite change of each element when the named inputs are nudged."""
    random = torch.Generator().manual_seed(runs)
    ref = reference.wide[output].tensor
    largest = torch.zeros(ref.shape, dtype=torch.float64)

    def nudge(name: str, buffer: torch.Tensor) -> torch.Tensor:
        return _jitter(buffer, size, least, random) if name in names else buffer

    for _ in range(runs):
        change = (reference.rerun(nudge)[output].tensor - ref).abs()
        largest = torch.maximum(largest, change.nan_to_num(0, 0, 0))
    return largest


def kernel_sensitivity(
    reference: Reference, output: int, dtype: DType, torch_dtype: torch.dtype, runs: int = 8
) -> torch.Tensor:
    """The largest change of each element when every kernel on the way rounds its result.

    Nudging inputs cannot show this: the gradient of a saturated sigmoid hangs on the rounding of
    its saved output. The change is infinite where a value on the way overflows.
    """
    random = torch.Generator().manual_seed(runs)
    ref = reference.wide[output].tensor
    largest = torch.zeros(ref.shape, dtype=torch.float64)

    def round_results(kernel: str, result: Any) -> None:
        for tensor in () if "empty" in kernel else leaves(result):
            if not isinstance(tensor, torch.Tensor) or tensor.dtype != torch.float64:
                continue
            # A value that the dtype holds was only selected or copied, and later kernels may
            # test it for equality.
            exact = tensor.to(torch_dtype) == tensor
            if not exact.all():
                moved = _jitter(tensor, dtype.eps, dtype.smallest_normal, random)
                moved = torch.where(moved.abs() > dtype.max, moved * torch.inf, moved)
                tensor.copy_(torch.where(exact, tensor, moved))

    for _ in range(runs):
        with AfterEachKernel(round_results):
            rerun = reference.rerun()[output].tensor
        change = (rerun - ref).abs().nan_to_num(torch.inf, torch.inf)
        largest = torch.maximum(largest, torch.where(ref.isfinite(), change, 0))
    return largest
