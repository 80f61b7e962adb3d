"""What became of each row that `check` ran."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.text import Text

from npufuzz.common.text.wording import call_text, counted, printable
from npufuzz.parent.report.cards import COLOURS, say
from npufuzz.parent.summary.run import Checked

_MOST_PASSES_SHOWN = 40


@dataclass(frozen=True)
class RowListing:
    rows: Sequence[Checked]
    """It fills while the run goes."""

    def print(self, console: Console) -> None:
        passes = sum(row.outcome == "passed" for row in self.rows)
        brief = passes > _MOST_PASSES_SHOWN
        several = len({row.target for row in self.rows}) > 1
        heading = None
        for row in self.rows:
            changed = row.before not in (None, row.outcome)
            if brief and row.outcome == "passed" and not changed:
                continue
            if heading != (heading := row.entry.source + f" on {row.target}" * several):
                console.print()
                say(console, printable(heading), "bold")
            line = Text(f"  {row.entry.within:<9} " if row.entry.within else "  ", "dim")
            line = Text.assemble(line, (f"{row.outcome:<12}", COLOURS.get(row.outcome, "yellow")))
            line.append(printable(call_text(row.case)) if row.case else "")
            remark = ", ".join(finding.id for finding in row.findings) or row.detail
            line.append(printable(f"{'  ' * bool(row.case)}{remark}" * bool(remark)), "cyan")
            line.append(f"  (before: {row.before})" * changed, "bold")
            console.print(line, soft_wrap=True)
        if brief:
            say(console, f"{counted(passes, 'row')} passed; --json lists them", "green")

    def document(self) -> list[dict[str, Any]]:
        return [
            {
                "place": row.entry.place,
                "target": row.target,
                "call": row.case and call_text(row.case),
                "outcome": row.outcome,
                "before": row.before,
                "detail": row.detail,
                "findings": [finding.id for finding in row.findings],
            }
            for row in self.rows
        ]
