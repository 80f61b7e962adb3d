"""Run stored cases again."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from npufuzz.common.model.error_text import same_error
from npufuzz.common.model.errors import unknown_name
from npufuzz.common.model.results import Failure, Result, same_way, show_alike
from npufuzz.common.model.target import TargetInfo
from npufuzz.common.protocol.api import WorkerApi
from npufuzz.common.protocol.batch import BatchReport
from npufuzz.common.stored.records import Record
from npufuzz.parent.corpus.case_file import CaseFile
from npufuzz.parent.engine.recorded import restored_options, restored_text
from npufuzz.parent.engine.target_run import TargetRun
from npufuzz.parent.pool.worker import WorkerLost
from npufuzz.parent.summary.events import Activity, Found
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.tally import as_failure
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.model.formats import is_private
from npufuzz_strategies.model.validation import MAX_CASE_ELEMENTS

# A failure of rate p then goes unseen about once in a thousand replays.
_EXPECTED_FAILURES = 7
_LEAST_RATE = 0.1


def replay(
    target: TargetRun, files: Iterable[CaseFile], *, counted: bool = True, dormant: bool = False
) -> None:
    """`dormant` findings only serve to recognise new failures, and are reported only then."""
    for file in files:
        one = partial(_replay_file, target, file, counted=counted, dormant=dormant)
        target.lost_cards.on_any_card(one, file.case.op)
        if file.case.op in target.lost_cards.barred_ops and file.id not in target.summary.verdicts:
            target.run.problem(f"{file.id} was not replayed, since {file.case.op} has cost a card")


def _replay_file(target: TargetRun, file: CaseFile, *, counted: bool, dormant: bool) -> None:
    if problem := _refusal(target, file):
        target.run.problem(f"{file.path}: {problem}")
        return
    target.run.emit(Activity(f"replaying {file.case.op} {file.id}"))
    record = file.seen.get(target.info.key)
    if record is not None and record.only_on:
        target.pool.move_to(record.only_on)
    if switched := _switched(target, record):
        text = f"findings that were recorded with {restored_text(switched)} are replayed with that"
        if text not in target.run.summary.notes:
            target.run.note(text)
    result = _run(target, file, record)
    if result.outcome == "passed" and record is not None:
        result = _run_on_other_cards(target, file, record) or result
    if result.outcome in ("passed", "waived", "unsupported") and record is not None:
        result = _run_related(target, record, result)
    target.summary.verdicts[file.id] = result
    if counted:
        report = BatchReport()
        report.add(result)
        target.summary.tally.add(report)
    if result.failure is not None:
        finding = _add_finding(target, file, result.failure, hits=int(not dormant))
        target.summary.replayed[file.id] = finding.target, True
        if not dormant:
            target.run.emit(Found(finding))
    elif record is not None and record.flaky_rate == 0:
        # It never failed alone, so passing proves nothing.
        _add_finding(target, file, record.failure, hits=0)
    elif record is not None and record.only_on not in ("", _card_of(target)):
        target.run.note(f"{file.id} fails only on {record.only_on}, which was not tried")
    elif result.outcome == "passed":
        target.summary.fixed += target.findings.acceptances_of(file.ids)
        target.summary.replayed[file.id] = _as_it_ran(target, record), False


def _switched(target: TargetRun, record: Record | None) -> dict[str, str]:
    return restored_options(record.settings, target.info, target.given) if record else {}


def _as_it_ran(target: TargetRun, record: Record | None) -> TargetInfo:
    return replace(target.info, settings={**target.info.settings, **_switched(target, record)})


def _card_of(target: TargetRun) -> str:
    number = target.settings.target.torch_device.partition(":")[2] or "0"
    return target.pool.worker.card or f"{target.info.device_name}:{number}"


def _run_on_other_cards(target: TargetRun, file: CaseFile, record: Record) -> Result | None:
    """A finding that was never settled does not say whether it needs a certain card."""
    if record.only_on or (record.shrunk and record.conditions is not None):
        return None
    for card in target.pool.other_cards:
        target.pool.move_to(card)
        if (result := _run(target, file, record)).failure is not None:
            return result
    return None


def _run_related(target: TargetRun, record: Record, own: Result) -> Result:
    """A finding is fixed only once every case that was filed under it passes."""
    for occurrence in record.also:
        if occurrence.case is None or _refusal(target, file := CaseFile(occurrence.case.decode())):
            continue
        result = target.pool.worker.run(file.case, switched=_switched(target, record))
        if (failure := result.failure) is not None:
            detail = (
                f"its own case does not fail, but that of {occurrence.op} does: {failure.detail}"
            )
            # The spot is another case's.
            return replace(
                own,
                outcome="failed",
                failure=replace(failure, detail=detail, spot=None, observed=None),
            )
    return own


def _add_finding(target: TargetRun, file: CaseFile, failure: Failure, hits: int) -> Finding:
    record = file.seen.get(target.info.key)
    finding = Finding(
        _as_it_ran(target, record),
        file.case,
        failure,
        target.run.clock.elapsed_s,
        former_ids=file.former_ids,
        path=file.path,
        stored=True,
        hits=hits,
        card=target.pool.worker.card,
        user_values=max((each.user_values for each in file.seen.values()), default=0),
    )
    if record is None:
        return target.findings.add(finding)
    old, rejudged = record.failure, _is_judged_anew(record, failure)
    if rejudged or same_way(old, failure):
        only_on = record.only_on if record.only_on == _card_of(target) else ""
        finding = replace(finding.as_recorded(record), only_on=only_on)
        if rejudged:
            finding = replace(finding, accepted_as=(old.kind, old.severity))
        elif failure.severity < old.severity:
            finding = replace(finding, accepted_as=None)
    return target.findings.add(finding)


def _is_judged_anew(record: Record, new: Failure) -> bool:
    """Whether only the oracle has changed since a file of format 3 was written, not the device."""
    old = record.failure
    if record.widened or (old.kind, old.severity) == (new.kind, new.severity):
        return False
    if (old.kind, new.kind) == ("declined", "error"):
        return same_error(old.detail, new.detail)
    same_numbers = old.detail.partition("; ")[0] == new.detail.partition("; ")[0]
    stricter = old.label == "special" or (old.kind, new.kind) == ("wrong_gradient", "wrong_value")
    return show_alike(old, new) and (same_numbers or stricter)


def _refusal(target: TargetRun, file: CaseFile) -> str | None:
    for step in file.case.steps:
        if step.op not in target.ops:
            return f"{unknown_name('op', step.op, target.ops)} (a custom op needs its --import)"
    try:
        size = target.pool.worker.call(WorkerApi.oversized_result, file.case, MAX_CASE_ELEMENTS)
    except WorkerLost:
        return None
    if size is not None:
        return f"its result holds {size:,} elements, and the limit is {MAX_CASE_ELEMENTS:,}"
    return None


def _run(target: TargetRun, file: CaseFile, record: Record | None) -> Result:
    tries, switched = 1, _switched(target, record)
    # A case without conditions is flaky, or was never confirmed. Repeats are tries already.
    if record and record.conditions is None and (record.flaky_rate or not file.case.step.repeats):
        tries = math.ceil(_EXPECTED_FAILURES / max(record.flaky_rate or 0, _LEAST_RATE))
    for _ in range(tries):
        if (result := target.pool.worker.run(file.case, switched=switched)).outcome != "passed":
            break
    # A refusal is a failure if it is the stored one, or if this very chip once took the case.
    if (
        result.decline
        and record
        and (same_way(record.failure, result.decline) or record.device == target.info.device)
    ):
        return as_failure(result)
    return as_written(file.case, result)


def as_written(case: Case, result: Result) -> Result:
    """A pass in another format than the case's says nothing about the case."""
    for name, tensor in case.tensors.items() if result.outcome == "passed" else ():
        if is_private(tensor.format) and result.case.tensors[name].format != tensor.format:
            reason = f"a cast to {tensor.format} was ignored"
            return replace(result, case=case, outcome="unsupported", reason=reason)
    return result
