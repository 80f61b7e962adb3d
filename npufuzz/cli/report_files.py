"""The reports that a run writes besides its JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from npufuzz.cli.output import check_writable

if TYPE_CHECKING:
    from npufuzz.engine.events import Summary

Junit = Annotated[Path | None, Option(metavar="FILE", rich_help_panel="Results")]
Markdown = Annotated[Path | None, Option(metavar="FILE", rich_help_panel="Results")]
Html = Annotated[Path | None, Option(metavar="FILE", rich_help_panel="Results")]


@dataclass(frozen=True)
class ReportFiles:
    junit: Path | None = None
    markdown: Path | None = None
    html: Path | None = None

    def check(self) -> None:
        for path in (self.junit, self.markdown, self.html):
            check_writable(path)

    def write(self, summary: "Summary", status: int, flags: Sequence[str]) -> None:
        """`flags` are those that a replay of a finding needs."""
