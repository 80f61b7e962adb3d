"""Put the sources' cases into one corpus, and their reports into one summary."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from npufuzz.common.model.errors import UsageError
from npufuzz.parent.corpus.acceptances import Acceptances, add_acceptances, read_acceptances
from npufuzz.parent.corpus.case_file import CaseFile
from npufuzz.parent.corpus.last_seen import Entry, updating_last_seen
from npufuzz.parent.corpus.store import Corpus
from npufuzz.parent.engine.dedup.key import RolesOf
from npufuzz.parent.engine.merge.groups import finding_of, grouped
from npufuzz.parent.engine.merge.reports import added_up, as_reported, findings_in
from npufuzz.parent.engine.merge.sources import Sources
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.run import Summary


@dataclass(frozen=True)
class Merged:
    summary: Summary
    added: int
    duplicates: int


def merge(sources: Sources, corpus: Corpus, roles: RolesOf, *, with_support: bool) -> Merged:
    summary = added_up(sources.reports, with_support=with_support)
    own = corpus.load()
    summary.problems += [*sources.problems, *own.problems]
    reported = {
        f: name for each in sources.reports.values() for f, name in findings_in(each).items()
    }
    own_entries = read_acceptances(corpus.folder)
    in_reports = (each.acceptance for each in reported if each.acceptance)
    entries = Acceptances([*own_entries, *sources.acceptances, *in_reports])

    def findings_of(files: Iterable[CaseFile], *, in_corpus: bool) -> Iterator[Finding]:
        for each in (finding_of(f, key, in_corpus=in_corpus) for f in files for key in f.seen):
            yield replace(each, acceptance=next(iter(entries.of(each.ids)), None))

    stored = list(findings_of(own.files, in_corpus=True))
    filed = set(findings_of(sources.files, in_corpus=False))
    before = {each: each.as_file() for each in stored}
    known = {each for file in own.files for each in file.ids}
    # By ID, since a case that failed on several targets is in several groups.
    added = set[str]()
    stands_for: dict[tuple[str, str], str] = {}
    for group in grouped([*stored, *filed, *reported], roles):
        kept, members = group.joined, group.members
        if any(each.stored or each in filed for each in members):
            stands_for |= {(each, kept.target.key): kept.id for each in kept.ids}
        brings_a_case = any(each in filed and each.id not in known for each in members)
        if brings_a_case and not any(each.stored for each in members):
            added.add(kept.id)
        if not filed.isdisjoint(members) and kept.as_file() != before.get(members[0]):
            kept = _saved(corpus, kept, members[1:])
        for target in summary.targets:
            if seen := [each for each in members if reported.get(each) == target.info.name]:
                target.findings = [*target.findings, as_reported(kept, seen, target)]
    for file in {each.id: each for each in sources.files if not each.seen}.values():
        if file.id not in known:
            corpus.save(file, target="")
            added.add(file.id)
    there = {entry.identity for entry in own_entries}
    if new_entries := {e.identity: e for e in sources.acceptances if e.identity not in there}:
        add_acceptances(corpus.folder, new_entries.values())
    try:
        _add_dates(corpus, sources.dates, stands_for)
    except UsageError as error:
        summary.problems.append(str(error))
    duplicates = {each.id for each in filed} - known - added
    return Merged(summary, len(added - known), len(duplicates))


def _add_dates(
    corpus: Corpus, entries: Iterable[Entry], stands_for: Mapping[tuple[str, str], str]
) -> None:
    """A duplicate's failure counts for the finding that is kept."""
    own = [e.under(kept) for e in entries if (kept := stands_for.get((e.id, e.target)))]
    if own:
        with updating_last_seen(corpus.folder) as last_seen:
            last_seen.add(own)


def _saved(corpus: Corpus, kept: Finding, others: list[Finding]) -> Finding:
    path = corpus.save(kept.as_file(), kept.target.key, replacing=kept.path)
    for each in others:
        if each.path is not None and each.path != path:
            corpus.withdraw(each.path, kept.target.key)
    return replace(kept, path=path)
