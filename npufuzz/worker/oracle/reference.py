"""The CPU's side of a case: its own result, and the same computation in float64."""

import math
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch

from npufuzz.worker.execution.kernel_hooks import InFloat32, InFloat64
from npufuzz.worker.execution.steps import Arguments, Output, PassedOn, execute, same, written_in
from npufuzz_strategies.model.case import Case, leaves
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.spec.draw import LARGE
from npufuzz_strategies.spec.policy import Policy
from npufuzz_strategies.torch_tensors import (
    CPU,
    TORCH_OBJECTS,
    arguments,
    host_buffers,
    view_of,
    views_of,
)

Change = Callable[[str, torch.Tensor], torch.Tensor]

_MULTIPLYING = ("ternary", "matmul", "linalg")
_NUDGE = 2.0**-10
_SCALES = ("alpha", "beta", "value")
MOST_MEASURED = 4 * LARGE
"""Up to so many elements, the bits of the CPU's results are kept for later runs."""
# In half types, the CPU's kernels take up to a hundred times as long as in float32.
_PRODUCTS = frozenset(("mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward"))
_WIDE = {"float": torch.float64, "complex": torch.complex128}
_WIDE_SYMBOLS = TORCH_OBJECTS | {
    name: _WIDE[info.kind] for name, info in DTYPES.items() if info.inexact
}


def widen(tensor: torch.Tensor) -> torch.Tensor:
    """A copy, in float64 or complex128 if it holds floats."""
    if tensor.is_complex():
        return tensor.to(torch.complex128, copy=True)
    return tensor.to(torch.float64, copy=True) if tensor.is_floating_point() else tensor.clone()


def _in_float64(
    case: Case,
    buffers: dict[str, torch.Tensor],
    passed_on: PassedOn | None = None,
    mode: InFloat64 | None = None,
    calls: list[Arguments] | None = None,
) -> list[Output]:
    if mode is None and catalogue()[case.op].policy.derived:
        # A user's reference may cast to float32, as models do.
        mode = InFloat64(None)
    tensors = views_of(case, buffers)
    # Integer inputs promote to the default dtype.
    torch.set_default_dtype(torch.float64)
    try:
        with mode or nullcontext():
            return execute(
                case,
                tensors,
                CPU,
                side="float64",
                symbols=_WIDE_SYMBOLS,
                passed_on=passed_on,
                calls=calls,
            )
    finally:
        torch.set_default_dtype(torch.float32)


