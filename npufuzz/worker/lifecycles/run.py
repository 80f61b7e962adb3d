"""Take the reference through a sequence, alone or in step with the target."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from npufuzz.common.model.error_text import error_text, shortened
from npufuzz.common.model.errors import CannotExpress
from npufuzz.common.model.profile import Profile
from npufuzz.common.model.results import Failure, Observed
from npufuzz.common.protocol.progress import Phase
from npufuzz.worker.lifecycles.adapter import Adapter, Side, Undefined
from npufuzz.worker.lifecycles.judge import StepJudge, is_moderate
from npufuzz.worker.lifecycles.mindspore_adapter import MINDSPORE
from npufuzz.worker.lifecycles.paddle_adapter import PADDLE
from npufuzz.worker.lifecycles.state import State
from npufuzz.worker.lifecycles.torch_adapter import TORCH
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.model.lifecycles.actions import group_of
from npufuzz_strategies.model.lifecycles.editing import sequence_of
from npufuzz_strategies.model.lifecycles.tables import TABLES, Line, NoSuchAction, lines_of

ADAPTERS = {"torch": TORCH, "paddle": PADDLE, "mindspore": MINDSPORE}
RAISES = "raises"
Context = AbstractContextManager[object]


@dataclass(frozen=True, kw_only=True)
class LifecycleTarget:
    """A target, as far as lifecycles need it."""

    framework: str
    device_type: str
    side: Side
    features: frozenset[str]
    """Its dtypes, and "format" and "shorthand" if it has those."""
    explain: Callable[[Exception], Exception] = lambda error: error
    prepare_for: Callable[[Case], None] = lambda _: None

    def lines(self, case: Case) -> list[Line]:
        try:
            lines = lines_of(case, self.framework, self.device_type)
        except NoSuchAction as error:
            raise CannotExpress(f"it is another framework's: {error}") from None
        default = TABLES[case.op][self.framework].default("dtype")
        for line in lines:
            options = line.action.options
            dtype = line.step.kwargs.get("dtype", default) if "dtype" in options else None
            for needed in (line.action.requires, dtype, "format" if "format" in options else None):
                if needed is not None and needed not in self.features:
                    raise CannotExpress(f"the target has no {needed}")
        return lines


@dataclass
class TargetRaised(Exception):
    observed: Observed
    error: Exception


@contextmanager
def _quietly() -> Iterator[None]:
    """Unusual states cause warnings. A device's warning of a fallback must still get through."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"torch\.|npufuzz\.|paddle")
        yield


def _reference_step(state: State, line: Line) -> Exception | None:
    """The error that the step should raise, if any. It raises if the step is not defined."""
    raised = None
    try:
        state.check(line)
        try:
            state.perform(line, line.reference)
        except Exception as error:
            if not line.action.may_raise or isinstance(error, Undefined):
                raise
            raised = error
        state.find_parts()
    except Undefined:
        raise
    except Exception as error:
        raise Undefined(shortened(error_text(error))) from None
    return raised


def rehearsed(
    lines: Sequence[Line], adapter: Adapter, device_type: str, watch: Context | None = None
) -> tuple[State, Exception | None]:
    """The reference after the steps, and the error of the last one. Only that step is watched."""
    state, raised = State(adapter, adapter.reference(device_type)), None
    with _quietly():
        for line in lines:
            with watch if watch and line is lines[-1] else nullcontext():
                raised = _reference_step(state, line)
    return state, raised


def trace_on_cpu(case: Case, watch: Context, *, every_step: bool = False) -> None:
    """Watch the last step, which is the one that fails, or else every step."""
    with suppress(Undefined, NoSuchAction), watch if every_step else nullcontext():
        rehearsed(lines_of(case, "torch"), TORCH, "npu", None if every_step else watch)


def defined_part(case: Case, lifecycle_target: LifecycleTarget) -> Case:
    """The case without the steps that the target lacks, or that mean nothing where they stand."""
    adapter, kept = ADAPTERS[lifecycle_target.framework], []
    state = State(adapter, adapter.reference(lifecycle_target.device_type))
    with _quietly():
        for step in case.steps:
            with suppress(Undefined, CannotExpress):
                _reference_step(state, *lifecycle_target.lines(Case({}, (step,))))
                kept.append(step)
    return sequence_of(kept)


def _mismatches(
    lines: Sequence[Line],
    lifecycle_target: LifecycleTarget,
    profile: Profile,
    enter: Callable[[Phase], None],
    watch: Context | None = None,
) -> Iterator[Failure]:
    """After wrong values it goes on: the reference copies them, so they hide no later failure."""
    adapter = ADAPTERS[lifecycle_target.framework]
    reference = State(adapter, adapter.reference(lifecycle_target.device_type))
    target = State(adapter, lifecycle_target.side)
    before: dict[str, Any] = {}
    for index, line in enumerate(lines):
        enter("reference")
        wanted = _reference_step(reference, line)
        expected = reference.facts()
        enter("op")
        raising = Observed(index, group_of(line.step.action), RAISES)
        try:
            with watch if watch and line is lines[-1] else nullcontext():
                raised = _target_step(target, line, wanted, profile)
            target.find_parts()
            got = target.facts()
        except Exception as error:
            raise TargetRaised(raising, lifecycle_target.explain(error)) from None
        enter("reference")
        if wanted is not None and not isinstance(raised, type(wanted)):
            yield _wrong_error(wanted, raised, raising)
            return
        judge = StepJudge(adapter, profile, index, line, reference.parts, expected, got, before)
        before = got["values"]
        failure, differing = judge.failure(), list(judge.differing("values"))
        if failure is not None:
            yield failure
            usable = failure.spot and all(is_moderate(got["values"][path]) for path in differing)
            if not (usable and adapter.adopt):
                return
        # With the target's own roundings, the next step can be judged as closely.
        for path in differing:
            assert adapter.adopt is not None
            adapter.adopt(reference.parts[path][2], got["values"][path])


def last_mismatch(
    lines: Sequence[Line],
    lifecycle_target: LifecycleTarget,
    profile: Profile,
    enter: Callable[[Phase], None],
    watch: Context | None = None,
) -> Failure | None:
    last = None
    with _quietly():
        try:
            for failure in _mismatches(lines, lifecycle_target, profile, enter, watch):
                last = failure
        except Undefined:
            if last is None:
                raise
    return last


def _target_step(
    target: State, line: Line, wanted: Exception | None, profile: Profile
) -> Exception | None:
    try:
        target.perform(line, line.code)
    except Exception as error:
        expected = wanted is not None and isinstance(error, type(wanted))
        if not expected and (wanted is None or profile.classify(error_text(error)) != "error"):
            raise
        return error
    return None


def _wrong_error(wanted: Exception, raised: Exception | None, observed: Observed) -> Failure:
    expected = shortened(error_text(wanted))
    if raised is None:
        detail = f"the target went on where the reference raises {expected}"
        return Failure("missing_error", detail, observed=observed)
    detail = f"expected {expected}, got {shortened(error_text(raised))}"
    return Failure("wrong_state", detail, observed=observed)
