"""Bounds for a kernel of which only the reference is known.

The kernel may take other steps than its reference. But each of its steps is no worse than the exact
one on operands that were rounded. So the reference runs in float64 with every use of every value
moved by a rounding. Unlike moved inputs, that leaves room where terms cancel.
"""

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from npufuzz.common.model.profile import Profile
from npufuzz.worker.execution.kernel_hooks import InFloat64, KernelCall
from npufuzz.worker.oracle.bounds import FLOAT32, TF32_EPS, Bounds
from npufuzz.worker.oracle.reference import Reference
from npufuzz.worker.oracle.sensitivity import moved, reach_of
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

# They round nothing, and later kernels may test their results for equality.
_EXACT = re.compile(
    "a?max|a?min|aminmax|eq|ne|[lg][te]|isnan|isinf|clone|copy|cat|stack|where|masked_fill"
    "|index|index_select|gather|embedding|constant_pad_nd|flip|roll|repeat|tri[lu]|_unsafe_view"
    "|abs|neg|_to_copy"
)
_JUMPING = re.compile("floor|ceil|round|trunc|frac|sign|sgn|fmod|remainder|floor_divide")
_PRODUCTS = re.compile("b?mm|addmm|baddbmm|mv|dot|convolution(_backward)?")
# Kernels often compute these from `exp` and `log`, which near 0 is accurate only absolutely.
_FROM_EXP = re.compile("tanh|sinh|expm1|log1p|log|erf|sigmoid|sin|cos")
_SMOOTH_RERUNS, _RERUNS, _MOST_RERUNS = 3, 8, 16
_EXACTLY_OPPOSITE = 4
_GROSS, _NEAR = 200, 8
_UNSHARED, _MOST_KEPT = 0.5, 1 << 24


class _Roundings:
    """One rerun's moves. With the other `sign`, each is the opposite one."""

    def __init__(
        self, dtype: str, seed: int, sign: int, first: list[torch.Tensor] | None, *, loose: bool
    ) -> None:
        self._random, self._sign, self._loose = torch.Generator().manual_seed(seed), sign, loose
        self._other_random = torch.Generator().manual_seed(seed + _MOST_RERUNS)
        limits = self._limits = DTYPES[dtype]
        self._size = limits.eps * (1 if limits.half else 2)
        self._summing = min(limits.eps, FLOAT32.eps) / 8
        self._first, self._room = None if first is None else iter(first), _MOST_KEPT
        self.operands: list[torch.Tensor] = []
        """If it is the first rerun."""
        self.jumps = False
        """Whether a rounding could tip a decision."""
        self.largest = 0.0

    def _moved(self, tensor: torch.Tensor, size: float, least: float | None = None) -> torch.Tensor:
        reach = reach_of(tensor, size, self._limits.smallest_normal if least is None else least)
        return moved(tensor, reach if self._sign > 0 else -reach, self._random)

    def _used(self, operand: torch.Tensor, size: float) -> torch.Tensor:
        new = self._moved(operand, size)
        if self._first is None:
            self._room -= operand.numel()
            self.operands += [operand.clone()] if self._room > 0 else []
            self.largest = max(self.largest, _largest(operand))
        elif (earlier := next(self._first, None)) is not None and earlier.shape == operand.shape:
            # A kernel may compute a value twice, in two ways, so its uses do not share its error.
            inherited = (operand - earlier).nan_to_num_(0, 0, 0)
            new = moved(new, inherited.mul_(_UNSHARED), self._other_random)
        return new

    def __call__(self, call: KernelCall) -> Any:
        size = max(self._size, TF32_EPS * bool(self._loose and _PRODUCTS.fullmatch(call.name)))
        exact = _EXACT.fullmatch(call.name)
        try:
            result = call.run(None if exact else lambda each: self._used(each, size))
        except RuntimeError:  # An operand has left the kernel's domain.
            result = call.run(None)
        results = result if isinstance(result, tuple | list) else [result]
        tensors = [each for each in results if isinstance(each, torch.Tensor)]
        decides = len(tensors) < len(results) or not all(map(torch.is_floating_point, tensors))
        self.jumps |= bool(_JUMPING.fullmatch(call.name) or (decides and call.operands))
        if exact or decides or not call.operands:
            return result
        for tensor in tensors:
            if self._loose and _FROM_EXP.fullmatch(call.name):
                tensor.copy_(self._moved(tensor, self._size, 1))
            elif not call.is_pointwise and tensor.numel():
                # The errors of a running total do not cancel as random ones do.
                tensor.copy_(self._moved(tensor, _terms(call, tensor) * self._summing))
        return result


def _terms(call: KernelCall, result: torch.Tensor) -> float:
    """About how many meet in one element of the result."""
    counts = [each.numel() for each in call.operands]
    if _PRODUCTS.fullmatch(call.name):
        return math.sqrt(math.prod(sorted(counts)[-2:]) / result.numel())
    longest = max(result.shape, default=1) if "cum" in call.name else 1
    return max(max(counts) / result.numel(), longest)


