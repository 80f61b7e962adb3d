"""One run of the fuzzer for `check_kernel`."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any

from rich.console import Console

from npufuzz.cli.parsing import seconds
from npufuzz.common.model.errors import InternalError, UsageError
from npufuzz.common.model.target import KernelRequest
from npufuzz.parent.corpus.acceptances import read_acceptances
from npufuzz.parent.corpus.store import Corpus
from npufuzz.parent.engine.context import RunContext
from npufuzz.parent.engine.options import Search
from npufuzz.parent.engine.run import Plan, run
from npufuzz.parent.pool.startup import Hardware
from npufuzz.parent.report.cards import headline, print_card
from npufuzz.parent.report.overview import Overview
from npufuzz.parent.report.progress import ProgressDisplay
from npufuzz.parent.report.summary import print_counts
from npufuzz.parent.summary.clock import Clock
from npufuzz.parent.summary.events import Event, Found
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.run import Summary
from npufuzz.testing.open_target import Setup


def fuzz_kernel(
    kernel: KernelRequest,
    flags: Mapping[str, Any],
    seed: int,
    max_cases: int | None,
    max_time: float | str | None,
) -> str:
    """The findings that fail the test, as text. It prints the rest."""
    if max_cases is None and max_time is None:
        raise UsageError("check_kernel needs max_cases or max_time")
    setup = Setup.of(flags, Path.cwd())
    fail_on, corpus = setup.fail_on or ("major",), Corpus(setup.corpus)
    clock = Clock(None if max_time is None else seconds("max_time", str(max_time)))
    summary, console = Summary(seed), Console(file=sys.stdout, color_system=None, width=120)
    display = ProgressDisplay(console, clock, seed, max_cases)

    def listen(event: Event) -> None:
        if not isinstance(event, Found):
            display(event)
        elif event.finding.fails_a_run(fail_on) and event.finding.shrunk:
            clock.interrupted = True

    targets = [replace(each, target=replace(each.target, kernel=kernel)) for each in setup.targets]
    plan = Plan(
        stored=corpus.load().files,
        replay_all=False,
        search=Search(seed=seed, max_cases=max_cases),
        hardware=Hardware(workers=1),
    )
    run(targets, plan, RunContext(clock, summary, listen, read_acceptances(setup.corpus), corpus))
    summary.interrupted = False
    for target in summary.targets if clock.interrupted else ():
        # These were only just met, and most are the same bug. The same seed meets them again.
        raw = [each for each in target.findings if not (each.is_settled or each.stored)]
        target.findings = [each for each in target.findings if each not in raw]
        for path in filter(None, (each.path for each in raw)):
            corpus.withdraw(path, target.info.key)
    failing = [each for each in summary.findings if each.fails_a_run(fail_on)]
    for finding in summary.findings:
        if not (finding.fails_a_run(fail_on) or finding.acceptance):
            print(f"\n{_card(finding)}")
    print_counts(console, Overview(summary, summary.exit_status(fail_on), (), fail_on))
    if summary.internal_error:
        raise InternalError(
            f"a fault in npufuzz itself; please report it\n{summary.internal_error}"
        )
    if summary.problems and not failing:
        raise UsageError("\n".join(summary.problems))
    return "\n\n".join(map(_card, failing))


def _card(finding: Finding) -> str:
    console = Console(file=(text := StringIO()), color_system=None)
    tag = f"on {finding.target.title}" + ", not fully shrunk" * (not finding.shrunk)
    title = headline(finding.case, finding.id, finding.record, tag)
    print_card(
        console,
        title,
        finding.case,
        finding.record,
        [("saved in", os.path.relpath(finding.path) if finding.path else "")],
    )
    return text.getvalue().rstrip()
