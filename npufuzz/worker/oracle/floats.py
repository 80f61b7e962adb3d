"""Judge one floating-point result, element by element. The manual gives the reasons."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch

from npufuzz.common.model.profile import Profile
from npufuzz.common.model.results import Label
from npufuzz.common.model.waivers import Waiver
from npufuzz.worker.execution.steps import same
from npufuzz.worker.oracle.arrays import alike, flat, widened
from npufuzz.worker.oracle.bounds import FACTORS, FLOAT16, FLOAT32
from npufuzz.worker.oracle.derived import bounds_of, largest_step
from npufuzz.worker.oracle.reference import Reference, widen
from npufuzz.worker.oracle.sensitivity import kinks
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.values import Array
from npufuzz_strategies.torch_tensors import BITS, DTYPE_NAMES

_ORDINARY_RANGE = 2.0**60
# Above this size, NumPy compares bits quicker than torch compares numbers.
_FEW = 4096
# A cast of these to float16 may overflow before any total does.
_WIDER_THAN_FLOAT16 = ("bfloat16", "float32", "float64")


def identical(first: torch.Tensor, second: torch.Tensor) -> bool:
    """A quick test, which a NaN passes only with the same bits."""
    if not first.is_floating_point() or first.dtype != second.dtype:
        return torch.equal(first, second)
    comparable, few = first.element_size() > 1, first.numel() <= _FEW
    if comparable and few and torch.equal(first, second):
        return True
    bits = BITS[first.element_size()]
    first_bits, second_bits = first.resolve_neg().view(bits), second.resolve_neg().view(bits)
    if few:
        return torch.equal(first_bits, second_bits)
    return np.array_equal(first_bits.numpy(), second_bits.numpy()) or (
        comparable and torch.equal(first, second)
    )


def worst_place(scores: torch.Tensor) -> tuple[int, ...]:
    rest, index = int(scores.argmax()), []
    for size in reversed(scores.shape):
        rest, place = divmod(rest, size)
        index.append(place)
    return tuple(reversed(index))


@dataclass(frozen=True)
class Miss:
    index: tuple[int, ...]
    label: Label
    expected: Any
    allowed: float
    excess: float
    cpu_agrees: bool
    rejected: torch.Tensor


class FloatCheck:
    """Each step is more expensive than the last, and runs only while some element is in doubt."""

    def __init__(
        self, reference: Reference, output: int, got: torch.Tensor, profile: Profile
    ) -> None:
        self._reference, self._output, self._profile = reference, output, profile
        self._torch_dtype, self._dtype = got.dtype, DTYPES[DTYPE_NAMES[got.dtype]]
        self._bounds = bounds_of(reference, output, profile)
        self._result = got
        self._is_gradient = reference.outputs[output].gradient_of is not None
        self._wide_total = needs_wide_total(reference, output, profile)
        self.cpu_wrong = False
        self.waived: Counter[Waiver] = Counter()
        """How many elements each waiver has excused."""

    def miss(self, undefined: torch.Tensor | None) -> Miss | None:
        self.waived.clear()
        with np.errstate(all="ignore"):
            left = self._beyond_the_bound(undefined)
        if left is None:
            return None
        places, bound = left
        doubtful = torch.zeros(self._result.shape, dtype=torch.bool)
        doubtful.view(-1)[torch.from_numpy(places)] = True
        for waiver, mask in chain(self._other_references(bound), self._waivers(bound)):
            if waiver is not None:
                self.waived[waiver] += int((doubtful & mask).sum())
            doubtful &= ~mask
            if not doubtful.any():
                return None
        return self._worst(doubtful, bound)

    def _beyond_the_bound(
        self, undefined: torch.Tensor | None
    ) -> tuple[Array, torch.Tensor] | None:
        """The flat places of such elements, and the bound. Only those in doubt are worked on."""
        bounds = self._bounds
        got, cpu = flat(self._result), flat(self._reference.outputs[self._output].tensor)
        differs = (got != cpu) | ~np.isfinite(cpu) if self._wide_total else got != cpu
        if undefined is not None:
            differs &= ~self._spread(undefined)
        (places,) = differs.nonzero()
        got, cpu = widened(got[places]), widened(cpu[places])
        disputed, finite = ~alike(got, cpu), np.isfinite(cpu)
        if disputed.any() and not bounds.exact:
            disputed &= ~(finite & (abs(got - cpu) <= 2 * self._dtype.eps * abs(cpu)))
        (kept,) = (disputed | ~finite if self._wide_total else disputed).nonzero()
        if not kept.size:
            return None
        places, got, cpu, disputed = places[kept], got[kept], cpu[kept], disputed[kept]
        ref = widened(self._spread(bounds.ref)[places])
        rounded = flat(torch.from_numpy(ref).to(self._torch_dtype))
        like_ref = alike(got, rounded)
        if bounds.exact:
            # An op that fills in the dtype's largest number uses another one in float64.
            like_ref &= np.isfinite(got) | ~np.isfinite(cpu) | ~np.isfinite(ref)
        doubtful, disputed = ~like_ref, disputed & ~alike(cpu, rounded)

        def excess() -> float:
            worst = (
                float((abs(got - ref) / allowed)[doubtful].max()) if doubtful.any() else math.nan
            )
            return math.inf if math.isnan(worst) else worst

        allowed: Array
        for bound in bounds.growing(excess):
            allowed = self._spread(bound)[places]
            if unbounded := int((doubtful & np.isinf(allowed) & np.isfinite(ref)).sum()):
                self.waived["unbounded"] += unbounded
            doubtful &= ~self._close(got, ref, allowed)
            disputed &= ~self._close(cpu, ref, allowed)
            if not (doubtful | disputed).any():
                return None
        self.cpu_wrong = not doubtful.any()
        return None if self.cpu_wrong else (places[doubtful], bound)

    def _spread(self, tensor: torch.Tensor) -> Array:
        """Flat, with a value for each element of the result."""
        shape = self._result.shape
        if tensor.shape != shape:
            tensor = (tensor.reshape(()) if tensor.numel() == 1 else tensor).expand(shape)
        return flat(tensor)

    @cached_property
    def _got(self) -> torch.Tensor:
        return widen(self._result)

    @cached_property
    def _cpu(self) -> torch.Tensor:
        return widen(self._reference.outputs[self._output].tensor)

    def _rounded(self, wide: torch.Tensor) -> torch.Tensor:
        return widen(wide.to(self._torch_dtype))

    @cached_property
    def _rounded_ref(self) -> torch.Tensor:
        return self._rounded(self._bounds.ref)

    def _within(
        self, values: torch.Tensor, bound: torch.Tensor, ref: torch.Tensor | None = None
    ) -> torch.Tensor:
        ref = self._bounds.ref if ref is None else ref
        with np.errstate(all="ignore"):
            close = self._close(*map(self._spread, (values, ref, bound)))
        return torch.from_numpy(close).view(values.shape)

    def _close(self, values: Array, ref: Array, bound: Array) -> Array:
        close: Array = (abs(values - ref) <= bound) | (np.isinf(bound) & np.isfinite(ref))
        if not (self._dtype.kind == "complex" or self._bounds.exact):
            # Rounding at the dtype's limit may go either way.
            (infinite,) = np.isinf(values).nonzero()
            if infinite.size:
                reach = ref[infinite] * np.sign(values[infinite]) + bound[infinite]
                close[infinite] |= reach >= self._dtype.max
        return close

    def _cpu_misses(self, bound: torch.Tensor) -> torch.Tensor:
        return ~same(self._cpu, self._rounded_ref) & ~self._within(self._cpu, bound)

    def _other_references(self, bound: torch.Tensor) -> Iterator[tuple[None, torch.Tensor]]:
        """Where the result is within its bound of another right answer, and so needs no waiver."""
        got, least = self._got, self._bounds.limits.smallest_normal
        # torch's own formula may round where float64 does not, as on a narrower operand.
        yield None, self._cpu_misses(bound) & ((got - self._cpu).abs() <= bound)
        if self._bounds.limits is not FLOAT16 and self._magnitudes.min() < least:
            flushed = self._reference.rerun(lambda _, buffer: buffer * ~(buffer.abs() < least))
            other = flushed[self._output].tensor
            yield None, same(got, self._rounded(other)) | self._within(got, bound, other)

    def _waivers(self, bound: torch.Tensor) -> Iterator[tuple[Waiver, torch.Tensor]]:
        """The elements on which correct devices differ by more than rounding."""
        reference, bounds, got, ref = self._reference, self._bounds, self._got, self._bounds.ref
        may_overflow_early = bounds.policy.length is not None or bounds.composite
        no_number = ~self._rounded_ref.isfinite() | ~self._cpu.isfinite()
        if bounds.chained:
            # An intermediate rounding decides whether the result is a number at all.
            yield "unbounded", bound.isinf()
        if got.is_complex() and not bounds.exact:
            # No two libraries agree on which part is infinite, and which is NaN.
            yield "complex_infinity", no_number
        if self._is_gradient and reference.has_non_finite_input:
            yield "gradient_at_nan", ref.isnan()
        if self._is_gradient and (self._profile.own_subgradients or bounds.policy.derived):
            yield "no_derivative", kinks(reference, self._output)
        if self._profile.saturates:
            yield "saturation", no_number
            if reference.has_non_finite_input:
                yield "saturation", reference.reached_by_non_finite[self._output]
            if may_overflow_early:
                yield "saturation", self._magnitudes_overflow
        if may_overflow_early:
            yield "overflow", ~got.isfinite() & ~self._rounded_ref.isfinite()
            if not self._wide_total:
                yield "overflow", ~self._cpu.isfinite() & ref.isfinite()
            if self._is_gradient and bounds.policy.derived:
                # A ReLU passes a gradient through NaN, and a clamp does not.
                yield "overflow", self._forward_overflows
            if (not_finite := (~got.isfinite() | ~ref.isfinite()) & ~self._given_nan).any():
                yield "overflow", not_finite & self._magnitudes_overflow
        if bounds.unit == "float16":
            yield "overflow", self._magnitudes.max() > FLOAT16.max

    @property
    def _forward_overflows(self) -> torch.Tensor:
        """Whether the reference's own result is NaN in the case's dtype, and not in float64."""
        pairs = zip(self._reference.outputs, self._reference.wide, strict=True)
        results = ((own.tensor, wide.tensor) for own, wide in pairs if own.gradient_of is None)
        return torch.tensor(any((own.isnan() & wide.isfinite()).any() for own, wide in results))

    @cached_property
    def _must_pass_nan_on(self) -> bool:
        """A factorisation or a gradient may spread a NaN in its own way."""
        has_nan = any(each.isnan().any() for each in self._reference.operands)
        return has_nan and not (self._is_gradient or self._bounds.policy.normwise)

    @property
    def _given_nan(self) -> torch.Tensor:
        """Where the result must be NaN because an input is, however the other terms overflow."""
        if not self._must_pass_nan_on:
            return torch.tensor(False)
        return self._bounds.ref.isnan() & self._cpu.isnan()

    @cached_property
    def _magnitudes_overflow(self) -> torch.Tensor:
        """Where some order of summing would overflow the accumulator."""
        rerun = self._reference.rerun(lambda _, x: x.abs().nan_to_num(0, 0).to(x.dtype))
        limit = max(self._bounds.limits.max, 0 if self._bounds.half_accumulators else FLOAT32.max)
        # A mean divides only afterwards, and a factor such as `alpha` may come last too.
        step = self._reference.case.steps[self._reference.outputs[self._output].step]
        factors = (step.kwargs.get(key) for key in FACTORS)
        limit *= math.prod(min(abs(x), 1) or 1 for x in factors if isinstance(x, float))
        largest = rerun[self._output].tensor.abs()
        if self._is_gradient:
            # Without their signs, the inputs may have taken a branch that has no gradient.
            largest = largest.clamp_min(float(self._magnitudes.max()))
        elif self._nan_is_the_answer:
            largest = largest.nan_to_num(0, torch.inf)
        return ~(largest * max(self._bounds.length, 1) < limit)

    @property
    def _nan_is_the_answer(self) -> bool:
        """Whether NaN is the only right result, as for the mean of no terms."""
        reference, magnitudes = self._reference, self._magnitudes
        ordinary = magnitudes.min() > 1 / _ORDINARY_RANGE and magnitudes.max() < _ORDINARY_RANGE
        # Runtimes do not agree on a reduction over an empty tensor.
        filled = all(each.numel() for each in reference.operands)
        plain = not (self._bounds.composite or reference.has_non_finite_input)
        return bool(ordinary) and filled and plain

    @cached_property
    def _magnitudes(self) -> torch.Tensor:
        """The inputs' finite, nonzero magnitudes."""
        inputs = [tensor.reshape(-1) for tensor in self._reference.operands]
        parts = [each.abs() if each.is_complex() else each.double().abs() for each in inputs]
        magnitudes = torch.cat([torch.ones(1, dtype=torch.float64), *parts])
        return magnitudes[magnitudes.isfinite() & (magnitudes > 0)]

    def _worst(self, failing: torch.Tensor, bound: torch.Tensor) -> Miss:
        ref, rounded = self._bounds.ref, self._rounded_ref
        label, worst = self._label(failing, bound)
        excess = ((self._got - ref).abs() / bound).nan_to_num(torch.inf, torch.inf)
        index = worst_place(torch.where(worst, excess, -1))
        expected = rounded if self._bounds.exact or not rounded[index].isfinite() else ref
        return Miss(
            index,
            label,
            expected[index].item(),
            float(bound[index]),
            float(excess[index]),
            cpu_agrees=not self._cpu_misses(bound)[index],
            rejected=failing,
        )

    def _label(self, failing: torch.Tensor, bound: torch.Tensor) -> tuple[Label, torch.Tensor]:
        """The worst label among the failing elements, and the elements that have it."""
        loose = self._bounds.loosened(bound)
        far = failing & ~self._within(self._got, loose)
        if not far.any():
            return "inaccurate", failing
        cpu_misses = self._cpu_misses(loose)
        if self._bounds.policy.derived:
            # Nobody has promised what a kernel does with NaN. A mask may hold -inf, though.
            plain = not any((x.isnan() | (x == torch.inf)).any() for x in self._reference.operands)
            numbers = self._bounds.ref.isfinite() & plain
            if self._reference.has_non_finite_input:
                numbers &= self._got.isfinite()
            if not (far & numbers).any():
                return "special", far
            far = far & numbers
            # In another order, a product of two such numbers overflows.
            if largest_step(self._reference) > _ORDINARY_RANGE:
                cpu_misses = cpu_misses | ~self._got.isfinite()
        elif self._reference.has_non_finite_input:
            about_nan = far & ~cpu_misses & (self._got.isnan() != self._bounds.ref.isnan())
            if about_nan.any() and (self._must_pass_nan_on or self._bounds.exact):
                return "wrong", about_nan
            return "special", far
        largest, smallest = float(self._magnitudes.max()), float(self._magnitudes.min())
        if max(largest, 1 / smallest) > _ORDINARY_RANGE:
            return "range", far
        half_limit = self._dtype.max / 2
        near_limit = (self._bounds.ref.abs() > half_limit) | (largest > half_limit)
        # Outside a function's domain, one library says NaN and another infinity.
        no_number = near_limit | self._bounds.ref.isnan()
        wrong = far & ~cpu_misses & ~(~self._got.isfinite() & no_number)
        return ("wrong", wrong) if wrong.any() else ("range", far)


def needs_wide_total(reference: Reference, output: int, profile: Profile) -> bool:
    """Whether the target must keep a total that the CPU's half-precision kernel may overflow."""
    expected = reference.outputs[output]
    return (
        expected.tensor.dtype == torch.float16
        and reference.policy(expected.step).wide_total
        and not (profile.half_accumulators or expected.gradient_of)
        and len(reference.case.steps) == 1
        and all(t.dtype not in _WIDER_THAN_FLOAT16 for t in reference.case.tensors.values())
    )
