"""The rule for floating-point results. docs/oracle.md gives its reasons."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from npufuzz.oracle.reference import Reference, widen
from npufuzz.oracle.sensitivity import input_sensitivity, kernel_sensitivity
from npufuzz.targets.profile import Profile
from npufuzz.verdict import Label
from npufuzz_strategies.building import DTYPE_NAMES
from npufuzz_strategies.dtype_table import DTYPES, DType

_FLOAT16, _FLOAT32, _FLOAT64 = DTYPES["float16"], DTYPES["float32"], DTYPES["float64"]
_TF32_EPS = 2.0**-10
_LOOSE = 2.0**-11
_ORDINARY_RANGE = 2.0**60


def same(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Where two tensors are equal, counting NaN as equal to itself, and 0 to -0."""
    return (first == second) | ((first != first) & (second != second))


def worst_place(scores: torch.Tensor) -> tuple[int, ...]:
    flat, index = int(scores.argmax()), []
    for size in reversed(scores.shape):
        flat, place = divmod(flat, size)
        index.append(place)
    return tuple(reversed(index))


def has_special_input(reference: Reference) -> bool:
    return not all(tensor.isfinite().all() for tensor in reference.inputs.values())


@dataclass(frozen=True)
class Miss:
    index: tuple[int, ...]
    label: Label
    expected: Any
    allowed: float
    excess: float
    cpu_agrees: bool


