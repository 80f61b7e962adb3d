"""The one owner of a target's findings: it changes them, and keeps their files in step."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial

from npufuzz.common.edits.tensors import readable
from npufuzz.common.model.results import Result, show_alike
from npufuzz.common.stored.records import Occurrence
from npufuzz.parent.corpus.acceptances import Acceptance
from npufuzz.parent.corpus.files import WriteError
from npufuzz.parent.engine.context import RunContext
from npufuzz.parent.engine.dedup.joining import joined, preference, still_accepted
from npufuzz.parent.summary.events import Found
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.run import TargetSummary


class Findings:
    """Each method takes any version of a finding, works on the newest, and returns the result."""

    def __init__(self, run: RunContext, summary: TargetSummary) -> None:
        self._run, self._info = run, summary.info
        self._newest: dict[int, Finding] = {}
        self._numbers = itertools.count(1)
        self._joined_to: dict[int, int] = {}
        self._aside: set[int] = set()
        self.lock = threading.RLock()
        """Several workers triage at once. It also guards the queue and the counts."""
        summary.findings = self._newest.values()

    def __iter__(self) -> Iterator[Finding]:
        return (each for each in list(self._newest.values()) if each.number not in self._aside)

    def __len__(self) -> int:
        return len(self._newest.keys() - self._aside)

    def __contains__(self, finding: Finding) -> bool:
        return finding.number in self._newest

    def newest(self, finding: Finding) -> Finding:
        """Or the finding that it has been joined to."""
        number = finding.number
        while number in self._joined_to:
            number = self._joined_to[number]
        return self._newest.get(number, finding)

    def besides(self, finding: Finding | None) -> list[Finding]:
        return [each for each in self if finding is None or each.number != finding.number]

    def with_its_case(self, finding: Finding) -> list[Finding]:
        """The settled findings that it has been shrunk to."""
        same = (each for each in self.besides(finding) if each.id == finding.id)
        return [e for e in same if e.is_settled and show_alike(e.failure, finding.failure)]

    def acceptances_of(self, ids: Sequence[str]) -> list[Acceptance]:
        return self._run.acceptances.on(ids, self._info.key, self._info)

    def add(self, finding: Finding) -> Finding:
        with self.lock:
            finding = replace(finding, number=next(self._numbers))
            self._newest[finding.number] = finding
            return self.check_accepted(finding)

    def change(self, finding: Finding, edit: Callable[[Finding], Finding]) -> Finding:
        with self.lock:
            finding = self.newest(finding)
            changed = replace(edit(finding), number=finding.number)
            if finding in self:
                self._newest[finding.number] = changed
            return changed

    def forget(self, finding: Finding) -> None:
        """Its file stays."""
        del self._newest[finding.number]

    def dismiss(self, finding: Finding) -> None:
        """It was no bug. Its file goes too."""
        with self.lock:
            finding = self.newest(finding)
            self.forget(finding)
            self._withdraw(finding)

    def set_aside(self, finding: Finding) -> None:
        """It is still reported if it has failed, but it explains no other failure."""
        if finding.hits:
            self._aside.add(finding.number)
        else:
            self.forget(finding)

    def check_accepted(self, finding: Finding) -> Finding:
        finding = self.newest(finding)
        own = self.acceptances_of(finding.ids)
        entries = (each for each in own if each.covers(finding.failure, finding.accepted_as))
        return self.change(finding, partial(replace, acceptance=next(entries, None)))

    def mark_shrunk(self, finding: Finding, shrunk: bool) -> Finding:
        return self.change(finding, partial(replace, shrunk=shrunk))

    def save(self, finding: Finding) -> Finding:
        """Write it over its last version. If that fails, the run goes on and says so."""
        with self.lock:
            finding = self.newest(finding)
            if (corpus := self._run.save_to) is None:
                return finding
            if not finding.is_settled and self.with_its_case(finding):
                return finding  # That one's file knows more.
            try:
                last = finding.path if corpus.holds(finding.path) else None
                path = corpus.save(finding.as_file(), self._info.key, replacing=last)
            except WriteError as error:
                self._run.not_saved(error)
                # Its file holds an older case, or is gone. Without one, reports give the case.
                return self.change(finding, partial(replace, path=None))
            return self.change(finding, partial(replace, path=path))

    def improve(self, finding: Finding, better: Result) -> Finding:
        """Give it a smaller case, or one that is nearer to the cause."""
        assert better.failure is not None
        with self.lock:
            old = self.newest(finding)
            new = replace(
                old,
                case=readable(better.case),
                failure=better.failure,
                former_ids=old.former_ids if old.path is None else (*old.former_ids, old.id),
                unshrunk=(old.unshrunk or old.case) if better.case.op == old.case.op else None,
            )
            return self.save(self.change(old, lambda _: still_accepted(new, old)))

    def settle(self, finding: Finding, duplicates: Sequence[Finding]) -> Finding:
        """Its triage has ended. The best of it and its duplicates stands for them all."""
        with self.lock:
            group = sorted(map(self.newest, (*duplicates, finding)), key=preference)
            # A stored file is never replaced by another finding's.
            kept = self._join(sorted(group, key=lambda each: not each.stored))
            if kept.number == finding.number:
                now = self._run.clock.elapsed_s
                kept = self.save(self.change(kept, partial(replace, settled_at_s=now)))
                if kept.hits:
                    self._run.emit(Found(kept))
            return kept

    def count(self, finding: Finding, hits: int, seen_with: Set[str], card: str) -> Finding:
        """The failure has shown again, on this card."""
        finding = self.change(
            finding, lambda f: replace(f, hits=f.hits + hits, seen_with=f.seen_with | seen_with)
        )
        if finding.only_on and card and card != finding.only_on:
            return self.save(self.change(finding, partial(replace, only_on="")))
        return finding

    def add_occurrences(self, finding: Finding, more: Iterable[Occurrence]) -> Finding:
        with self.lock:
            finding = self.newest(finding)
            seen = {(each.op, each.conditions) for each in finding.occurrences}
            if finding.failure.kind == "declined":
                seen.add((finding.case.op, ()))
            if not (new := [each for each in more if (each.op, each.conditions) not in seen]):
                return finding
            finding = self.change(finding, partial(replace, also=(*finding.also, *new)))
            return finding if finding.stored else self.save(finding)

    def absorb(self, raw: Finding, original: Finding, card: str) -> Finding:
        """Count a finding that was never settled as one more failure of another."""
        with self.lock:
            original = self.count(original, 0, set(), card)
            raw = replace(self.newest(raw).reopened(), only_on=original.only_on)
            return self._join([original, raw])

    def _join(self, group: Sequence[Finding]) -> Finding:
        """Keep the first, and drop the others and their files. Known IDs go on to resolve."""
        old, *others = group
        known = (each for each in others if each.stored or each.settled_at_s is not None)
        ids = (*old.former_ids, *(each for other in known for each in other.ids))
        kept = self.change(old, lambda _: replace(joined(group), former_ids=ids))
        kept = self.check_accepted(kept)
        overwritten = any(each.path == kept.path for each in others)
        learnt = kept.also != old.also and not kept.stored
        if overwritten or learnt or kept.ids != old.ids or kept.only_on != old.only_on:
            kept = self.save(kept)
        for duplicate in others:
            self.forget(duplicate)
            self._joined_to[duplicate.number] = kept.number
            if duplicate.path not in (kept.path, old.path):
                self._withdraw(duplicate)
        return kept

    def _withdraw(self, finding: Finding) -> None:
        if (corpus := self._run.save_to) and finding.path and corpus.holds(finding.path):
            try:
                corpus.withdraw(finding.path, self._info.key)
            except WriteError as error:
                self._run.not_saved(error)
