"""What a run shows while it goes: a live line on a terminal, and plain lines in a log."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, OverflowMethod, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from npufuzz.common.text.limits import limits_text
from npufuzz.common.text.wording import counted, printable
from npufuzz.parent.report.cards import headline, say
from npufuzz.parent.summary.clock import Clock
from npufuzz.parent.summary.events import Activity, Event, Found, Inferred, Note, Started, Starting
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.run import TargetSummary

LOG_EVERY_S = 10.0


def waiting_text(stage: str) -> str:
    return f"waiting for a worker, which is {stage}"


class ProgressDisplay:
    def __init__(
        self, console: Console, clock: Clock, seed: int | None, expected_cases: int | None
    ) -> None:
        self._console, self._clock = console, clock
        self._seed, self._expected_cases = seed, expected_cases
        self._target: TargetSummary | None = None
        self._started_s = 0.0
        self._activity, self._stage = "starting", ""

    @contextmanager
    def showing(self, *, live: bool = True) -> Iterator[None]:
        if live and self._console.is_terminal and not self._console.is_dumb_terminal:
            with Live(console=self._console, get_renderable=self._live_line, transient=True):
                yield
            return
        done = threading.Event()

        def log() -> None:
            while not done.wait(LOG_EVERY_S):
                say(self._console, f"[{self._clock.elapsed_s:4.0f} s] {self._status()}")

        threading.Thread(target=log, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def __call__(self, event: Event) -> None:
        match event:
            case Started(target, workers):
                self._target, self._started_s = target, self._clock.elapsed_s
                self._announce(target, workers)
            case Note(text):
                say(self._console, f"note: {text}", "yellow")
            case Activity(text):
                self._activity = text
            case Starting(stage):
                self._stage = stage
            case Found(finding):
                self._show(finding)
            case Inferred(op, limits):
                say(
                    self._console,
                    f"# {op} is tested within these limits. To change one, paste and edit it.",
                    "dim",
                )
                for line in limits_text(limits).splitlines():
                    say(self._console, line)

    def _show(self, finding: Finding) -> None:
        accepted, terminal = finding.acceptance is not None, self._console.is_terminal
        tag = "accepted" if accepted else finding.call_text
        line = Text.assemble((f"[{self._clock.elapsed_s:4.0f} s] ", "dim"))
        line += headline(finding.case, finding.id, finding.record, tag, dim=accepted)
        overflow: OverflowMethod | None = "ellipsis" if terminal else None
        self._console.print(line, soft_wrap=not terminal, no_wrap=True, overflow=overflow)

    def _announce(self, target: TargetSummary, workers: int) -> None:
        info = target.info
        versions = ", ".join(f"{name} {version}" for name, version in info.versions.items())
        say(self._console, f"target {info.title}: {info.device}", "bold")
        seed = "" if self._seed is None else f"; seed {self._seed}, {counted(workers, 'worker')}"
        say(self._console, f"  {versions}{seed}", "dim")
        if info.faults:
            say(self._console, f"  planted faults: {', '.join(info.faults)}", "dim")

    def _status(self) -> str:
        activity = waiting_text(stage) if (stage := self._stage) else self._activity
        if self._target is None:
            return activity
        compared = self._target.tally.compared
        rate = compared / max(self._clock.elapsed_s - self._started_s, 0.1)
        settled = sum(f.explained or f.stored for f in list(self._target.findings))
        return f"{compared:,} compared, {rate:,.0f}/s, {counted(settled, 'finding')}; {activity}"

    def _live_line(self) -> RenderableType:
        clock, target = self._clock, self._target
        done = clock.elapsed_s / clock.limit_s if clock.limit_s else 0.0
        if self._expected_cases and target is not None:
            done = max(done, target.tally.cases / self._expected_cases)
        row = Table.grid(padding=(0, 1))
        row.add_row(
            ProgressBar(total=1, completed=done, width=20),
            Text(f"{clock.elapsed_s:.0f} s", "dim"),
            Text(printable(self._status()), no_wrap=True, overflow="ellipsis"),
        )
        return row
