"""The output of `list` and `show`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from npufuzz.common.stored.records import Record
from npufuzz.common.text import wording
from npufuzz.parent.corpus.acceptances import Acceptance, Acceptances
from npufuzz.parent.corpus.case_file import CaseFile
from npufuzz.parent.corpus.last_seen import Entry, LastSeen, Setup, versions_of
from npufuzz.parent.report.cards import headline, plain_table, print_card, say


def _acceptance(file: CaseFile, target: str, entries: Acceptances) -> Acceptance | None:
    record = file.seen[target]
    own = entries.on(file.ids, target, record)
    return next((each for each in own if each.covers(record.failure, record.accepted_as)), None)


def dates_of(file: CaseFile, target: str | None, last_seen: LastSeen) -> dict[str, Any]:
    """It has passed only once it passes in every setup in which it failed."""
    own = last_seen.of(file.ids, target, file.seen[target]) if target is not None else []
    passes = [each.first_passed for each in own if each.first_passed]
    passed = max(passes, key=lambda each: each.day) if own and len(passes) == len(own) else None
    return {
        "last_seen": own[0].last_seen.model_dump(mode="json") if own else None,
        "first_passed": passed and passed.model_dump(mode="json"),
        "setups": [each.model_dump(mode="json", exclude={"id", "target"}) for each in own],
    }


def _release_text(versions: Mapping[str, str], before: Mapping[str, str]) -> str:
    """Only what has changed."""
    changed = [f"{name} {each}" for name, each in versions.items() if before.get(name) != each]
    return ", ".join(changed) or "the same versions"


def _passes_text(row: Mapping[str, Any]) -> str:
    if passed := row["first_passed"]:
        own = next(each for each in row["setups"] if each["first_passed"] == passed)
        release = _release_text(passed["versions"], own["last_seen"]["versions"])
        return f"since {passed['date']}, first with {release}"
    passing = sum(bool(each["first_passed"]) for each in row["setups"])
    return f"only in {passing} of {len(row['setups'])} setups" if passing else ""


def _date_rows(entries: Sequence[Entry], record: Record) -> Iterator[tuple[str, str]]:
    """The card gives the record's own setup and versions, so these say only what differs."""
    for entry in entries:
        seen, where = entry.last_seen, _setup_text(entry.setup, record)
        release = _release_text(seen.versions, versions_of(record))
        on = f", with {release}" * (seen.versions != versions_of(record))
        yield "last seen", f"{seen.date or 'unknown'}{on}{where}"
        if passed := entry.first_passed:
            release = _release_text(passed.versions, seen.versions)
            yield "passes", f"since {passed.date}, first with {release}{where}"


def _setup_text(setup: Setup, record: Record) -> str:
    parts = [setup.device] * (setup.device != record.device)
    names = record.settings | setup.settings
    changed = (name for name in names if setup.settings.get(name) != record.settings.get(name))
    parts += [f"{name}={setup.settings.get(name, 'default')}" for name in changed]
    parts += setup.tolerances
    return f" ({'; '.join(parts)})" if parts else ""


def listing_rows(
    files: Sequence[CaseFile], entries: Acceptances, last_seen: LastSeen
) -> list[dict[str, Any]]:
    """One row for each case and each target on which it failed."""
    rows = []
    for file in files:
        for target, record in file.seen.items() or [(None, None)]:
            rows.append(
                {
                    "id": file.id,
                    "op": file.case.op,
                    "target": target,
                    "simulated": bool(record and record.simulated),
                    "kind": record and record.kind,
                    "severity": record and record.failure.severity,
                    "accepted": target is not None and bool(_acceptance(file, target, entries)),
                    "elements": file.case.elements,
                    "needs": record and wording.conditions_text(record),
                    "call": wording.call_text(file.case, record.runtime if record else None),
                    "path": str(file.path),
                    **dates_of(file, target, last_seen),
                }
            )
    return rows


def print_listing(console: Console, rows: Sequence[dict[str, Any]], folder: Path) -> None:
    table = plain_table("id", "op", "target", "failure", "last seen", "needs")
    for column in table.columns[:-1]:
        column.no_wrap, column.max_width = True, 40
    for row in rows:
        marks = [(row["kind"] or "").replace("_", " ")]
        marks += ["minor"] * (row["severity"] == "minor") + ["accepted"] * row["accepted"]
        marks += ["now passes"] * bool(row["first_passed"])
        target = (row["target"] or "") + " (simulated)" * row["simulated"]
        seen = (row["last_seen"]["date"] or "unknown") if row["last_seen"] else ""
        cells = (row["id"], row["op"], target, ", ".join(marks), seen, row["needs"] or "")
        style = "dim" if row["first_passed"] else None
        table.add_row(*(Text(wording.printable(cell)) for cell in cells), style=style)
    if rows:
        console.print(table)
    for row in rows:
        if passes := _passes_text(row):
            say(console, f"{row['id']} passes on {row['target']} {passes}", "green")
    say(console, f"{wording.counted(len({row['id'] for row in rows}), 'case')} in {folder}")


def print_case(console: Console, file: CaseFile, entries: Acceptances, last_seen: LastSeen) -> None:
    for target, record in file.seen.items():
        accepted = _acceptance(file, target, entries)
        more = [*wording.environment(record), ("accepted", accepted.reason if accepted else "")]
        more += _date_rows(own := last_seen.of(file.ids, target, record), record)
        tag = f"on {target}" + " (simulated NPU)" * record.simulated
        tag += ", now passes" * all(each.first_passed for each in own)
        print_card(console, headline(file.case, file.id, record, tag), file.case, record, more)
        console.print()
    if not file.seen:
        say(console, f"{file.id}  {wording.call_text(file.case)}")
    elif file.edited:
        say(console, "the case was edited since that result was seen")
    say(console, f"stored in {file.path}", "dim")
