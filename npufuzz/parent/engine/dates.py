"""After a run, note in the corpus which of its findings failed today, and which passed."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.target import TargetInfo
from npufuzz.common.stored.records import Record
from npufuzz.parent.corpus.case_file import CaseFile
from npufuzz.parent.corpus.last_seen import Release, Setup, updating_last_seen, versions_of
from npufuzz.parent.corpus.store import Corpus
from npufuzz.parent.engine.context import RunContext
from npufuzz.parent.summary.run import TargetSummary
from npufuzz_strategies.model.case import Case


class _Seen(NamedTuple):
    ids: tuple[str, ...]
    record: Record | None
    """From before this run."""
    setup: Setup
    failed: bool


def note_dates(run: RunContext, corpus: Corpus, stored: Sequence[CaseFile]) -> None:
    """Dates decide no verdict, so a corpus that cannot take them does not fail the run."""
    files, today = {file.id: file for file in stored}, datetime.now(timezone.utc).date()
    seen = [(t.info, each) for t in run.summary.targets for each in _seen_on(t, corpus, files)]
    if not seen:
        return
    try:
        with updating_last_seen(corpus.folder) as last_seen:
            for info, (ids, record, setup, failed) in seen:
                now = Release(date=today, versions=versions_of(info))
                last_seen.note(ids, info.key, record, setup, now, failed=failed)
    except UsageError as error:
        run.note(f"the dates of findings were not saved: {error}")


def _seen_on(target: TargetSummary, corpus: Corpus, files: dict[str, CaseFile]) -> Iterator[_Seen]:
    """Later failures come after the replay, so that they overrule its pass."""
    key = target.info.key

    def setup(info: TargetInfo, case: Case) -> Setup:
        own = (t for t in target.tolerances if any(t.is_for(case.op, d) for d in case.dtypes))
        return Setup(
            device=info.device,
            settings=dict(info.settings),
            tolerances=tuple(f"rtol {each.rtol:g}, atol {each.atol:g}" for each in own),
        )

    for case_id, (info, failed) in target.replayed.items():
        if (file := files.get(case_id)) and key in file.seen and corpus.holds(file.path):
            yield _Seen(file.ids, file.seen[key], setup(info, file.case), failed)
    for finding in target.findings:
        olds = (files[each].seen.get(key) for each in finding.ids if each in files)
        record = next(filter(None, olds), None)
        # Another target's case that fails here is not saved as a finding of this one.
        if finding.hits and corpus.holds(finding.path) and (record or not finding.stored):
            yield _Seen(finding.ids, record, setup(finding.target, finding.case), True)
