"""Run stored cases again."""

from collections.abc import Iterable

from npufuzz.corpus.case_file import CaseFile
from npufuzz.engine.events import Activity, Found
from npufuzz.engine.finding import Finding
from npufuzz.engine.session import Session
from npufuzz.engine.tally import as_failure
from npufuzz.errors import unknown_name
from npufuzz.shrink.search import same_way
from npufuzz.verdict import Result
from npufuzz.worker.handle import WorkerLost
from npufuzz.worker.messages import ResultSizeOf, UnitReport
from npufuzz_strategies.storage_formats import is_private
from npufuzz_strategies.validation import MAX_CASE_ELEMENTS

_FLAKY_TRIES = 20


def replay(session: Session, files: Iterable[CaseFile], *, counted: bool = True) -> None:
    for file in files:
        if problem := _refusal(session, file):
            session.run.problem(f"{file.path}: {problem}")
            continue
        session.run.emit(Activity(f"replaying {file.case.op} {file.id}"))
        result = _run(session, file)
        if counted:
            report = UnitReport()
            report.add(result)
            session.summary.tally.add(report)
        record = file.seen.get(session.info.key)
        if result.failure is not None:
            finding = Finding(
                session.info,
                file.case,
                result.failure,
                session.run.clock.elapsed_s,
                former_ids=list(file.former_ids),
                path=file.path,
                stored=True,
            )
            if record is not None and same_way(record.failure, result.failure):
                finding.needs, finding.nearest = record.needs, record.nearest
                finding.resumable = record.needs is None
                finding.also, finding.flaky_rate = list(record.also), record.flaky_rate
            session.check_accepted(finding)
            session.summary.findings.append(finding)
            session.run.emit(Found(finding))
        elif result.outcome == "passed" and (record is None or record.flaky_rate != 0):
            session.summary.fixed += session.acceptances_of(file.ids)


def _refusal(session: Session, file: CaseFile) -> str | None:
    for step in file.case.steps:
        if step.op not in session.ops:
            return f"{unknown_name('op', step.op, session.ops)} (a custom op needs its --import)"
    try:
        size = session.worker.ask(ResultSizeOf(file.case))
    except WorkerLost:
        return None
    if size is not None:
        return f"its result holds {size:,} elements, and the limit is {MAX_CASE_ELEMENTS:,}"
    return None


def _run(session: Session, file: CaseFile) -> Result:
    record = file.seen.get(session.info.key)
    for _ in range(_FLAKY_TRIES if record and record.flaky_rate else 1):
        result = session.worker.run(file.case)
        if result.outcome != "passed":
            break
    if result.decline and record and same_way(record.failure, result.decline):
        return as_failure(result)
    for name, tensor in file.case.tensors.items():
        lost = is_private(tensor.format) and result.case.tensors[name].format != tensor.format
        if lost and result.outcome == "passed":
            return Result(file.case, "unsupported", reason=f"a cast to {tensor.format} was ignored")
    return result
