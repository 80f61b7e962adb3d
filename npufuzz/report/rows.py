"""What became of each row of a check, for people and as JSON."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from npufuzz.corpus.case_format import encode
from npufuzz.engine.checking import Checked
from npufuzz.report.wording import call_text, listed, printable

_STYLES = {"passed": "green", "failed": "red"}


def print_row(console: Console, row: Checked) -> None:
    line = Text.assemble(
        (f"{row.number:>4} ", "dim"),
        (f"{row.outcome:<12}", _STYLES.get(row.outcome, "yellow")),
        printable(call_text(row.case) if row.case else row.entry.place),
    )
    if row.detail:
        place = f"{row.entry.place}: " if row.case else ""
        line.append(f"\n{'':17}{printable(place + row.detail)}", "dim")
    _above_progress(console, line)


def print_causes(console: Console, rows: Sequence[Checked]) -> None:
    numbers: dict[str, list[str]] = {}
    for row in rows:
        for finding in row.findings:
            what = f"{finding.case.op} {finding.id}{' (accepted)' * bool(finding.acceptance)}"
            numbers.setdefault(what, []).append(str(row.number))
    for what, failing in numbers.items():
        _above_progress(console, Text(f"{what}: row{'s' * (len(failing) > 1)} {listed(failing, 20)}"))


def _above_progress(console: Console, line: Text) -> None:
    """The progress line belongs to another console, which makes room only for plain prints."""
    with console.capture() as captured:
        console.print(line, soft_wrap=True)
    print(captured.get(), end="", flush=True)


def row_report(row: Checked) -> dict[str, Any]:
    return {
        "row": row.number,
        "place": row.entry.place,
        "target": row.target,
        "outcome": row.outcome,
        "call": row.case and call_text(row.case),
        "detail": row.detail,
        "findings": [finding.id for finding in row.findings],
        "case": row.case and encode(row.case),
    }
