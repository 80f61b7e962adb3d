"""A finding as a few lines that read at a glance."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from npufuzz.common.stored.records import Record
from npufuzz.common.text import wording
from npufuzz_strategies.model.case import Case

COLOURS = {"passed": "green", "failed": "red", "minor": "yellow", "major": "red"}
_LOG_WIDTH = 160


def say(console: Console, text: str, style: str = "") -> None:
    """Print one line: no markup, no control characters, and no wrapping, so it is easy to copy."""
    console.print(Text(wording.printable(text), style), soft_wrap=True)


def say_lines(console: Console, text: str, style: str = "") -> None:
    """Later lines are indented, so that a line from a device cannot look like one of ours."""
    for place, line in enumerate(text.split("\n")):
        say(console, "  " * bool(place) + line, style)


def say_briefly(console: Console, line: Text) -> None:
    """Print one line, cut to the screen's width."""
    line.truncate(console.width if console.is_terminal else _LOG_WIDTH, overflow="ellipsis")
    console.print(line, soft_wrap=True)


def headline(case: Case, case_id: str, record: Record, tag: str = "", dim: bool = False) -> Text:
    return Text.assemble(
        (wording.printable(case.op), "bold"),
        "  ",
        (wording.kind_text(record), "dim" if dim else COLOURS[record.failure.severity]),
        "  ",
        (case_id, "cyan"),
        (f"  {wording.printable(tag)}" if tag else "", "dim"),
    )


def print_card(
    console: Console,
    title: Text,
    case: Case,
    record: Record,
    more: Iterable[tuple[str, str]] = (),
    first: Iterable[tuple[str, str]] = (),
) -> None:
    console.print(title, soft_wrap=True)
    for label, text in (*first, *wording.facts(case, record), *more):
        if text:
            row = Text.assemble((f"  {label:<10}", "dim"), wording.printable(text))
            console.print(row, soft_wrap=True)


def plain_table(*columns: str) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
