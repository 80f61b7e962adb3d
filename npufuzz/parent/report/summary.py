"""What a run shows at its end: the worst findings first, on one screen."""

from collections import Counter

from rich.console import Console
from rich.text import Text

from npufuzz.common.model.error_text import normalised
from npufuzz.common.model.results import OUTCOMES, Outcome
from npufuzz.common.text.audit import call_place_text
from npufuzz.common.text.wording import counted, listed, printable
from npufuzz.parent.report.audit import coverage_lines, error_lines, is_clean, origin_facts
from npufuzz.parent.report.cards import COLOURS, headline, plain_table, print_card, say, say_briefly
from npufuzz.parent.report.comparison import changes_lines
from npufuzz.parent.report.disagreements import print_disagreements
from npufuzz.parent.report.groups import Group, groups_of
from npufuzz.parent.report.overview import (
    Overview,
    findings_text,
    fixed_lines,
    outcomes_text,
    short_description,
    unjudged_lines,
)
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.run import TargetSummary
from npufuzz.parent.summary.tally import Tally

# In lines: the screen's height when there is no terminal, and the least room for findings.
_SCREEN, _LEAST_ROOM = 40, 10
_CARD_LINES = 9
_USUAL = ("invalid", "waived")
_OPS_IN_A_TABLE, _REASONS_SHOWN, _NAMES_SHOWN, _ACCEPTANCES_SHOWN = 6, 3, 4, 5


def print_counts(console: Console, run: Overview) -> None:
    summary = run.summary
    for target in summary.targets:
        console.print()
        _print_ops(console, target.tally)
        _print_reasons(console, target.tally)
        for line, colour in changes_lines(target):
            say(console, line, colour)
        _print_audit(console, run)
        _print_totals(console, target)
    print_disagreements(console, summary)
    if summary.interrupted:
        say(console, "interrupted: the findings so far are kept", "yellow")
    elif run.status == 0 and run.new_findings:
        say(console, "no finding is of a kind that --fail-on names", "dim")


def _print_audit(console: Console, run: Overview) -> None:
    if (audit := run.summary.audit) is not None:
        for line in coverage_lines(audit):
            say(console, line)
        if is_clean(run.summary):
            say(console, "no op that was checked is wrong", "green")
            for line in error_lines(audit):
                say(console, line)


def print_summary(console: Console, run: Overview) -> None:
    with console.capture() as counts:
        print_counts(console, run)
    screen = console.height - 1 if console.is_terminal else _SCREEN
    room = max(screen - counts.get().count("\n"), _LEAST_ROOM)
    _print_findings(console, run, room)
    console.print(Text.from_ansi(counts.get().removesuffix("\n")), soft_wrap=True)


