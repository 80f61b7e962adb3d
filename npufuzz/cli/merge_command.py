"""The command that joins what several runs left."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from npufuzz.cli import options as o
from npufuzz.cli.output import console_for
from npufuzz.cli.parsing import failing_kinds
from npufuzz.common.model.errors import UsageError


def merge(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="DIR or FILE...", help="Corpora, case files and JSON reports."),
    ],
    results: o.ResultFlags,
    imports: o.Imports = None,
    start_timeout: o.StartTimeout = None,
) -> None:
    """Add other runs' cases to the corpus, and join their reports, without duplicates."""
    from npufuzz.cli.finish import conclude
    from npufuzz.cli.waiting import worker_on_cpu
    from npufuzz.common.protocol.api import WorkerApi
    from npufuzz.common.text.wording import counted
    from npufuzz.parent.corpus.store import Corpus
    from npufuzz.parent.engine.merge import join
    from npufuzz.parent.engine.merge.sources import read_sources
    from npufuzz.parent.report.cards import say

    failing_kinds(results.fail_on)
    given, corpus = read_sources(sources), results.corpus
    if not given.reports and not (given.files or given.acceptances or given.dates):
        where = ", ".join(map(str, sources))
        raise UsageError("\n".join(given.problems) or f"there are no cases or reports in {where}")
    if not given.reports and (results.junit or results.markdown or results.html):
        raise UsageError("a report needs the runs' own: give the files that their --json wrote")
    with worker_on_cpu(imports, start_timeout) as worker:
        ops = worker.ready().ops
        roles = cache(lambda op: worker.query(WorkerApi.roles, op) if op in ops else None)
        merged = join.merge(given, Corpus(corpus), roles, with_support=results.html is not None)
    for target in merged.summary.targets:
        target.request = replace(target.request, imports=tuple(imports or ()))
    done = [f"{counted(len(given.reports), 'report')} joined"] * bool(given.reports)
    if given.files:
        done.append(f"{counted(merged.added, 'case')} added to {corpus}")
        done.append(f"{counted(merged.duplicates, 'duplicate')} left out")
    rest = "acceptances" if given.acceptances else "dates"
    say(console_for(results.json), "; ".join(done) or f"{rest} added to {corpus}", "bold")
    more = {"added": merged.added, "duplicates": merged.duplicates}
    conclude(merged.summary, results, (), more)
