"""How far each element of a floating-point result may lie from the float64 one."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property, reduce
from itertools import islice
from typing import Any

import torch

from npufuzz.common.model.profile import Profile
from npufuzz.worker.oracle.reference import Reference, widen
from npufuzz.worker.oracle.sensitivity import (
    input_sensitivity,
    kernel_sensitivity,
    step_sensitivity,
)
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

FLOAT16, FLOAT32, _FLOAT64 = DTYPES["float16"], DTYPES["float32"], DTYPES["float64"]
TF32_EPS = 2.0**-10
_LOOSE = 2.0**-11
FACTORS = ("alpha", "beta", "value", "scale")
_FAST_RERUNS, _RERUNS, _MOST_RERUNS = 2, 8, 16
_NEAR_WHEN_FAST, _NEAR = 200, 8


class Bounds:
    def __init__(self, reference: Reference, output: int, profile: Profile) -> None:
        self._reference, self._output, self._profile = reference, output, profile
        expected = self._expected = reference.outputs[output]
        self._step, self._gradient_of = expected.step, expected.gradient_of
        self.policy = reference.policy_of(expected)
        self.chained = any(step.results for step in reference.case.steps[: expected.step])
        several_kernels = self.chained or self._gradient_of is not None
        self.composite = self.policy.composite or several_kernels
        # A gradient is no more precise than the outputs that it was computed from.
        earlier = reference.outputs[:output] if self.composite else []
        dtypes = [each.tensor.dtype for each in (expected, *earlier)]
        if reference.case.steps[expected.step].mode == "cast_out":
            # The result may be rounded to the inputs' dtype before it is cast.
            dtypes += [buffer.dtype for buffer in reference.buffers.values()]
        self.narrowest = max(dtypes, key=lambda dtype: DTYPES[DTYPE_NAMES[dtype]].eps)
        self.limits = DTYPES[DTYPE_NAMES[self.narrowest]]
        self._tight = self._gradient_of is not None and self.limits.eps > FLOAT16.eps
        """A bfloat16 gradient gets less margin over its roundings, or an error of 5% would pass."""
        self.half_accumulators = profile.half_accumulators
        self.unit = None
        """What the matrix unit rounds this op's float32 inputs to."""
        if self.narrowest in (torch.float32, torch.complex64) and self.policy.unit is not None:
            self.unit = profile.float32_units.get(self.policy.unit)

    @property
    def ref(self) -> torch.Tensor:
        return self._reference.wide[self._output].tensor

    @property
    def _cpu_error(self) -> torch.Tensor:
        return (widen(self._expected.tensor) - self.ref).abs().nan_to_num_(0, 0, 0)

    @cached_property
    def exact(self) -> bool:
        alone = not self.chained and self._gradient_of is None
        return alone and (self.policy.exact or (self.policy.sums == "plain" and self._cannot_round))

    @property
    def _cannot_round(self) -> bool:
        """Whether the terms are integers, and the dtypes hold their sums in any order."""
        reference = self._reference
        step = reference.case.steps[self._step]
        floats = {
            name: tensor
            for name, tensor in reference.inputs.items()
            if name in step.operands() and tensor.is_floating_point()
        }
        if not floats or self._expected.tensor.is_complex():
            return False
        if any(step.kwargs.get(key, 1) not in (0, 1) for key in FACTORS):
            return False
        if not all(tensor.frac().eq(0).all() for tensor in floats.values()):
            return False
        eps = max(DTYPES[reference.case.tensors[name].dtype].eps for name in floats)
        most = 2 / max(eps, self.limits.eps, TF32_EPS if self.unit else 0)
        totals = reference.rerun(lambda _, buffer: buffer.abs())[self._output].tensor
        return all(each.abs().le(most).all() for each in (totals, *floats.values()))

    @cached_property
    def length(self) -> int:
        """How many terms are summed into one element."""
        policy, reference = self.policy, self._reference
        length: int = reference.ask(self._step, policy.length) if policy.length else 0
        if self._gradient_of is None:
            return length
        # The gradient of a sum does not use the sum.
        return (0 if policy.sums else length) + self._outputs_reached(self._gradient_of)

    def _outputs_reached(self, name: str) -> int:
        """By one element of an input. Its gradient sums over them."""
        reference, size = self._reference, self.ref.numel()
        places = [place for place, each in enumerate(reference.outputs) if not each.gradient_of]
        on_average = max(reference.outputs[n].tensor.numel() for n in places) // max(size, 1)
        if not (self.policy.length and size):
            return on_average
        reached = reference.reached_by_the_middle(name)
        return max(on_average, *(int(reached[place].sum()) for place in places))

    def growing(self, excess: Callable[[], float]) -> Iterator[torch.Tensor]:
        """Bounds that grow wider and more expensive. The last one decides.

        `excess` gives the worst error so far, as a multiple of the last bound. Random
        perturbations can cancel each other, so a near miss gets more reruns.
        """
        if self.exact:
            yield torch.zeros(self.ref.shape, dtype=torch.float64)
            return
        yield (base := self._base())
        sources = [self._conditioning(0)]
        if self.composite:
            sources.append(
                kernel_sensitivity(
                    self._reference,
                    self._output,
                    self.narrowest,
                    size=self._rounding,
                    saturates=self._profile.saturates,
                )
            )
        if self.chained:
            sources.append(step_sensitivity(self._reference, self._output, self._earlier_bounds))
        changes = [torch.zeros((), dtype=torch.float64)] * len(sources)
        for done in range(_MOST_RERUNS):
            near = _NEAR_WHEN_FAST if done < _RERUNS else _NEAR
            if done >= (_FAST_RERUNS if self._reference.fast else _RERUNS) and excess() > near:
                return
            for place, source in enumerate(sources):
                changes[place] = next(source)
                yield base + 3 * reduce(torch.maximum if self._tight else torch.add, changes)

    @cached_property
    def _earlier_bounds(self) -> dict[tuple[int, int], torch.Tensor]:
        """The error that each earlier step may add."""
        outputs, bounds = self._reference.outputs, {}
        for place, output in enumerate(outputs):
            rounded = DTYPES[DTYPE_NAMES[output.tensor.dtype]].inexact
            if output.step < self._step and output.gradient_of is None and rounded:
                own = Bounds(self._reference, place, self._profile)
                if not own.policy.exact:
                    # One perturbation may cancel where the rounding did not.
                    *_, change = islice(own._conditioning(0), _RERUNS)
                    # The CPU's result passes too, and an earlier step may have hidden its cause.
                    bounds[output.step, output.place] = own._cpu_error.maximum(own._base() + change)
        return bounds

    def loosened(self, bound: torch.Tensor) -> torch.Tensor:
        """The bound within which a miss is only inaccurate."""
        if self.exact:
            # A dropped term changes a sum of integers by at least 1.
            return bound if self.policy.exact else (_LOOSE * self.ref.abs()).clamp_max(0.5)
        runs = (_FAST_RERUNS if self._reference.fast else _RERUNS) // 2
        *_, change = islice(self._conditioning(_LOOSE / 2), runs)
        extra = self.limits.eps * self._tail + (4 * FLOAT32.eps if self.policy.approximates else 0)
        loose: torch.Tensor = bound + _LOOSE * self.ref.abs() + 4 * change + extra
        return loose

    @cached_property
    def _drift(self) -> float:
        """The relative error that a correct kernel may gather before its last rounding."""
        # In float64 the reference's own error is as large as the target's.
        working = 4 * _FLOAT64.eps if self.limits.eps < FLOAT32.eps else FLOAT32.eps
        summing = max(working, self.limits.eps if self.half_accumulators else 0)
        return 4 * working + self.length / 8 * summing + (TF32_EPS if self.unit else 0)

    @property
    def _rounding(self) -> float:
        """How far a perturbation moves a value that a kernel would round."""
        return self.limits.eps / 2 if self._tight else self.limits.eps

    @cached_property
    def _upstream(self) -> float:
        """The largest magnitude among the upstream gradients."""
        reference = self._reference
        fed = (reference.inputs[name] for name in reference.case.steps[self._step].companions())
        return max((float(each.abs().max()) for each in fed if each.numel()), default=0.0)

    @cached_property
    def _tail(self) -> Any:
        if self.policy.tail is None:
            return 0.0
        scale = torch.as_tensor(self._reference.ask_about(self._expected, self.policy.tail))
        scale = scale.nan_to_num(0)
        if self._gradient_of is None:
            return scale
        if scale.shape != self.ref.shape:
            scale = scale.max() * max(self.length, 1) if scale.numel() else torch.zeros(())
        return scale * self._upstream

    def _base(self) -> torch.Tensor:
        limits, policy, forward = self.limits, self.policy, self._gradient_of is None
        size = self.ref.abs().nan_to_num_(0, 0, 0)
        size = size.max().expand_as(size) if policy.normwise and size.numel() else size
        size = size.clamp_min(1) if policy.logarithm and forward else size
        floor = limits.smallest_normal * (limits.eps if limits is FLOAT16 else 1)
        bound = (size * (2 * self._rounding + 2 * self._drift)).add_(floor)
        absolute = (
            self._tail + 4 * self._upstream if policy.logarithm and not forward else self._tail
        )
        if torch.is_tensor(absolute) or absolute:
            bound = bound + 2 * min(limits.eps, FLOAT32.eps) * absolute
        if torch.is_tensor(own := self._own_term()) or own:
            # A result that is off by so much is still rounded.
            bound = bound + torch.as_tensor(own).nan_to_num(0, torch.inf) * (1 + limits.eps)
        return bound

    def _own_term(self) -> Any:
        reference, policy = self._reference, self.policy
        eps = TF32_EPS if self.unit else self.limits.eps
        if self._gradient_of is None:
            return reference.ask_about(self._expected, policy.term, eps) if policy.term else 0.0
        if policy.gradient_term is None:
            return 0.0
        name = self._gradient_of
        return reference.ask(self._step, policy.gradient_term, eps, name) * self._upstream

    def _conditioning(self, extra: float) -> Iterator[torch.Tensor]:
        limits, reference = self.limits, self._reference
        dtypes = (DTYPES[reference.case.tensors[name].dtype] for name in reference.inputs)
        # An input of another dtype may be cast to the result's before anything is computed.
        cast = any(0 < dtype.eps < limits.eps for dtype in dtypes)
        rounds = limits.half and (self.composite or cast)
        least = limits.smallest_normal if rounds else 0
        names: Collection[str | None] = reference.inputs
        if self.policy.exact and len(reference.case.steps) == 1:
            # Moving the inputs would break their ties, which decide where a gradient goes.
            names = reference.case.step.upstream
        return input_sensitivity(
            reference,
            self._output,
            names=names,
            size=self._drift + extra + (self._rounding if rounds else 0),
            least=FLOAT16.smallest_normal if self.unit == "float16" else least,
            inputs_round=self.unit is not None,
        )