class Reference:
    def __init__(
        self,
        case: Case,
        buffers: dict[str, torch.Tensor] | None = None,
        *,
        fast: bool = False,
        wide_products: bool = False,
    ) -> None:
        self.case = case
        self.fast = fast
        """Judge a gross error after fewer reruns, which may miss a jump in the function."""
        self._wide_products = wide_products
        """Compute large half-precision products in float32, and round their results once."""
        self.buffers = buffers or host_buffers(case)
        """Never written to: targets and reruns copy them."""
        self.seconds = 0.0
        """How long the CPU took."""
        self.written = written_in(case)
        self.kept_reruns: dict[bool, list[Any]] = {}
        """For derived bounds."""
        self._outputs: list[Output] | None = None

    @property
    def outputs(self) -> list[Output]:
        if self._outputs is None:
            started = time.monotonic()
            self._outputs = self.run()
            self.seconds = time.monotonic() - started
        return self._outputs

    def run(self, passed_on: PassedOn | None = None) -> list[Output]:
        """Run on the CPU. Raises whatever the CPU raises."""
        buffers = self.buffers
        if self.written:
            buffers = {name: buffer.clone() for name, buffer in buffers.items()}
        tensors = views_of(self.case, buffers)
        with InFloat32(_PRODUCTS.__contains__) if self._widens_products() else nullcontext():
            return execute(self.case, tensors, CPU, side="cpu", passed_on=passed_on)

    def _widens_products(self) -> bool:
        if not self._wide_products:
            return False
        multiplies = any(catalogue()[step.op].policy.unit for step in self.case.steps)
        return multiplies and self.case.elements > MOST_MEASURED

    @property
    def by_property(self) -> bool:
        return any(self.policy(step).properties for step in range(len(self.case.steps)))

    def is_repeatable(self) -> bool:
        """False if the CPU's kernel reads memory that it should not. True for random ops."""
        if self.by_property:
            return True
        first, second = ([output.tensor for output in each] for each in (self.outputs, self.run()))
        pairs = zip(first, second, strict=True)
        return all(a.shape == b.shape and bool(((a == b) | (a != a)).all()) for a, b in pairs)

    def flushed(self) -> "Reference | None":
        """The reference with subnormal inputs read as 0, or None if there are none."""
        buffers = dict(self.buffers)
        for name, buffer in self.buffers.items():
            if buffer.dtype in (torch.float32, torch.bfloat16):
                subnormal = (buffer != 0) & (buffer.abs() < DTYPES["float32"].smallest_normal)
                buffers[name] = buffer.masked_fill(subnormal, 0) if subnormal.any() else buffer
        if all(buffers[name] is buffer for name, buffer in self.buffers.items()):
            return None
        reference = Reference(self.case, buffers, wide_products=self._wide_products)
        try:
            _ = reference.outputs
        except Exception:
            return None
        return reference

    @cached_property
    def wide(self) -> list[Output]:
        return _in_float64(self._contiguous[0], self._wide_buffers())

    def _wide_buffers(self) -> dict[str, torch.Tensor]:
        # What nothing writes to can be shared with `inputs`.
        shared = {} if self.written else self._widened
        return {
            name: shared[name] if name in shared and each is self.buffers[name] else widen(each)
            for name, each in self._contiguous[1].items()
        }

    @cached_property
    def _widened(self) -> dict[str, torch.Tensor]:
        return {name: widen(each) for name, each in self.buffers.items()}

    @cached_property
    def inputs(self) -> dict[str, torch.Tensor]:
        """Every input in float64, as it was before any step ran."""
        tensors = views_of(self.case, self._widened)
        used = {name for step in self.case.steps for name in (*step.operands(), *step.upstream)}
        return {name: tensor.detach() for name, tensor in tensors.items() if name in used}

    @cached_property
    def operands(self) -> list[torch.Tensor]:
        """The inputs, and the results that a chain passes on, as the CPU has them."""
        passed_on = (o.tensor for o in self.outputs if self.case.steps[o.step].results)
        return [*self.inputs.values(), *map(widen, passed_on)]

    def rerun(
        self,
        change: Change | None = None,
        passed_on: PassedOn | None = None,
        mode: InFloat64 | None = None,
    ) -> list[Output]:
        """Run in float64, after changing each buffer of floats."""
        case, narrow = self._contiguous
        buffers = {name: widen(buffer) for name, buffer in narrow.items()}
        if change is not None:
            for name, buffer in buffers.items():
                if DTYPES[case.tensors[name].dtype].inexact:
                    buffers[name] = change(name, buffer)
        return _in_float64(case, buffers, passed_on, mode)

    def reached_from(self, masks: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        """For each output, where it depends on the masked elements of these upstream gradients."""
        tensors = self._contiguous[0].tensors

        def poisoned(name: str, buffer: torch.Tensor) -> torch.Tensor:
            if name in masks:
                view_of(buffer, tensors[name]).masked_fill_(masks[name], torch.nan)
            return buffer

        try:
            return [output.tensor.isnan() for output in self.rerun(poisoned)]
        except (RuntimeError, ValueError):  # The op refuses a NaN.
            return self._everywhere()

    def reached_by_the_middle(self, name: str) -> list[torch.Tensor]:
        """For each output, where it follows an input's middle element. A NaN may crash a kernel."""
        tensor = self._contiguous[0].tensors[name]

        def moved(own: str, buffer: torch.Tensor) -> torch.Tensor:
            if own == name:
                middle = view_of(buffer, tensor)[tuple(size // 2 for size in tensor.shape)]
                middle.mul_(1 - _NUDGE).add_(_NUDGE / 2)
            return buffer

        try:
            pairs = zip(self.wide, self.rerun(moved), strict=True)
            return [~same(before.tensor, after.tensor) for before, after in pairs]
        except (RuntimeError, ValueError):  # It has left the op's domain, or changed a shape.
            return self._everywhere()

    @cached_property
    def reached_by_non_finite(self) -> list[torch.Tensor]:
        """For each output, where finite numbers in place of NaN and infinity would change it."""
        passed_on = self.operands[len(self.inputs) :]
        if self.has_non_finite_argument or not all(each.isfinite().all() for each in passed_on):
            return self._everywhere()

        def saturated(sign: int, name: str, buffer: torch.Tensor) -> torch.Tensor:
            most = DTYPES[self.case.tensors[name].dtype].max
            return buffer.nan_to_num(sign * most, most, -most)

        changes: list[Change] = [partial(saturated, sign) for sign in (0, 1, -1)]
        # The largest number may overflow in its turn, and an ordinary one does not.
        changes.append(lambda _, buffer: buffer.nan_to_num(1, 1, -1))
        try:
            reruns = [self.rerun(change) for change in changes]
            reached = [
                ~torch.stack([same(own.tensor, each.tensor) for each in others]).all(0)
                for own, *others in zip(self.wide, *reruns, strict=True)
            ]
        except (RuntimeError, ValueError):  # They are outside its domain, or change a shape.
            return self._everywhere()
        # A gradient may be computed from a result.
        fed = zip(self.case.step.upstream, reached, strict=False)
        if len(self.case.steps) == 1 and (masks := {name: mask for name, mask in fed if name}):
            return [a | b for a, b in zip(reached, self.reached_from(masks), strict=True)]
        return reached

    def _everywhere(self) -> list[torch.Tensor]:
        return [torch.ones(output.tensor.shape, dtype=torch.bool) for output in self.outputs]

    @property
    def has_non_finite_argument(self) -> bool:
        arguments = leaves([(*step.args, *step.kwargs.values()) for step in self.case.steps])
        return any(isinstance(number, float) and not math.isfinite(number) for number in arguments)

    @cached_property
    def has_non_finite_input(self) -> bool:
        return self.has_non_finite_argument or not all(x.isfinite().all() for x in self.operands)

    def wrapped(self, output: int) -> torch.Tensor:
        """Where an integer result has overflowed its dtype and wrapped around.

        An intermediate product may wrap too, even if the result fits.
        """
        result = self.outputs[output].tensor
        narrow = {name for name, each in self.buffers.items() if each.dtype == result.dtype}
        buffers = {n: each.double() if n in narrow else each for n, each in self.buffers.items()}
        # This fails for indices and bits, which do not overflow anyway.
        with suppress(Exception):
            limits = torch.iinfo(result.dtype)
            buffers = {name: each.clone() for name, each in buffers.items()}
            wide = execute(self.case, views_of(self.case, buffers), CPU, side="cpu")[output].tensor
            intermediate = limits.bits <= 16 and self._largest_product(narrow) > limits.max
            return ((wide < limits.min) | (wide > limits.max) | intermediate).expand_as(result)
        return torch.zeros_like(result, dtype=torch.bool)

    def _largest_product(self, names: Collection[str]) -> float:
        """The largest product of an operand and a scale, or of two operands that are multiplied."""
        tensors, options = views_of(self.case, self.buffers), self.case.step.kwargs
        sizes = sorted(float(tensors[n].double().abs().max()) for n in names if tensors[n].numel())
        scales = [abs(v) for k, v in options.items() if k in _SCALES and isinstance(v, int)]
        if catalogue()[self.case.op].family in _MULTIPLYING:
            return math.prod(sorted([*sizes, *scales])[-2:])
        return max(sizes, default=0) * max(scales, default=0)

    @cached_property
    def _contiguous(self) -> tuple[Case, dict[str, torch.Tensor]]:
        """Expanded inputs made contiguous, since a kernel rounds each use of an element anew.

        Other views too, unless the op may look at strides: some CPU kernels misread them.
        """
        computes = not any(self.policy(step).exact for step in range(len(self.case.steps)))
        tensors, buffers = dict(self.case.tensors), dict(self.buffers)
        shared = {tensor.shares for tensor in tensors.values()}
        for name, buffer in self.buffers.items():
            expanded = tensors[name].stored_shape != tensors[name].shape
            if (expanded or (computes and tensors[name].view)) and name not in shared:
                buffers[name] = view_of(buffer, tensors[name]).clone(
                    memory_format=torch.contiguous_format
                )
                tensors[name] = replace(tensors[name], view=None)
        return Case(tensors, self.case.steps), buffers

    def policy(self, step: int) -> Policy:
        return catalogue()[self.case.steps[step].op].policy

    def policy_of(self, output: Output) -> Policy:
        """An op's policy covers its own gradients, but not a chain's or second derivatives."""
        second = self.case.steps[output.step].mode == "second_derivative"
        if output.gradient_of is None or not (second or self.case.is_chain):
            return self.policy(output.step)
        policies = [self.policy(step) for step in range(output.step + 1)]
        return Policy(
            derived=True,
            normwise=any(each.normwise for each in policies),
            approximates=any(each.tail for each in policies),
            # Of the two, a convolution's is the one that devices round by default.
            unit=min((each.unit for each in policies if each.unit), default=None),
        )

    def ask(self, step: int, callback: Callable[..., Any], *leading: Any) -> Any:
        """Call one of a policy's callbacks with the step's arguments."""
        args, kwargs = self._calls[step]
        with torch.no_grad():
            return callback(*leading, *args, **kwargs)

    def has_undefined(self, step: int) -> bool:
        """Whether the step's policy leaves any element of its results unspecified."""
        undefined = self.policy(step).undefined
        masks = self.ask(step, undefined) if undefined else ()
        return any(torch.as_tensor(mask).any() for mask in leaves(masks))

    def ask_about(self, output: Output, callback: Callable[..., Any], *leading: Any) -> Any:
        """The same, for a callback that may give a list with an entry for each output."""
        answer = self.ask(output.step, callback, *leading)
        if not isinstance(answer, list):
            return answer
        return answer[output.place if output.gradient_of is None else 0]

    @cached_property
    def _calls(self) -> list[Arguments]:
        """As the float64 run has them, since callbacks run the CPU's kernels too."""
        case, buffers, calls = self._contiguous[0], self._wide_buffers(), list[Arguments]()
        if case.is_chain:
            _in_float64(case, buffers, calls=calls)
            return calls
        tensors = {name: each.detach() for name, each in views_of(case, buffers).items()}
        return [arguments(step, tensors, CPU, _WIDE_SYMBOLS) for step in case.steps]