def _largest(tensor: torch.Tensor) -> float:
    return float(tensor.abs().nan_to_num_(0, 0).max()) if tensor.numel() else 0.0


class _Rerun(NamedTuple):
    results: list[torch.Tensor] | None
    roundings: _Roundings


def _narrowest(reference: Reference) -> str:
    results = (DTYPE_NAMES[each.tensor.dtype] for each in reference.outputs)
    dtypes = [*(each.dtype for each in reference.case.tensors.values()), *results]
    # A result in float8 was computed in a wider dtype.
    usual = (each for each in dtypes if 0 < DTYPES[each].eps < 2**-6)
    return max(usual, key=lambda each: DTYPES[each].eps, default="float32")


def _rerun(reference: Reference, roundings: _Roundings) -> list[torch.Tensor] | None:
    # The CPU's fused attention would hide its steps.
    with (
        contextlib.suppress(RuntimeError, ValueError, AssertionError),
        sdpa_kernel(SDPBackend.MATH),
    ):
        return [each.tensor for each in reference.rerun(mode=InFloat64(roundings))]
    return None


def _reruns(reference: Reference, *, loose: bool = False) -> Iterator[_Rerun]:
    """All of a case's results share them."""
    kept: list[_Rerun] = reference.kept_reruns.setdefault(loose, [])
    for number in itertools.count():
        if number == len(kept):
            # Of two opposite moves, one crosses a threshold that is near.
            opposite = bool(number % 2 and kept[-1].roundings.jumps)
            first = kept[0].roundings.operands if kept else None
            if kept and kept[0].roundings.jumps and number < _EXACTLY_OPPOSITE:
                first = []
            seed, sign = number - opposite, -1 if opposite else 1
            roundings = _Roundings(_narrowest(reference), seed, sign, first, loose=loose)
            kept.append(_Rerun(_rerun(reference, roundings), roundings))
        yield kept[number]


def largest_step(reference: Reference) -> float:
    """The largest finite magnitude that the reference computes with."""
    return next(_reruns(reference)).roundings.largest


def could_be(reference: Reference, output: int, got: torch.Tensor) -> torch.Tensor:
    """Where roundings could have made an integer result what it is."""
    lowest = highest = reference.wide[output].tensor.double()
    for results, _ in itertools.islice(_reruns(reference), _MOST_RERUNS):
        if results is not None and results[output].shape == got.shape:
            lowest, highest = lowest.minimum(results[output]), highest.maximum(results[output])
    # Among several equal values, the reruns may not have reached every one.
    spread = (highest - lowest) * (highest - lowest > 1)
    return (lowest - spread <= got) & (got <= highest + spread)


class DerivedBounds(Bounds):
    def __init__(self, reference: Reference, output: int, profile: Profile) -> None:
        super().__init__(reference, output, profile)
        self.composite, self.half_accumulators = True, False

    @cached_property
    def length(self) -> int:
        return 0

    def _change(self, results: list[torch.Tensor] | None) -> torch.Tensor:
        if results is None or results[self._output].shape != self.ref.shape:
            return torch.zeros((), dtype=torch.float64)
        change = (results[self._output] - self.ref).abs().nan_to_num(torch.inf, torch.inf)
        return torch.where(self.ref.isfinite(), change, 0)

    def growing(self, excess: Callable[[], float]) -> Iterator[torch.Tensor]:
        # The reference's own error in the kernel's dtype, which it may lower on purpose.
        yield (base := self._base() + 2 * self._cpu_error.max())
        largest = torch.zeros((), dtype=torch.float64)
        reruns = _reruns(self._reference, loose=self.unit is not None or self.policy.approximates)
        for done, (results, roundings) in enumerate(reruns, 1):
            largest = largest.maximum(self._change(results))
            yield base + 3 * largest
            least = _RERUNS if roundings.jumps else _SMOOTH_RERUNS
            near = _GROSS if done < _RERUNS else _NEAR
            most = least if self._reference.fast else _MOST_RERUNS
            if done == most or (done >= least and excess() > near):
                return

    def loosened(self, bound: torch.Tensor) -> torch.Tensor:
        reruns = itertools.islice(_reruns(self._reference, loose=True), 2)
        first, second = (self._change(results) for results, _ in reruns)
        # Beside ordinary values, nobody would see less.
        unseen = self.limits.eps * (1 if self.limits.half else 8)
        return 2 * bound + 3 * first.maximum(second) + TF32_EPS / 2 * self.ref.abs() + unseen


def bounds_of(reference: Reference, output: int, profile: Profile) -> Bounds:
    derived = reference.policy_of(reference.outputs[output]).derived
    return (DerivedBounds if derived else Bounds)(reference, output, profile)
