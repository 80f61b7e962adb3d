"""When each finding last failed, and since when it passes: `last-seen.jsonl` in the corpus.

It changes every day that a finding fails. So it is kept out of the case files, which then stay as
they are under git, and open in older releases.
"""

import datetime
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from npufuzz.common.model.target import TargetInfo
from npufuzz.common.stored.base import Stored
from npufuzz.common.stored.records import Record
from npufuzz.parent.corpus.files import (
    changing,
    check_version,
    read_text,
    reading,
    write_atomically,
)

FILE_NAME = "last-seen.jsonl"
FORMAT_VERSION = 1


class Release(Stored):
    """The target's versions on one day."""

    date: datetime.date | None = None
    """None for a failure that only its case file tells of."""
    versions: dict[str, str] = {}

    @property
    def day(self) -> datetime.date:
        return self.date or datetime.date.min


def versions_of(seen: Record | TargetInfo) -> dict[str, str]:
    """On the software NPU, planted faults stand for the bugs of a release."""
    faults = {"faults": " and ".join(seen.faults) or "none"} if seen.simulated else {}
    return {**seen.versions, **faults}


class Setup(Stored):
    """What an upgrade leaves as it is. A pass in one setup says nothing of another."""

    device: str = ""
    settings: dict[str, str] = {}
    tolerances: tuple[str, ...] = ()


class Entry(Stored):
    """One finding, in one setup in which it has failed."""

    id: str
    target: str
    last_seen: Release
    first_passed: Release | None = None
    """Since it was last seen."""
    setup: Setup = Setup()

    def under(self, case_id: str) -> "Entry":
        """For another case of its bug, which may still fail where this one passes."""
        other = {"id": case_id, "first_passed": None}
        return self if case_id == self.id else self.model_copy(update=other)


class LastSeen:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._entries = defaultdict[tuple[str, str], list[Entry]](list)
        self.add(entries)

    def __iter__(self) -> Iterator[Entry]:
        return (each for own in self._entries.values() for each in _newest(own))

    def add(self, entries: Iterable[Entry]) -> None:
        """From another corpus. Where both tell of one setup, the newer knowledge holds."""
        for entry in entries:
            self._entries[entry.id, entry.target].append(entry)

    def of(self, ids: Sequence[str], target: str, record: Record | None) -> list[Entry]:
        """The last seen first. `ids` start with the case's own. The record serves if none do."""
        known = (self._entries.get((each, target), []) for each in ids)
        entries = next(known) or [each.under(ids[0]) for former in known for each in former]
        if not entries and record is not None:
            setup = Setup(device=record.device, settings=record.settings)
            seen = Release(versions=versions_of(record))
            return [Entry(id=ids[0], target=target, last_seen=seen, setup=setup)]
        return sorted(_newest(entries), key=lambda each: each.last_seen.day, reverse=True)

    def note(
        self,
        ids: Sequence[str],
        target: str,
        record: Record | None,
        setup: Setup,
        now: Release,
        *,
        failed: bool,
    ) -> None:
        """Take in what a case has just done."""
        entries = self.of(ids, target, record)
        met = [each for each in entries if each.setup == setup]
        if failed:
            new = [Entry(id=ids[0], target=target, last_seen=now, setup=setup)]
        else:
            new = [e.model_copy(update={"first_passed": e.first_passed or now}) for e in met]
        if new:
            self._entries[ids[0], target] = [each for each in entries if each not in met] + new

    def text(self) -> str:
        """A line for each entry, in a fixed order, so that git can merge two branches' changes."""
        entries = (each.model_dump(mode="json", exclude_defaults=True) for each in self)
        lines = [json.dumps({"format_version": FORMAT_VERSION}), *sorted(map(json.dumps, entries))]
        return "\n".join(lines) + "\n"


def _newest(entries: Sequence[Entry]) -> Iterator[Entry]:
    """One for each setup. A pass holds unless a failure that it did not know of is as recent."""
    for place, entry in enumerate(entries):
        if all(entry.setup != earlier.setup for earlier in entries[:place]):
            alike = [each for each in entries if each.setup == entry.setup]
            passes = [
                passed
                for each in alike
                if (passed := each.first_passed)
                and all(
                    o.last_seen == each.last_seen or o.last_seen.day < passed.day for o in alike
                )
            ]
            latest = max(alike, key=lambda each: (each.last_seen.day, not each.first_passed))
            first = min(passes, key=lambda each: each.day, default=None)
            yield latest.model_copy(update={"first_passed": first})


def read_last_seen(folder: Path) -> LastSeen:
    return LastSeen(entries_in(path) if (path := folder / FILE_NAME).exists() else ())


def entries_in(path: Path) -> list[Entry]:
    entries = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        with reading(path, f"line {number}: "):
            if not line.strip():
                continue
            if isinstance(document := json.loads(line), dict) and "format_version" in document:
                check_version(path, document["format_version"], FORMAT_VERSION)
            else:
                entries.append(Entry.model_validate(document))
    return entries


@contextmanager
def updating_last_seen(folder: Path) -> Iterator[LastSeen]:
    """Read under the lock, since runs may share the folder. Written only if it changes."""
    with changing(folder):
        before = (last_seen := read_last_seen(folder)).text()
        yield last_seen
        if (text := last_seen.text()) != before:
            write_atomically(folder / FILE_NAME, text)
