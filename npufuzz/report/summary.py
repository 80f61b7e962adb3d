"""What a run shows at its end."""

import json
import shlex
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from npufuzz.engine.events import Summary, TargetSummary
from npufuzz.engine.finding import Finding
from npufuzz.report.cards import headline, plain_table, print_card, say
from npufuzz.report.wording import counted, printable
from npufuzz.verdict import OUTCOMES, Outcome

_REASON_WIDTH = 170


def print_summary(
    console: Console, summary: Summary, status: int, replay_flags: Sequence[str] = ()
) -> None:
    for target in summary.targets:
        _print_ops(console, target)
    for target in summary.targets:
        for finding in sorted(target.findings, key=lambda each: each.rank):
            if finding.acceptance is None:
                _print_finding(console, target, finding, replay_flags)
    console.print()
    for target in summary.targets:
        _print_totals(console, target)
    if summary.interrupted:
        say(console, "interrupted: the findings so far are kept", "yellow")
    elif status == 0 and any(finding.acceptance is None for finding in summary.findings):
        say(console, "no finding is of a kind that --fail-on names", "dim")


def _print_ops(console: Console, target: TargetSummary) -> None:
    tally = target.tally
    if not tally.ops:
        return
    table = plain_table("op")
    for outcome in OUTCOMES:
        table.add_column(outcome, justify="right", style="red" if outcome == "failed" else "")
    for op, counts in sorted(tally.ops.items()):
        compared = counts["passed"] + counts["failed"]
        cells = (f"{counts[outcome]:,}" if counts[outcome] else "" for outcome in OUTCOMES)
        table.add_row(Text(op, "" if compared else "yellow"), *cells)
    console.print()
    console.print(table)
    causes: dict[tuple[Outcome, str], list[str]] = {}
    for op, reasons in sorted(tally.reasons.items()):
        for (outcome, reason), _ in (+reasons).most_common(1):
            causes.setdefault((outcome, reason[:_REASON_WIDTH]), []).append(op)
    if causes:
        say(console, "\nmost common reason for not comparing:", "dim")
    for (outcome, reason), ops in sorted(
        causes.items(), key=lambda cause: cause[0][0] == "invalid"
    ):
        say(console, f"  {', '.join(ops)}: {outcome}: {printable(reason)}", "dim")


def _print_finding(
    console: Console, target: TargetSummary, finding: Finding, replay_flags: Sequence[str]
) -> None:
    tags = [f"on {target.info.title}", "from the corpus" if finding.stored else ""]
    if not finding.shrunk:
        tags.append("not fully shrunk: the next fuzz goes on with it")
    if finding.hits > 1:
        tags.append(f"seen {finding.hits:,} times")
    if finding.path is None:
        where = ("case", json.dumps(json.loads(finding.as_file().text())["case"]))
    else:
        request = target.request
        flags = ["--target", target.info.name, *replay_flags]
        flags += [part for fault in request.faults for part in ("--fault", fault)]
        flags += [part for module in request.imports for part in ("--import", module)]
        flags += [
            p for key, v in request.options.items() for p in ("--target-option", f"{key}={v}")
        ]
        where = ("replay", shlex.join(["npufuzz", "replay", str(finding.path), *flags]))
    console.print()
    title = headline(finding.case, finding.id, finding.record, ", ".join(filter(None, tags)))
    print_card(console, title, finding.case, finding.record, [where])


def _print_totals(console: Console, target: TargetSummary) -> None:
    tally = target.tally
    accepted = [finding for finding in target.findings if finding.acceptance is not None]
    for finding in accepted:
        assert finding.acceptance is not None
        what = f"{finding.case.op} {finding.failure.kind.replace('_', ' ')} {finding.id}"
        say(console, f"accepted: {what} ({printable(finding.acceptance.reason)})", "dim")
    for entry in target.fixed:
        what = " ".join(filter(None, [entry.op, entry.id]))
        say(console, f"fixed: {what} now passes, so its acceptance can be deleted", "green")
    if tally.cpu_wrong:
        ops = ", ".join(f"{op} {count:,}" for op, count in tally.cpu_wrong.most_common())
        say(console, f"passed because float64 sides with the target against the CPU: {ops}", "dim")
    if target.unchecked:
        failures = counted(target.unchecked, "more failure")
        say(console, f"{failures} looked like these, but there was no time to make sure", "yellow")
    if tally.formats:
        formats = ", ".join(f"{name} {count:,}" for name, count in tally.formats.most_common())
        say(console, f"compared by storage format: {formats}", "dim")
    new = [finding for finding in target.findings if finding.acceptance is None]
    minor = sum(finding.failure.severity == "minor" for finding in new)
    found = counted(len(new), "finding") if new else "no findings"
    found += f" ({minor} minor)" * bool(minor) + f", {len(accepted)} accepted" * bool(accepted)
    totals = (
        f"{tally.compared:,} of {counted(tally.cases, 'case')} compared in {target.fuzz_s:.1f} s"
    )
    colour = "red" if new else "green" if tally.compared else "yellow"
    say(console, f"{target.info.title}: {found}; {totals}", f"bold {colour}")