def _print_findings(console: Console, run: Overview, room: int) -> None:
    """The worst get a card each, as long as room is left for one line for each of the others."""
    found = run.new_findings
    cards = len(found)
    if cards * _CARD_LINES > room:
        cards = max((room - len(found) - 2) // (_CARD_LINES - 1), bool(run.summary.audit))
    for finding, target in found[:cards]:
        _print_finding(console, run, target, finding)
    if not (others := found[cards:]):
        return
    console.print()
    room, several = max(room - cards * _CARD_LINES - 2, 1), len(run.summary.targets) > 1
    findings = [finding for finding, _ in others]
    # If they do not all fit, those that look alike share a line.
    lines = [(_finding_line(each, several), 1) for each in findings]
    if len(lines) > room:
        lines = [(_group_line(each, several), len(each.findings)) for each in groups_of(findings)]
    for line, _ in lines[:room]:
        say_briefly(console, line)
    hint = "`npufuzz list` has them all, and `npufuzz show ID` the details"
    if any(finding.path is None for finding, _ in others):
        hint = "--json has them all, with their cases"
    left_out = sum(count for _, count in lines[room:])
    say(console, f"and {left_out:,} more: " * bool(left_out) + hint, "dim")


def _finding_line(finding: Finding, name_its_target: bool) -> Text:
    about = short_description(finding, before_call="not shrunk: ")
    about = f"{call_place_text(*finding.origin.place)}; {about}" if finding.origin else about
    about = f"only on {finding.only_on}, {about}" if finding.only_on else about
    about = f"on {finding.target.name}, {about}" if name_its_target else about
    return headline(finding.case, finding.id, finding.record, about)


def _group_line(group: Group, name_its_target: bool) -> Text:
    first, *more = group.findings
    if not more:
        return _finding_line(first, name_its_target)
    about = f"on {group.target}, " * name_its_target + group.summary
    cause = (printable(group.cause), COLOURS[first.failure.severity])
    return Text.assemble(cause, (f"  {printable(about)}", "dim"))


def _print_ops(console: Console, tally: Tally) -> None:
    idle = tally.never_compared
    if len(tally.ops) > _OPS_IN_A_TABLE:
        chains = f"; {counted(tally.chains, 'chain')} compared" * bool(tally.chains)
        say(console, f"{counted(len(tally.ops), 'op')}: {outcomes_text(tally.totals)}{chains}")
        if idle:
            say_briefly(console, Text(f"never compared: {listed(idle, _NAMES_SHOWN)}", "yellow"))
    elif tally.ops:
        table = plain_table("op")
        for outcome in OUTCOMES:
            table.add_column(outcome, justify="right", style="red" if outcome == "failed" else "")
        for op, by_outcome in sorted(tally.ops.items()):
            cells = (f"{by_outcome[each]:,}" if by_outcome[each] else "" for each in OUTCOMES)
            table.add_row(Text(op, "yellow" if op in idle else ""), *cells)
        console.print(table)


def _print_reasons(console: Console, tally: Tally) -> None:
    """The commonest reasons why cases were not compared."""
    causes: dict[tuple[Outcome, str], Counter[tuple[str, str]]] = {}
    for op, reasons in sorted(tally.reasons.items()):
        for (outcome, reason), count in (+reasons).items():
            causes.setdefault((outcome, normalised(reason)), Counter())[op, reason] = count
    ranked = sorted(causes.items(), key=lambda each: (each[0][0] in _USUAL, -each[1].total()))
    for (outcome, _), counts_by_op in ranked[:_REASONS_SHOWN]:
        ops, examples = zip(*(each for each, _ in counts_by_op.most_common()), strict=True)
        say(console, f"  {listed(ops, _NAMES_SHOWN - 2)}: {outcome}: {examples[0]}", "dim")


def _print_finding(
    console: Console, run: Overview, target: TargetSummary, finding: Finding
) -> None:
    tags = [f"on {target.info.title}", "from the corpus" if finding.stored else ""]
    if not finding.shrunk:
        tags.append("not fully shrunk: the next fuzz goes on with it")
    if finding.hits > 1:
        tags.append(f"seen {finding.hits:,} times")
    console.print()
    title = headline(finding.case, finding.id, finding.record, ", ".join(filter(None, tags)))
    rerun, origin = [run.rerun(finding, target)], origin_facts(finding)
    print_card(console, title, finding.case, finding.record, rerun, origin)


def _print_totals(console: Console, target: TargetSummary) -> None:
    tally = target.tally
    accepted = [finding for finding in target.findings if finding.acceptance is not None]
    for finding in accepted[:_ACCEPTANCES_SHOWN]:
        assert finding.acceptance is not None
        what = f"{finding.case.op} {finding.failure.kind.replace('_', ' ')} {finding.id}"
        say(console, f"accepted: {what} ({finding.acceptance.reason})", "dim")
    for line in fixed_lines(target):
        say(console, line, "green")
    if tally.cpu_wrong:
        ops = listed([f"{op} {count:,}" for op, count in tally.cpu_wrong.most_common()], 2)
        say(console, f"passed because float64 sides with the target against the CPU: {ops}", "dim")
    for line in unjudged_lines(tally):
        say(console, line, "dim")
    if target.unchecked:
        failures = counted(target.unchecked, "more failure")
        say(console, f"{failures} looked like these, but there was no time to make sure", "yellow")
    if tally.formats:
        formats = ", ".join(f"{name} {count:,}" for name, count in tally.formats.most_common())
        say_briefly(console, Text(f"compared by storage format: {formats}", "dim"))
    if len(tally.cards) > 1:
        cards = ", ".join(f"{name} {count:,}" for name, count in sorted(tally.cards.items()))
        say_briefly(console, Text(f"compared by card: {cards}", "dim"))
    for card, why in target.set_aside.items():
        say_briefly(console, Text(printable(f"{card} was set aside: {why}"), "yellow"))
    found = findings_text(target.findings, all_accepted="no findings")
    compared = f"{tally.compared:,} of {counted(tally.cases, 'case')} compared"
    colour = (
        "red" if len(accepted) < len(target.findings) else "green" if tally.compared else "yellow"
    )
    line = f"{target.info.title}: {found}; {compared} in {target.fuzz_s:.1f} s"
    say(console, line, f"bold {colour}")
