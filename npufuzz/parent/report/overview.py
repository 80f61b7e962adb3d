"""What every report says of a run, whatever its format."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from npufuzz.common.model.results import OUTCOMES, Outcome
from npufuzz.common.stored.case_format import encode
from npufuzz.common.text import wording
from npufuzz.parent.corpus.case_file import version_for
from npufuzz.parent.report.audit import origin_facts
from npufuzz.parent.report.groups import Group, groups_of
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.run import Summary, TargetSummary
from npufuzz.parent.summary.tally import Tally

_FEW_FINDINGS = 8
SIMULATED = "The target sim is a simulated NPU: its results say nothing of Ascend hardware."


@dataclass(frozen=True)
class Overview:
    summary: Summary
    status: int
    replay_flags: Sequence[str] = ()
    fail_on: Sequence[str] = ()

    @property
    def findings(self) -> list[tuple[Finding, TargetSummary]]:
        """The worst first."""
        found = ((each, target) for target in self.summary.targets for each in target.findings)
        return sorted(found, key=lambda pair: pair[0].rank)

    @property
    def new_findings(self) -> list[tuple[Finding, TargetSummary]]:
        """Those that are not accepted."""
        return [pair for pair in self.findings if pair[0].acceptance is None]

    @property
    def groups(self) -> list[Group]:
        """Of the new findings, if they are many and grouping makes them fewer."""
        groups = groups_of(finding for finding, _ in self.new_findings)
        return groups if len(self.new_findings) > max(len(groups), _FEW_FINDINGS) else []

    @property
    def simulated(self) -> bool:
        return any(target.info.simulated for target in self.summary.targets)

    def fails(self, finding: Finding) -> bool:
        return self.status not in (0, 2) and finding.fails_a_run(self.fail_on)

    @property
    def problems(self) -> list[str]:
        """The reasons why the run does not pass, besides its findings."""
        summary = self.summary
        problems = ["the run was interrupted"] * summary.interrupted
        if summary.internal_error is not None:
            problems.append(f"a fault in npufuzz itself\n{summary.internal_error}")
        problems += summary.problems
        if self.status not in (0, 1) and not problems:
            problems.append(f"the run ended with exit status {self.status}; its log says why")
        return problems

    @property
    def headline(self) -> str:
        found = findings_text(self.summary.findings)
        if self.status == 0:
            return f"Passed: {found}" + "; --fail-on names none of them" * bool(self.new_findings)
        problems = wording.counted(len(self.problems), "problem")
        if self.status == 1:
            return f"Failed: {found}" + f"; {problems}" * bool(self.problems)
        if self.summary.interrupted:
            return f"Interrupted: {found} so far"
        compared = any(target.tally.compared for target in self.summary.targets)
        return f"Incomplete: {problems}; {found if compared else 'nothing was compared'}"

    @property
    def circumstances(self) -> str:
        seed = "" if self.summary.seed is None else f"seed {self.summary.seed}, "
        return f"{seed}{self.summary.elapsed_s:,.1f} s, exit status {self.status}"

    def rerun(self, finding: Finding, target: TargetSummary) -> tuple[str, str]:
        """The command that replays it, or the text of a case file if it has none."""
        if finding.path is None:
            document = {"format_version": version_for(finding.case), "case": encode(finding.case)}
            return "case", json.dumps(document)
        request = target.request
        flags = ["--target", target.info.name, *self.replay_flags]
        if number := re.fullmatch(r"\w+:(\d+)", finding.only_on):
            flags += ["--devices", number[1]]
        flags += [part for fault in request.faults for part in ("--fault", fault)]
        flags += [part for module in request.modules for part in ("--import", module)]
        for key, value in request.options.items():
            flags += ["--target-option", f"{key}={value}"]
        return "replay", shlex.join(["npufuzz", "replay", str(finding.path), *flags])


def findings_text(findings: Collection[Finding], all_accepted: str = "no new findings") -> str:
    new = [finding for finding in findings if finding.acceptance is None]
    minor = sum(finding.failure.severity == "minor" for finding in new)
    accepted = len(findings) - len(new)
    none = all_accepted if accepted else "no findings"
    text = wording.counted(len(new), "finding") if new else none
    return text + f" ({minor:,} minor)" * bool(minor) + f", {accepted:,} accepted" * bool(accepted)


def finding_facts(finding: Finding) -> list[tuple[str, str]]:
    history = ["from the corpus" if finding.stored else f"first at {finding.found_at_s:,.1f} s"]
    history += [f"{finding.hits:,} times"] * (finding.hits > 1)
    history += ["not fully shrunk"] * (not finding.shrunk)
    accepted = [("accepted", finding.acceptance.reason)] if finding.acceptance else []
    facts = [*origin_facts(finding), *wording.facts(finding.case, finding.record)]
    return [*facts, ("seen", ", ".join(history)), *accepted]


def short_description(finding: Finding, before_call: str = "") -> str:
    """What distinguishes it from the op's other findings: its conditions, or else its call."""
    if conditions := wording.conditions_text(finding.record).partition("; ")[0]:
        return f"needs {conditions}"
    return before_call + finding.call_text


def outcomes_text(counts: Counter[Outcome]) -> str:
    return ", ".join(f"{counts[each]:,} {each}" for each in OUTCOMES if counts[each])


def fixed_lines(target: TargetSummary) -> list[str]:
    names = (" ".join(filter(None, [entry.op, entry.id])) for entry in target.fixed)
    return [f"fixed: {name} now passes, so its acceptance can be deleted" for name in names]


def unjudged_lines(tally: Tally) -> list[str]:
    """What the count of passed cases does not show."""
    lines, waivers = [], tally.waivers
    if waivers.cases:
        names = [f"{name} {cases:,}" for name, cases in waivers.cases.most_common()]
        share = waivers.elements.total() / waivers.total_elements
        lines.append(f"waived {100 * share:.2g}% of the elements; cases: {', '.join(names)}")
    if unknown := tally.fallback_unknown:
        cases, ops = wording.counted(unknown.total(), "case"), wording.listed(sorted(unknown), 3)
        lines.append(
            f"fallback cannot be told for {cases} of {ops}: the target may warn only once a process"
        )
    return lines


def remarks(target: TargetSummary) -> list[str]:
    """The bugs that a target has fixed, and what its counts leave out."""
    lines = fixed_lines(target)
    if ops := target.tally.never_compared:
        lines.append(f"never compared: {wording.listed(ops)}")
    lines += unjudged_lines(target.tally)
    lines += [f"{card} was set aside: {why}" for card, why in target.set_aside.items()]
    if target.unchecked:
        failures = wording.counted(target.unchecked, "more failure")
        lines.append(f"{failures} looked like known ones, but there was no time to make sure")
    return lines
