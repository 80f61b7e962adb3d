"""How far a result moves under the rounding that any correct device may do.

Each function yields the largest change of every element so far, rerun after rerun, so that a
caller can stop as soon as the result is within bounds.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import cycle
from typing import Any

import torch

from npufuzz.worker.execution.kernel_hooks import AfterEachKernel
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.model.case import leaves
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.values import PIECE
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

_Move = Callable[[torch.Tensor, torch.Tensor, torch.Generator], torch.Tensor]

# Their gradients find the winner by testing for equality, which any perturbation would break.
_SELECTING = ("amax", "amin", "max", "min", "aminmax")
_FLOAT32 = DTYPES["float32"]
_VANISHING, _SCRAMBLE = 0.3, 2.0**24
_TINY_STEP, _JUMP, _DIRECTIONS = 2.0**-40, 2.0**-16, 4


def reach_of(tensor: torch.Tensor, size: float, least: float) -> torch.Tensor:
    """How far each element may move. Zeros, infinities and NaN stay."""
    magnitude = tensor.abs().nan_to_num_(0, 0)
    return magnitude.clamp_min(least).mul_(magnitude.sign_().mul_(size))


def moved(tensor: torch.Tensor, reach: torch.Tensor, random: torch.Generator) -> torch.Tensor:
    """Move each element by ±(0.5 to 1) × its reach."""
    parts = (2,) if tensor.is_complex() else ()
    unit = torch.rand((*tensor.shape, *parts), generator=random, dtype=torch.float32).sub_(0.5)
    unit.add_(unit.sign(), alpha=0.5)
    return tensor + reach * (torch.view_as_complex(unit) if parts else unit)


def _moved_alike(
    tensor: torch.Tensor, reach: torch.Tensor, random: torch.Generator
) -> torch.Tensor:
    """The same, but equal elements move equally."""
    parts = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    factor = _SCRAMBLE * (1 + float(torch.rand((), generator=random)))
    unit = (parts.frexp().mantissa.abs() * factor).frac().nan_to_num(0).sub_(0.5)
    unit.add_(unit.sign(), alpha=0.5)
    return tensor + reach * (torch.view_as_complex(unit) if tensor.is_complex() else unit)


def input_sensitivity(
    reference: Reference,
    output: int,
    *,
    names: Collection[str | None],
    size: float,
    least: float,
    inputs_round: bool = False,
) -> Iterator[torch.Tensor]:
    """The finite change when the named inputs are perturbed.

    Where the inputs themselves are rounded, the errors of equal ones add up, and do not cancel.
    """
    random = torch.Generator().manual_seed(0)
    ref = reference.wide[output].tensor
    largest = torch.zeros(ref.shape, dtype=torch.float64)
    reaches: dict[str, torch.Tensor] = {}

    def perturb(move: _Move, name: str, buffer: torch.Tensor) -> torch.Tensor:
        if name not in names:
            return buffer
        if buffer.numel() > PIECE:
            # The same moves, without several more tensors of its size.
            for part in buffer.view(-1).split(PIECE):
                part.copy_(move(part, reach_of(part, size, least), random))
            return buffer
        if name not in reaches:
            reaches[name] = reach_of(buffer, size, least)
        return move(buffer, reaches[name], random)

    for move in cycle((moved, _moved_alike) if inputs_round else (moved,)):
        change = (reference.rerun(partial(perturb, move))[output].tensor - ref).abs()
        yield (largest := torch.maximum(largest, change.nan_to_num_(0, 0, 0)))


def kinks(reference: Reference, output: int) -> torch.Tensor:
    """Where there is no derivative: a result is NaN, or it or the gradient jumps at a tiny step."""
    random = torch.Generator().manual_seed(0)
    wide, upstream = reference.wide, reference.case.step.upstream
    results = [n for n, o in enumerate(wide) if not o.gradient_of and o.tensor.is_floating_point()]
    jumps = ~wide[output].tensor.isfinite()
    for _ in range(_DIRECTIONS):
        moves = {
            name: moved(torch.zeros_like(each), each.abs().clamp_min(1) * _TINY_STEP, random)
            for name, each in reference.inputs.items()
            if name not in upstream and (each.is_floating_point() or each.is_complex())
        }
        for sign in (1, -1):
            try:
                beside = reference.rerun(partial(_shifted, moves, sign))
            except RuntimeError:  # The inputs lie on the edge of the op's domain.
                return torch.ones_like(jumps)
            if any(_jumps(wide[n].tensor, beside[n].tensor).any() for n in results):
                return torch.ones_like(jumps)
            jumps |= _jumps(wide[output].tensor, beside[output].tensor)
    return jumps


def _jumps(before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    return ~((after - before).abs() <= _JUMP * before.abs() + _TINY_STEP / _JUMP)


def _shifted(
    moves: Mapping[str, torch.Tensor], sign: int, name: str, buffer: torch.Tensor
) -> torch.Tensor:
    fits = name in moves and moves[name].shape == buffer.shape
    return buffer + sign * moves[name] if fits else buffer


def step_sensitivity(
    reference: Reference, output: int, allowed: Mapping[tuple[int, int], torch.Tensor]
) -> Iterator[torch.Tensor]:
    """The change when a chain's earlier results are off by what their steps are allowed.

    It is infinite where that decides whether the result is finite.
    """
    random = torch.Generator().manual_seed(0)
    ref = reference.wide[output].tensor
    largest = torch.zeros(ref.shape, dtype=torch.float64)

    def off_by(result: torch.Tensor, reach: torch.Tensor) -> torch.Tensor:
        # What cancels may leave exactly 0, which no random move would hit.
        vanishes = (result.abs() <= reach) & (torch.rand((), generator=random) < _VANISHING)
        return moved(result, reach, random).masked_fill(vanishes, 0)

    def perturb(step: int, results: list[torch.Tensor]) -> list[torch.Tensor]:
        reaches = (allowed.get((step, place)) for place in range(len(results)))
        return [
            result if reach is None else off_by(result, reach.nan_to_num(0, 0))
            for result, reach in zip(results, reaches, strict=True)
        ]

    while True:
        rerun = reference.rerun(passed_on=perturb)[output].tensor
        change = (rerun - ref).abs().nan_to_num(0, 0)
        change = change.masked_fill(rerun.isfinite() != ref.isfinite(), torch.inf)
        yield (largest := torch.maximum(largest, change))


def kernel_sensitivity(
    reference: Reference, output: int, dtype: torch.dtype, *, size: float, saturates: bool
) -> Iterator[torch.Tensor]:
    """The change when every intermediate kernel rounds its result to the dtype.

    Perturbed inputs cannot show this: a saturated sigmoid's gradient depends on the rounding of
    its saved output. The change is infinite where an intermediate value overflows.
    Subnormal intermediate values are flushed.
    """
    random = torch.Generator().manual_seed(0)
    limits = DTYPES[DTYPE_NAMES[dtype]]
    ref = reference.wide[output].tensor
    largest = torch.zeros(ref.shape, dtype=torch.float64)

    narrow = {torch.float64: dtype.to_real(), torch.complex128: torch.complex64}
    # float64 holds every value, so there only an op's policy tells that nothing was rounded.
    if dtype.to_real() == torch.float64 and not reference.policy(-1).exact:
        narrow[torch.float64] = torch.float32

    def round_results(kernel: str, result: Any, of_magnitudes: Callable[[], Any]) -> None:
        if kernel in ("sum", "mean") and result.dtype in narrow:
            # Exact terms still have partial sums that round, or overflow. A mean hides its total.
            total = of_magnitudes().abs()
            unseen = (total if kernel == "mean" else total - result.abs()).nan_to_num(0, 0, 0)
            of_one_sign = total - unseen / 2
            result.copy_(moved(result, unseen * min(limits.eps, _FLOAT32.eps) / 2, random))
            overflows = (unseen > 0) & (of_one_sign > max(limits.max, _FLOAT32.max))
            result.masked_fill_(overflows, torch.inf)
        for tensor in () if "empty" in kernel or kernel in _SELECTING else leaves(result):
            if not isinstance(tensor, torch.Tensor) or tensor.dtype not in narrow:
                continue
            # A value that the dtype holds was only selected or copied, and later kernels may
            # test it for equality.
            exact = (tensor.to(narrow[tensor.dtype]).to(tensor.dtype) == tensor) | tensor.isnan()
            if not exact.all():
                new = moved(tensor, reach_of(tensor, size, limits.smallest_normal), random)
                beyond = new.sgn() * (limits.max if saturates else torch.inf)
                new = torch.where(new.abs() > limits.max, beyond, new)
                if dtype != torch.float16:
                    new = new * (new.abs() >= limits.smallest_normal)
                tensor.copy_(torch.where(exact, tensor, new))

    while True:
        with AfterEachKernel(round_results):
            rerun = reference.rerun()[output].tensor
        change = (rerun - ref).abs().nan_to_num(torch.inf, torch.inf)
        yield (largest := torch.maximum(largest, torch.where(ref.isfinite(), change, 0)))
