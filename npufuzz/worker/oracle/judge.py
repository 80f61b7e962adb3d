"""Compare a target's results and storages with the reference."""

import cmath
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from npufuzz.common.model.op_info import TRANSFER
from npufuzz.common.model.profile import Profile
from npufuzz.common.model.results import LABELS, Failure, Kind, Label, Result, Spot
from npufuzz.common.model.tolerances import Tolerance
from npufuzz.common.model.waivers import REASONS, Waiver
from npufuzz.worker.execution.steps import Output, same, scratch_of
from npufuzz.worker.execution.target import Observation
from npufuzz.worker.oracle.arrays import flat
from npufuzz.worker.oracle.derived import could_be
from npufuzz.worker.oracle.floats import FloatCheck, identical, needs_wide_total, worst_place
from npufuzz.worker.oracle.reference import Reference, widen
from npufuzz.worker.oracle.undefined import undefined_masks
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.torch_tensors import DTYPE_NAMES, view_of

# A scale, its reciprocal, the product and an offset may each be rounded.
_QUANTISING_ROUNDINGS = 4
_MOST_FAILURES = 3


class Judgement:
    def __init__(
        self,
        reference: Reference,
        observed: Observation,
        profile: Profile,
        tolerances: Sequence[Tolerance] = (),
    ) -> None:
        self._tolerances = tolerances
        self._reference, self._observed, self._profile = reference, observed, profile
        self.cpu_wrong = False
        self.waived: Counter[Waiver] = Counter()
        """How many elements each waiver has excused."""
        self._steps = len(reference.case.steps)
        """How many steps can be judged."""
        self._rejected: dict[Spot, tuple[str, torch.Tensor]] = {}
        checks = (self._shapes_and_dtypes, self._storage, self._values, self._aliasing)
        if reference.case.op == TRANSFER:
            # Here a changed input is the wrong result itself.
            checks = (self._shapes_and_dtypes, self._values, self._storage, self._aliasing)
        self.failure = next(filter(None, (check() for check in checks)), None)
        if self.failure and self.failure.kind.startswith("wrong") and self._right_if_flushed():
            self.failure = None
        self.failure = self.failure or self._signs_of_zeros()

    def result(self, case: Case) -> Result:
        if self.failure is not None:
            return Result(case, "failed", self.failure)
        elements = sum([output.tensor.numel() for output in self._reference.outputs])
        if not (waived := tuple((+self.waived).most_common() if self.waived else ())):
            return Result(case, "passed", cpu_wrong=self.cpu_wrong, elements=elements)
        if self.waived.total() < elements:
            return Result(
                case, "passed", cpu_wrong=self.cpu_wrong, elements=elements, waived=waived
            )
        reason = f"{waived[0][0]}: {REASONS[waived[0][0]]}"
        return Result(case, "waived", reason=reason, elements=elements, waived=waived)

    @property
    def wrong_elements(self) -> tuple[str, torch.Tensor] | None:
        """The name of the result that failed, and a mask of all that is rejected in it."""
        return self._rejected[self.failure.spot] if self.failure and self.failure.spot else None

    def _right_if_flushed(self) -> bool:
        """Flushing also changes comparisons, and with them indices, counts and shapes."""
        # A copy computes nothing, and must keep every bit.
        flushed = None if self._reference.case.op == TRANSFER else self._reference.flushed()
        if flushed is None:
            return False
        observed = replace(self._observed, buffers={})
        other = Judgement(flushed, observed, self._profile, self._tolerances)
        self.waived = other.waived
        return other.failure is None

    def _signs_of_zeros(self) -> Failure | None:
        reference = self._reference
        if len(reference.case.steps) > 1 or not reference.policy(0).copies:
            return None
        for place, (cpu, got) in enumerate(
            zip(reference.outputs, self._observed.outputs, strict=True)
        ):
            want, have = cpu.tensor, got.tensor
            if cpu.gradient_of or not want.is_floating_point():
                continue
            wanted, found = flat(want), flat(have)
            lost = (wanted == 0) & (found == 0) & np.signbit(wanted) & ~np.signbit(found)
            if lost.any():
                differs = torch.from_numpy(lost).view(want.shape)
                return self._exactly(want, have, differs, place, self._name(cpu), "wrong")
        return None

    def _tolerances_of(self, output: Output) -> list[Tolerance]:
        op, dtype = self._reference.case.steps[output.step].op, DTYPE_NAMES[output.tensor.dtype]
        return tolerances_of(op, dtype, self._tolerances)

    def _name(self, output: Output) -> str:
        outputs, steps = self._reference.outputs, self._reference.case.steps
        if output.gradient_of is not None:
            second = output.place >= len(self._reference.case.wanting_gradients(steps[output.step]))
            name = f"{'second derivative for' if second else 'gradient of'} {output.gradient_of}"
        elif sum(each.step == output.step and not each.gradient_of for each in outputs) > 1:
            name = f"output {output.place}"
        else:
            name = "output"
        return name if len(steps) == 1 else f"step {output.step + 1} {name}"

    def _shapes_and_dtypes(self) -> Failure | None:
        expected, got = self._reference.outputs, self._observed.outputs
        for place, (cpu, target) in enumerate(zip(expected, got, strict=False)):
            want, have = cpu.tensor, target.tensor
            if want.shape != have.shape and self._after_their_results(place) is not None:
                self._steps = cpu.step
                return None
            if want.shape != have.shape:
                detail = f"expected shape {list(want.shape)}, got {list(have.shape)}"
                return Failure("wrong_shape", f"{self._name(cpu)}: {detail}")
            if want.dtype != have.dtype:
                detail = f"expected {want.dtype}, got {have.dtype}"
                return Failure("wrong_dtype", f"{self._name(cpu)}: {detail}")
        if len(expected) != len(got):
            return Failure("wrong_shape", f"expected {len(expected)} results, got {len(got)}")
        return None

    def _after_their_results(self, place: int) -> torch.Tensor | None:
        """A later result of a chain, as the CPU gives it when fed the target's earlier ones."""
        reference, got = self._reference, self._observed.outputs

        def theirs(step: int, results: list[torch.Tensor]) -> list[torch.Tensor]:
            own = [each.tensor for each in got[:place] if each.step == step < got[place].step]
            return [*(each.clone() for each in own[: len(results)]), *results[len(own) :]]

        if not (reference.case.is_chain and got[place].step):
            return None
        try:
            fed = reference.run(theirs)[place].tensor
        except Exception:
            return None
        return fed if fed.shape == got[place].tensor.shape else None

    def _storage(self) -> Failure | None:
        """Only the elements that a step was asked to write may change."""
        reference = self._reference
        tensors = reference.case.tensors
        written = reference.written.union(*map(scratch_of, reference.case.steps))
        for name, after in self._observed.buffers.items():
            before = reference.buffers[name]
            if name in written and tensors[name].view is None:
                continue
            if after.shape != before.shape:
                return Failure("input_changed", f"{name} changed shape to {list(after.shape)}")
            after = after if after.dtype == before.dtype else after.to(before.dtype)
            if identical(before, after):
                continue
            changed = (~same(before, after)).contiguous()
            viewed = torch.zeros_like(changed)
            for other, spec in tensors.items():
                if (spec.shares or other) == name:
                    stored = replace(spec, shape=spec.stored_shape)
                    view_of(viewed, stored).fill_(True)
                    if other in written:
                        view_of(changed, stored).fill_(False)
            if (outside := changed & ~viewed).any():
                place = int(outside.flatten().int().argmax())
                detail = f"wrote outside {name}, at element {place} of its storage"
                return Failure("out_of_bounds", detail)
            if changed.any():
                index = worst_place(changed.int())
                was, now = _number(before[index].item()), _number(after[index].item())
                return Failure("input_changed", f"an element of {name} changed from {was} to {now}")
        return None

    def _aliasing(self) -> Failure | None:
        for place, (name, follows) in self._observed.aliases.items():
            output = self._name(self._reference.outputs[place])
            detail = f"{output} shares storage with {name}, and is a copy on the CPU"
            if not follows:
                detail = f"{output} is a copy, and shares storage with {name} on the CPU"
            return Failure("wrong_alias", detail)
        return None

    def _values(self) -> Failure | None:
        reference, observed = self._reference, self._observed.outputs
        if all(
            identical(cpu.tensor, got.tensor)
            and not (needs_wide_total(reference, n, self._profile) and _overflowed(cpu.tensor))
            for n, (cpu, got) in enumerate(zip(reference.outputs, observed, strict=True))
        ):
            return None
        for step in range(len(reference.case.steps)):
            if step == self._steps or (reference.case.is_chain and not self._is_determined(step)):
                later = (n for n, output in enumerate(reference.outputs) if output.step >= step)
                self._waive("earlier_step", later)
                break
            for gradients in (False, True):
                failures = self._step_failures(step, gradients)
                # Whatever follows a wrong result is wrong too, and says nothing new.
                if failures:
                    return max(failures, key=lambda failure: LABELS.index(failure.label))
        return None

    def _waive(self, waiver: Waiver, places: Iterable[int]) -> None:
        """Whole results, unless they are the CPU's and so need no excuse."""
        for place in places:
            want, have = (side.outputs[place].tensor for side in (self._reference, self._observed))
            if want.shape != have.shape or not same(want, have).all():
                self.waived[waiver] += want.numel()

    def _is_determined(self, step: int) -> bool:
        """False if an earlier step had a choice or a tolerance, or rounded what this compares."""
        reference = self._reference
        if any(self._tolerances_of(each) for each in reference.outputs if each.step < step):
            return False
        inexact = {
            output.step
            for output in reference.outputs
            if output.place == 0 and DTYPES[DTYPE_NAMES[output.tensor.dtype]].inexact
        }
        own = (output.tensor for output in reference.outputs if output.step == step)
        gives_index = any(not DTYPES[DTYPE_NAMES[tensor.dtype]].inexact for tensor in own)
        decides = gives_index or reference.policy(step).properties is not None
        for earlier in range(step):
            policy = reference.policy(earlier)
            rounds = earlier in inexact and not (policy.exact and self._is_unrounded(earlier))
            if policy.properties or (decides and rounds):
                return False
            if reference.has_undefined(earlier):
                return False
        return True

    def _is_unrounded(self, step: int) -> bool:
        """A cast is exact, in that it has one right result, and yet it rounds."""
        pairs = zip(self._reference.outputs, self._reference.wide, strict=True)
        return all(same(widen(a.tensor), b.tensor).all() for a, b in pairs if a.step == step)

    def _step_failures(self, step: int, gradients: bool) -> list[Failure]:
        reference, policy = self._reference, self._reference.policy(step)
        places = [
            place
            for place, output in enumerate(reference.outputs)
            if output.step == step and (output.gradient_of is not None) == gradients
        ]
        if not places:
            return []
        if policy.properties is not None and not gradients:
            return self._property_failures(step, places)
        if gradients and self._has_ambiguous_gradient(step):
            self._waive("ambiguous_gradient", places)
            return []
        masks = undefined_masks(reference, step, places)
        if unset := self._profile.undefined_results.get(reference.case.steps[step].op):
            own = (n for n in places if not gradients and reference.outputs[n].place in unset)
            masks |= dict.fromkeys(own, torch.tensor(True))
        failures: list[Failure] = []
        for place in places:
            failures += filter(None, [self._compare(place, masks.get(place))])
            # Each failure costs about twenty reruns, and a `_foreach_` op may have fifty results.
            if failures and (failures[-1].label == "wrong" or len(failures) == _MOST_FAILURES):
                break
        return failures

    def _has_ambiguous_gradient(self, step: int) -> bool:
        reference = self._reference
        if reference.case.steps[step].mode == "second_derivative" and reference.has_undefined(step):
            return True
        passed = range(step + 1) if reference.case.is_chain else [step]
        tests = ((each, reference.policy(each).ambiguous_gradient) for each in passed)
        return any(test and reference.ask(each, test) for each, test in tests)

    def _property_failures(self, step: int, places: list[int]) -> list[Failure]:
        reference, properties = self._reference, self._reference.policy(step).properties
        assert properties is not None
        cpu, target = (
            [outputs[place].tensor for place in places]
            for outputs in (reference.outputs, self._observed.outputs)
        )
        expected = reference.ask(step, properties, cpu)
        try:
            got = reference.ask(step, properties, target)
        except (RuntimeError, IndexError) as error:
            return [Failure("wrong_value", f"its outputs do not fit each other: {error}")]
        if [each.shape for each in got] != [each.shape for each in expected]:
            return [Failure("wrong_value", "its outputs have other properties than the CPU's")]
        failures = [
            self._exactly(want, have, differs, place, f"property {place}", self._exact_label)
            for place, (want, have) in enumerate(zip(expected, got, strict=True))
            if (differs := ~same(want, have)).any()
        ]
        if failures and self._profile.saturates and reference.has_non_finite_input:
            # A property does not tell which elements broke it.
            self._waive("saturation", places)
            return []
        return failures

    @property
    def _exact_label(self) -> Label:
        return "special" if self._reference.has_non_finite_input else "wrong"

    def _compare(self, place: int, undefined: torch.Tensor | None) -> Failure | None:
        expected, got = self._reference.outputs[place], self._observed.outputs[place].tensor
        kind: Kind = "wrong_value" if expected.gradient_of is None else "wrong_gradient"
        dtype, name = DTYPE_NAMES[got.dtype], self._name(expected)
        if undefined is not None and (undefined & ~same(expected.tensor, got)).any():
            self.waived["undefined"] += int(undefined.expand(got.shape).sum())
        if not DTYPES[dtype].inexact:
            return self._compare_integers(place, undefined)
        for each in self._tolerances_of(expected):
            cpu = widen(expected.tensor)
            within = cpu.isfinite() & (
                (widen(got) - cpu).abs() <= each.atol + each.rtol * cpu.abs()
            )
            undefined = within if undefined is None else undefined | within
        check = FloatCheck(self._reference, place, got, self._profile)
        miss = check.miss(undefined)
        if miss is not None and (fed := self._after_their_results(place)) is not None:
            # The earlier results were within their bounds, and this step did as the CPU would.
            miss = check.miss(same(fed, got) if undefined is None else undefined | same(fed, got))
        self.cpu_wrong |= check.cpu_wrong
        self.waived += check.waived
        if miss is None:
            return None
        source = "float64 agrees" if miss.cpu_agrees else "in float64; the CPU misses it too"
        wanted, found = _pair(miss.expected, got[miss.index].item())
        detail = f"{_at(name, miss.index)}: expected {wanted} ({source}), got {found}"
        if miss.allowed and cmath.isfinite(miss.expected):
            detail += f"; allowed ±{miss.allowed:.2g}"
        spot = Spot(place, miss.index, repr(miss.expected), miss.allowed)
        self._rejected[spot] = name, miss.rejected
        return Failure(kind, detail, miss.label, miss.excess, spot, (tuple(got.shape), dtype))

    def _compare_integers(self, place: int, undefined: torch.Tensor | None) -> Failure | None:
        reference, got = self._reference, self._observed.outputs[place].tensor
        expected = reference.outputs[place]
        differs = expected.tensor != got
        differs = differs if undefined is None else differs & ~undefined
        if differs.any() and (quantised := reference.policy(expected.step).quantised):
            differs &= ~self._rounds_either_way(expected, got, quantised)
        if differs.any() and reference.policy(expected.step).derived:
            differs &= ~could_be(reference, place, got)
        if differs.any() and self._profile.saturates and reference.has_non_finite_input:
            self.waived["saturation"] += int(
                (differs & reference.reached_by_non_finite[place]).sum()
            )
            differs &= ~reference.reached_by_non_finite[place]
        if not differs.any():
            return None
        name, in_range = self._name(expected), differs & ~reference.wrapped(place)
        if in_range.any():
            return self._exactly(expected.tensor, got, in_range, place, name, self._exact_label)
        return self._exactly(expected.tensor, got, differs, place, name, "range")

    def _rounds_either_way(
        self, expected: Output, got: torch.Tensor, quantised: Callable[..., Any]
    ) -> torch.Tensor:
        unrounded: torch.Tensor = self._reference.ask_about(expected, quantised)
        eps = max(DTYPES[tensor.dtype].eps for tensor in self._reference.case.tensors.values())
        slack = _QUANTISING_ROUNDINGS * eps * unrounded.abs().clamp_min(1)
        by_one = (got.double() - expected.tensor.double()).abs() <= 1
        return by_one & ((got.double() - unrounded).abs() <= 0.5 + slack)

    def _exactly(
        self,
        want: torch.Tensor,
        have: torch.Tensor,
        differs: torch.Tensor,
        place: int,
        name: str,
        label: Label,
    ) -> Failure:
        index = worst_place(differs.int())
        wanted, found = _pair(want[index].item(), have[index].item())
        spot = Spot(place, index, repr(want[index].item()), 0.0)
        self._rejected[spot] = name, differs
        return Failure(
            "wrong_value",
            f"{_at(name, index)}: expected {wanted}, got {found}",
            label,
            spot=spot,
            result=(tuple(have.shape), DTYPE_NAMES[have.dtype]),
        )


def tolerances_of(op: str, dtype: str, tolerances: Sequence[Tolerance]) -> list[Tolerance]:
    """Those of the user's that apply, and the op's own."""
    spec = catalogue()[op]
    own = Tolerance(ops=(op,), reason="its own", rtol=spec.rtol, atol=spec.atol)
    given = [each for each in tolerances if each.is_for(op, dtype)]
    return [*given, own] if own.rtol or own.atol else given


def _at(name: str, index: tuple[int, ...]) -> str:
    return f"{name}{list(index)}" if index else name


def _number(value: Any) -> str:
    return f"{value:.7g}" if isinstance(value, float | complex) else str(value)


def _overflowed(halves: torch.Tensor) -> bool:
    # In float32, no sum of finite float16 values does.
    return not cmath.isfinite(halves.sum(dtype=torch.float32).item())


def _pair(expected: Any, got: Any) -> tuple[str, str]:
    """Two numbers, with enough digits to tell them apart."""
    short = _number(expected), _number(got)
    return short if short[0] != short[1] else (repr(expected), repr(got))
