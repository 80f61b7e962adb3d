"""Join the engine to the corpus, the terminal and the exit status."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from npufuzz.cli.finish import conclude
from npufuzz.cli.options import ResultFlags, SearchFlags, SelectionFlags, TargetFlags
from npufuzz.cli.output import console_for
from npufuzz.cli.parsing import failing_kinds, hardware, seconds
from npufuzz.cli.settings import Config
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.target import KernelRequest
from npufuzz.common.protocol.stop_signals import on_stop_signal
from npufuzz.parent.corpus.acceptances import Acceptances, read_acceptances
from npufuzz.parent.corpus.store import Corpus
from npufuzz.parent.engine.context import RunContext
from npufuzz.parent.engine.dates import note_dates
from npufuzz.parent.engine.options import Search
from npufuzz.parent.engine.run import Plan, run
from npufuzz.parent.report.progress import ProgressDisplay
from npufuzz.parent.report.rows import RowListing
from npufuzz.parent.summary.clock import Clock
from npufuzz.parent.summary.run import Summary


def search_plan(chosen: SelectionFlags, how: SearchFlags, search: Search) -> Plan:
    on = hardware(how.workers, how.devices, how.cluster)
    return Plan(selection=chosen.selection(), search=search, hardware=on, batched=how.batch)


def launch(
    config: Config | None,
    targets: TargetFlags,
    results: ResultFlags,
    plan: Plan,
    *,
    max_time: str | None = None,
    names: Sequence[str] = (),
    save_to: Path | None = None,
    rows: RowListing | None = None,
    kernel: KernelRequest | None = None,
) -> NoReturn:
    """`names` choose among the stored cases."""
    clock, search = Clock(seconds("--max-time", max_time)), plan.search
    settings = targets.settings(config.tolerances if config else (), batched=plan.batched)
    settings = [replace(each, target=replace(each.target, kernel=kernel)) for each in settings]
    for each in settings:
        plan.hardware.check(each.target)
    failing_kinds(results.fail_on)
    stored = Corpus(results.corpus).select(names)
    if search is None and not stored.files:
        where = ", ".join(names) or results.corpus
        raise UsageError("\n".join(stored.problems) or f"there are no cases in {where}")
    audits = plan.choose_target is not None
    summary = Summary(search.seed if search and not audits else None, problems=stored.problems)
    expected = search.max_cases if search else len(stored.files)
    if search and (shard := search.shard):
        summary.shard = f"{shard[0] + 1}/{shard[1]}"
        expected = expected and math.ceil(expected / shard[1])
    console = console_for(results.json)
    display = ProgressDisplay(console, clock, summary.seed, expected)
    acceptances = _acceptances(results.corpus, names)
    saving = Corpus(save_to) if save_to else None
    context = RunContext(clock, summary, display, acceptances, saving)
    # A replay saves no case, but it learns which ones pass.
    dated = saving if search else Corpus(results.corpus)
    logged = results.json is not None and search is not None and not audits
    stopping = on_stop_signal(lambda _: setattr(clock, "interrupted", True))
    # A live line would garble what a script prints.
    with stopping, display.showing(live=not audits):
        if config is not None:
            context.note(f"settings from {config.path}")
        if search and plan.replay_all and not stored.files:
            context.note(f"there are no cases to replay in {results.corpus}")
        run(settings, replace(plan, stored=stored.files, logged=logged), context)
        if dated is not None:
            note_dates(context, dated, stored.files)
    flags = ["--invalid-inputs"] * targets.invalid_inputs
    flags += ["--config", str(config.path)] if config and config.tolerances else []
    flags += ["--case-timeout", f"{timeout:g}"] if (timeout := settings[0].case_timeout) else []
    flags += ["--huge-memory", targets.huge_memory] if targets.huge_memory else []
    conclude(summary, results, flags, {} if rows is None else {"rows": rows.document()}, rows)


def _acceptances(corpus: Path, names: Sequence[str]) -> Acceptances:
    """The corpus's own, and those that lie beside the files and in the folders named."""
    named = [path if path.is_dir() else path.parent for path in map(Path, names)]
    folders = dict.fromkeys(folder.resolve() for folder in (corpus, *named))
    return Acceptances(entry for folder in folders for entry in read_acceptances(folder))
