"""Try a user's kernel on its examples: what it needs, how long it takes, which gradients it has."""

import copy
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from npufuzz.common.model.kernels import KernelInfo
from npufuzz.common.model.results import Result
from npufuzz.common.protocol.api import WorkerSettings
from npufuzz.parent.engine.context import RunContext
from npufuzz.parent.pool.startup import Hardware, start_workers
from npufuzz.parent.pool.worker import Worker
from npufuzz.parent.summary.events import Activity, Inferred
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.spec.draw import MAX_ELEMENTS_IN_TESTS

_LONGEST_EXAMPLE_S, _SHARE_OF_THE_TIME = 60.0, 0.2
_TIMES_WARM, _TIMES_COLD = 30, 3


class Trial(NamedTuple):
    settings: WorkerSettings
    op: str
    max_elements: int


def try_examples(context: RunContext, settings: WorkerSettings, hardware: Hardware) -> Trial:
    """A failure is not kept: the examples are the first cases of the search too."""
    request, limit_s = settings.target, context.clock.limit_s
    assert request.kernel is not None
    patience_s = min(
        _LONGEST_EXAMPLE_S, _SHARE_OF_THE_TIME * limit_s if limit_s else _LONGEST_EXAMPLE_S
    )
    patient = replace(settings, case_timeout=settings.case_timeout or patience_s)
    context.emit(Activity("trying the examples"))
    with ExitStack() as exits:
        one = replace(hardware, workers=None if hardware.cluster else 1)
        worker = start_workers(patient, one, context.clock.should_stop, exits, context.starting)[0][
            0
        ]
        info, ops = worker.ready().target, worker.ready().ops
        op = worker.ready().kernel or ""
        kernel = ops[op].kernel
        assert kernel is not None
        limits = _with_gradients_known(context, worker, kernel)
        calls = [case for case in kernel.examples if case.step.variant == "functional"]
        runs = list(_runs(worker, kernel.examples))
    for case, result, *_ in runs:
        if result.decline and (case in calls or _needs_gradients(kernel, case)):
            # Refusals are minor, so a kernel that takes next to nothing would pass.
            what = "its own example" if case in calls else "the gradients of its own example"
            context.problem(f"the kernel refuses {what} on {info.name}: {result.reason}")
        elif result.outcome == "unsupported" and case in calls:
            context.note(f"the example did not run: {result.reason}")
    ran = [
        (case, cold_s, warm_s)
        for case, result, cold_s, warm_s in runs
        if result.outcome == "passed"
    ]
    if ran and settings.case_timeout is None:
        slowest_s = max(max(_TIMES_COLD * cold, _TIMES_WARM * warm) for _, cold, warm in ran)
        settings = replace(
            settings,
            case_timeout=max(info.profile.case_timeout, slowest_s),
            seconds_per_element=max(
                _TIMES_WARM * warm / max(case.elements, 1) for case, _, warm in ran
            ),
        )
    context.emit(Inferred(op, limits))
    context.summary.limits[op] = limits
    request = replace(request, name=info.name, kernel=replace(request.kernel, limits=limits))
    largest = max([MAX_ELEMENTS_IN_TESTS, *(case.elements for case in calls)])
    return Trial(replace(settings, target=request), op, largest)


def _runs(worker: Worker, cases: Iterable[Case]) -> Iterator[tuple[Case, Result, float, float]]:
    """With the times of a first run, which may compile, and of a second."""
    for case in cases:
        started = time.monotonic()
        result = worker.run(case, fast=True)
        cold_s = time.monotonic() - started
        if result.outcome == "passed":
            worker.run(case, fast=True)
        yield case, result, cold_s, time.monotonic() - started - cold_s
        if result.failure and result.failure.fatal:
            return  # Each hang would use up more of the search's time.


def _needs_gradients(kernel: KernelInfo, case: Case) -> bool:
    """Whether the user asked for all that it wants, by `requires_grad` or in the limits."""
    arguments = (each for form in kernel.limits["forms"] for each in form["arguments"].items())
    asked = {name for name, each in arguments if each.get("gradient")}
    return {name for name, each in case.tensors.items() if each.requires_grad} <= asked


def _with_gradients_known(
    context: RunContext, worker: Worker, kernel: KernelInfo
) -> dict[str, Any]:
    limits = copy.deepcopy(dict(kernel.limits))
    arguments = [each for form in limits["forms"] for each in form["arguments"].items()]
    for name in dict.fromkeys(n for n, each in arguments if each.get("gradient", False) is None):
        wanting = (
            c for c in kernel.examples if name in c.tensors and c.tensors[name].requires_grad
        )
        if (case := next(wanting, None)) is None:
            continue
        alone = {n: replace(t, requires_grad=n == name) for n, t in case.tensors.items()}
        result = worker.run(case.with_tensors(alone), fast=True)
        if result.failure and result.failure.fatal:
            break
        if result.outcome != "unsupported" or "interpreter" not in result.reason:
            for each in (table for key, table in arguments if key == name and "gradient" in table):
                each["gradient"] = result.ran
    return limits
