"""Run findings again on their target, to see where in the result the errors lie."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress

from npufuzz.common.edits.probe_cases import addition
from npufuzz.common.edits.roles import Roles
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.results import same_way
from npufuzz.common.protocol.api import WorkerApi, WorkerSettings
from npufuzz.parent.engine.attachments.enlarge import enlarged
from npufuzz.parent.pool.local import LocalWorker
from npufuzz.parent.pool.worker import CardLost, Stopped, Worker, WorkerLost
from npufuzz.parent.summary.attachments import Picture
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.run import TargetSummary
from npufuzz_strategies.model.case import Case, Shape
from npufuzz_strategies.model.dtypes import INEXACT
from npufuzz_strategies.spec.schema import OpSchema

# For each target. After the budget no new picture is begun; at the limit the worker is killed.
_BUDGET_S, _LIMIT_S = 30.0, 90.0
_ENOUGH_ELEMENTS = 64


def can_be_pictured(finding: Finding) -> bool:
    return finding.failure.result is not None


def pictures_of(target: TargetSummary) -> dict[Finding, Picture | str]:
    """For each finding with wrong elements, a picture or the reason why there is none."""
    findings = list(filter(can_be_pictured, target.worst_first))
    if target.elsewhere:
        return dict.fromkeys(findings, "it ran elsewhere; `npufuzz replay ID --html FILE` draws it")
    if target.lost or not findings:
        return dict.fromkeys(findings, "the target stopped working, and was left alone")
    pictures: dict[Finding, Picture | str] = {}
    reason = "the time for pictures ran out; `npufuzz replay ID --html FILE` draws this one"
    try:
        for finding, picture in _drawn(target, findings):
            pictures[finding] = picture
    except (UsageError, CardLost, WorkerLost) as error:
        reason = f"the target did not work: {getattr(error, 'detail', error)}"
    except Stopped:
        pass
    return {finding: pictures.get(finding, reason) for finding in findings}


def _drawn(
    target: TargetSummary, findings: Sequence[Finding]
) -> Iterator[tuple[Finding, Picture | str]]:
    limit = time.monotonic() + _LIMIT_S
    settings = WorkerSettings(target.request, tolerances=tuple(target.tolerances))
    with closing(LocalWorker(settings, lambda: time.monotonic() > limit)) as worker:
        if worker.run(addition()).outcome == "passed":
            worker.known_good = addition()
        end = time.monotonic() + _BUDGET_S
        for done, finding in enumerate(findings):
            if (left := end - time.monotonic()) < 0:
                return
            # Where each new shape is compiled, one finding must not take the time of all.
            grow_until = time.monotonic() + left / min(len(findings) - done, 10)
            yield finding, _picture(worker, finding, grow_until)


def _best_first(sized: Iterable[tuple[int, str, Case]]) -> Iterator[tuple[int, str, Case]]:
    """Those that are large enough as they come, so that later ones need not run; then by size."""
    small = []
    for each in sized:
        if each[0] >= _ENOUGH_ELEMENTS:
            yield each
        else:
            small.append(each)
    yield from sorted(small, key=lambda each: -each[0])


def _roles(worker: Worker, case: Case) -> Roles:
    """Growing needs the schema only to tell indices from data, and it may take a second to draw."""
    if all(tensor.dtype in INEXACT for tensor in case.inputs.values()):
        return Roles(worker.ready().ops[case.op], OpSchema())
    return worker.query(WorkerApi.roles, case.op)


def _picture(worker: Worker, finding: Finding, grow_until: float) -> Picture | str:
    def wrong_result(case: Case) -> tuple[Case, Shape] | None:
        failure = worker.run(case := worker.repaired(case), valid_only=True, fast=True).failure
        if failure is None or failure.result is None or not same_way(finding.failure, failure):
            return None
        return case, failure.result[0]

    def in_time(case: Case) -> tuple[Case, Shape] | None:
        return wrong_result(case) if time.monotonic() < grow_until else None

    def failing() -> Iterator[tuple[str, tuple[Case, Shape] | None]]:
        roles = _roles(worker, finding.case)
        yield "the case grown again, with other values", enlarged(finding.case, roles, in_time)
        if finding.unshrunk is not None:
            yield "the case before it was shrunk", wrong_result(finding.unshrunk)
        yield "the case itself", wrong_result(finding.case)

    sized = ((math.prod(each[1]), origin, each[0]) for origin, each in failing() if each)
    for elements, origin, case in _best_first(sized):
        if elements == 1:
            return "the wrong result is a single number"
        with suppress(WorkerLost):
            if (errors := worker.call(WorkerApi.error_map, case)) is not None:
                return Picture("the case itself" if case == finding.case else origin, case, errors)
    return "it did not fail in this way when it was run again"