class FloatCheck:
    """Judges one output. Each step is dearer than the last, and runs only if elements are open."""

    def __init__(
        self, reference: Reference, output: int, got: torch.Tensor, profile: Profile
    ) -> None:
        self._reference, self._output, self._profile = reference, output, profile
        expected = reference.outputs[output]
        self._step, self._gradient = expected.step, expected.gradient_of is not None
        self._policy = reference.policy(expected.step)
        self._torch_dtype = got.dtype
        self._dtype = DTYPES[DTYPE_NAMES[got.dtype]]
        self._got, self._cpu = widen(got), widen(expected.tensor)
        chained = any(step.results for step in reference.case.steps[: expected.step])
        self._exact = self._policy.exact and not self._gradient and not chained
        self._composite = self._policy.composite or self._gradient or chained
        self._wide_total = demands_wide_total(reference, output, profile)
        self.cpu_wrong = False

    def miss(self, undefined: torch.Tensor | None) -> Miss | None:
        got, cpu = self._got, self._cpu
        agrees = same(got, cpu)
        if not self._exact:
            agrees |= cpu.isfinite() & ((got - cpu).abs() <= 2 * self._dtype.eps * cpu.abs())
        if self._wide_total:
            agrees &= cpu.isfinite()
        open_ = ~agrees if undefined is None else ~agrees & ~undefined
        if not open_.any():
            return None
        disputed = open_.clone()
        open_ &= ~same(got, self._rounded(self._ref))
        bound = torch.zeros(got.shape, dtype=torch.float64)
        for term in () if self._exact else self._terms():
            bound = bound + term
            open_ &= ~self._within(got, self._ref, bound)
            if not open_.any():
                self.cpu_wrong = self._cpu_is_off(disputed, bound)
                return None
        for excuse in self._excuses(bound):
            open_ &= ~excuse
            if not open_.any():
                return None
        return self._worst(open_, bound)

    @cached_property
    def _ref(self) -> torch.Tensor:
        return self._reference.wide[self._output].tensor

    def _rounded(self, wide: torch.Tensor) -> torch.Tensor:
        return widen(wide.to(self._torch_dtype))

    @cached_property
    def _narrowest(self) -> torch.dtype:
        """The dtype that limits precision: a gradient is no finer than the step's outputs."""
        dtypes = [self._torch_dtype]
        if self._composite:
            dtypes += [output.tensor.dtype for output in self._reference.outputs[: self._output]]
        return max(dtypes, key=lambda dtype: DTYPES[DTYPE_NAMES[dtype]].eps)

    @property
    def _limits(self) -> DType:
        return DTYPES[DTYPE_NAMES[self._narrowest]]

    @cached_property
    def _length(self) -> int:
        policy, reference = self._policy, self._reference
        length: int = reference.ask(self._step, policy.length) if policy.length else 0
        if self._gradient:
            # An input that was broadcast or reused sums over the outputs that it reached.
            outputs = max(output.tensor.numel() for output in reference.outputs)
            length += outputs if policy.length else outputs // max(self._got.numel(), 1)
        return length

    @cached_property
    def _unit(self) -> str | None:
        if self._narrowest != torch.float32 or self._policy.unit is None:
            return None
        return self._profile.float32_units.get(self._policy.unit)

    @cached_property
    def _drift(self) -> float:
        """The relative error that a correct kernel may gather before its last rounding."""
        # In float64 the reference's own error is as large as the target's.
        working = 4 * _FLOAT64.eps if self._limits.eps < _FLOAT32.eps else _FLOAT32.eps
        summing = self._limits.eps if self._profile.half_accumulators else 0
        drift = 4 * working + self._length / 8 * max(working, summing)
        return drift + (_TF32_EPS if self._unit else 0)

    def _conditioning(self, extra: float, runs: int) -> torch.Tensor:
        limits, reference = self._limits, self._reference
        rounds = limits.half and self._composite
        least = limits.smallest_normal if rounds else 0
        names: Any = reference.inputs
        if self._policy.exact and len(reference.case.steps) == 1:
            # Moving the inputs would break their ties, which decide where a gradient goes.
            names = reference.case.step.upstream
        return input_sensitivity(
            reference,
            self._output,
            names=names,
            size=self._drift + extra + (limits.eps if rounds else 0),
            least=_FLOAT16.smallest_normal if self._unit == "float16" else least,
            runs=runs,
        )

    @cached_property
    def _cond(self) -> torch.Tensor:
        return self._conditioning(0, runs=8)

    @cached_property
    def _tail(self) -> Any:
        if self._policy.tail is None:
            return 0.0
        scale = self._reference.ask(self._step, self._policy.tail)
        if self._gradient:
            upstream = self._reference.inputs[
                self._reference.case.steps[self._step].companions()[0]
            ]
            scale = scale * upstream.abs().max()
        return scale

    def _terms(self) -> Iterator[torch.Tensor]:
        """The parts of the bound, cheapest first."""
        limits, policy = self._limits, self._policy
        size = self._ref.abs().nan_to_num(0, 0, 0)
        if policy.logarithm and not self._gradient:
            size = size.clamp_min(1)
        floor = limits.smallest_normal * (limits.eps if self._narrowest == torch.float16 else 1)
        base = (2 * limits.eps + 2 * self._drift) * size + floor
        base = base + 2 * min(limits.eps, _FLOAT32.eps) * self._tail
        term = policy.gradient_term if self._gradient else policy.term
        if term is not None:
            leading = (limits.eps, *self._gradient_arguments())
            own = torch.as_tensor(self._reference.ask(self._step, term, *leading))
            base = base + own.nan_to_num(0, torch.inf)
        yield base
        yield 3 * self._cond
        if self._composite:
            yield 3 * kernel_sensitivity(self._reference, self._output, limits, self._narrowest)

    def _gradient_arguments(self) -> tuple[Any, ...]:
        name = self._reference.outputs[self._output].gradient_of
        if name is None:
            return ()
        upstream = self._reference.case.steps[self._step].companions()[0]
        return self._reference.inputs[name], self._reference.inputs[upstream]

    def _within(self, got: torch.Tensor, ref: torch.Tensor, bound: torch.Tensor) -> torch.Tensor:
        close = ((got - ref).abs() <= bound) | (bound.isinf() & ref.isfinite())
        if got.is_complex():
            return close
        # Rounding at the dtype's limit may go either way.
        return close | (got.isinf() & (ref * got.sign() + bound >= self._dtype.max))

    def _cpu_is_off(self, disputed: torch.Tensor, bound: torch.Tensor) -> bool:
        off = disputed & ~same(self._cpu, self._rounded(self._ref)) & ~same(self._cpu, self._got)
        off &= ~self._within(self._cpu, self._ref, 4 * bound)
        if off.any():
            off &= ~self._within(self._cpu, self._ref, 4 * bound + 12 * self._cond)
        return bool(off.any())

    def _excuses(self, bound: torch.Tensor) -> Iterator[torch.Tensor]:
        """Masks of the elements on which correct devices differ by more than rounding."""
        got, ref, reference = self._got, self._ref, self._reference
        lost = ~got.isfinite()
        if self._policy.length or self._composite:
            yield lost & ~self._rounded(ref).isfinite()
            if not self._wide_total:
                yield ~self._cpu.isfinite() & ref.isfinite()
            yield (lost | ~ref.isfinite()) & self._magnitudes_overflow()
        if self._profile.saturates:
            yield ~self._rounded(ref).isfinite() | ~self._cpu.isfinite()
            yield torch.tensor(has_special_input(reference))
            if self._policy.length or self._composite:
                yield self._magnitudes_overflow()
        if self._unit == "float16":
            yield torch.tensor(self._largest_input > _FLOAT16.max)
        if self._narrowest != torch.float16:
            least = self._limits.smallest_normal
            flushed = reference.rerun(lambda _, buffer: buffer * (buffer.abs() >= least))
            other = flushed[self._output].tensor
            yield same(got, self._rounded(other)) | self._within(got, other, bound)

    def _magnitudes_overflow(self) -> torch.Tensor:
        """Where some order of summing would overflow the accumulator."""
        rerun = self._reference.rerun(lambda _, x: x.abs().nan_to_num(0, 0).to(x.dtype))
        limit = max(self._limits.max, 0 if self._profile.half_accumulators else _FLOAT32.max)
        # A mean divides only afterwards.
        return ~(rerun[self._output].tensor.abs() * max(self._length, 1) < limit)

    @cached_property
    def _magnitudes(self) -> torch.Tensor:
        inputs = [tensor.abs().double().flatten() for tensor in self._reference.inputs.values()]
        magnitudes = torch.cat([torch.ones(1, dtype=torch.float64), *inputs])
        return magnitudes[magnitudes.isfinite() & (magnitudes > 0)]

    @property
    def _largest_input(self) -> float:
        return float(self._magnitudes.max())

    def _worst(self, open_: torch.Tensor, bound: torch.Tensor) -> Miss:
        got, ref = self._got, self._ref
        label, failing = self._label(open_, bound)
        excess = ((got - ref).abs() / bound).nan_to_num(torch.inf, torch.inf)
        index = worst_place(torch.where(failing, excess, -1))
        cpu_agrees = same(self._cpu, self._rounded(ref)) | self._within(self._cpu, ref, bound)
        rounded = self._rounded(ref)
        expected = rounded if self._exact or not rounded[index].isfinite() else ref
        return Miss(
            index,
            label,
            expected[index].item(),
            float(bound[index]),
            float(excess[index]),
            bool(cpu_agrees[index]),
        )

    def _label(self, open_: torch.Tensor, bound: torch.Tensor) -> tuple[Label, torch.Tensor]:
        """The worst label among the open elements, and the elements that have it."""
        got, ref, loose = self._got, self._ref, bound
        if not self._exact:
            loose = bound + _LOOSE * ref.abs() + 4 * self._conditioning(_LOOSE / 2, runs=4)
            loose = loose + self._dtype.eps * self._tail
            loose = loose + (4 * _FLOAT32.eps if self._policy.approximates else 0)
        far = open_ & ~self._within(got, ref, loose)
        if not far.any():
            return "inaccurate", open_
        if has_special_input(self._reference):
            return "special", far
        if max(self._largest_input, 1 / float(self._magnitudes.min())) > _ORDINARY_RANGE:
            return "range", far
        half_limit = self._dtype.max / 2
        near_limit = (ref.abs() > half_limit) | (self._largest_input > half_limit)
        cpu_misses = ~same(self._cpu, self._rounded(ref)) & ~self._within(self._cpu, ref, loose)
        if self._wide_total:
            cpu_misses &= self._cpu.isfinite()
        wrong = far & ~cpu_misses & ~(~got.isfinite() & near_limit)
        return ("wrong", wrong) if wrong.any() else ("range", far)


def demands_wide_total(reference: Reference, output: int, profile: Profile) -> bool:
    """Whether the target must keep a total that the CPU's half-precision kernel may overflow."""
    expected = reference.outputs[output]
    policy = reference.policy(expected.step)
    return (
        expected.tensor.dtype == torch.float16
        and policy.length is not None
        and not (policy.composite or profile.half_accumulators or expected.gradient_of)
        and len(reference.case.steps) == 1
    )
