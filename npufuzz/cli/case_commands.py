"""The commands that work on cases which the user names: check and shrink."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, cast, get_args

import typer

from npufuzz.cli import options as o
from npufuzz.cli.parsing import Names, hardware, items, known_names
from npufuzz.common.model.errors import UsageError


def check(
    ctx: typer.Context,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE or CALL...",
            help="A table (Python, JSON, CSV or .xlsx), a test file, a case file, or a call "
            "such as 'abs(float16[17, 2] ND)'.",
        ),
    ],
    targets: o.TargetFlags,
    results: o.ResultFlags,
    op: Annotated[
        str | None, o.flag("--op", "NAME", o.WHAT, "The op that the rows are for.")
    ] = None,
    columns: Annotated[
        str | None,
        o.flag("--columns", "NAMES", o.WHAT, "The parameter of each column; _ skips one."),
    ] = None,
    skip_column: Annotated[
        Names, o.flag("--skip-column", "NAME", o.WHAT, "Leave out this column of a spreadsheet.")
    ] = None,
    encoding: Annotated[
        str | None,
        o.flag("--encoding", "NAME", o.WHAT, "Of tables that are not Unicode, such as gbk."),
    ] = None,
    settings: Annotated[
        Names,
        o.flag(
            "--set", "NAME=VALUE", o.WHAT, "A parameter, or a table's name. Repeat it to try each."
        ),
    ] = None,
    values: Annotated[
        Names,
        o.flag("--values", "[NAME=]LOW:HIGH", o.WHAT, "The values of all tensors, or of one."),
    ] = None,
    variant: Annotated[
        Names, o.flag("--variant", "NAME", o.WHAT, "functional, inplace, out or backward.")
    ] = None,
    test: Annotated[
        Names, o.flag("--test", "GLOB", o.WHAT, "Only these tests of a test file, or these sheets.")
    ] = None,
    baseline: Annotated[
        Path | None,
        o.flag(
            "--baseline", "OLD.json", o.WHAT, "Say what changed since an earlier --json report."
        ),
    ] = None,
    seed: Annotated[
        int | None,
        o.flag("--seed", "N", o.WHAT, "Decides the values. Default: the baseline's, or 0."),
    ] = None,
    max_time: o.MaxTime = None,
) -> None:
    """Run hand-written cases or a table's rows at full size, and shrink and save what fails."""
    from npufuzz.cli.launch import launch
    from npufuzz.parent.engine.check import Checker, OnlyRecognising
    from npufuzz.parent.engine.options import Search
    from npufuzz.parent.engine.run import Plan
    from npufuzz.parent.importers.baseline import Baseline
    from npufuzz.parent.importers.tables import instructions
    from npufuzz.parent.importers.tables.read import read_entries
    from npufuzz.parent.report.rows import RowListing
    from npufuzz_strategies.model.case import Variant

    old = Baseline(baseline) if baseline else None
    if seed is None:
        seed = (old and old.seed) or 0
    if old and not (targets.target or targets.fault):
        targets = replace(targets, target=list(old.targets))
    how_to_read = instructions.Instructions(
        op=op,
        columns=instructions.columns_from(columns),
        settings=instructions.settings_from(settings or ()),
        values=instructions.values_from(values or ()),
        variants=cast(
            tuple[Variant, ...], known_names("variant", items(variant), get_args(Variant))
        ),
        tests=items(test),
        skipped_columns=items(skip_column),
        encoding=encoding,
        seed=seed,
    )
    notes: list[str] = []
    entries = read_entries(sources, how_to_read, notes.append)
    plan = Plan(
        selection=OnlyRecognising(ops=tuple({name for each in entries for name in each.ops})),
        search=Search(seed=seed, max_cases=len(entries)),
        hardware=hardware(1, None),
        work=(checker := Checker(entries, old, notes)),
        recorded=old.settings_on if old else None,
        replay_all=False,
    )
    launch(
        ctx.obj,
        targets,
        results,
        plan,
        max_time=max_time,
        inputs=sources,
        save_to=results.corpus,
        rows=RowListing(checker.checked),
    )


def shrink(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(metavar="ID", help="An ID, its start, or a case file.")],
    targets: o.TargetFlags,
    results: o.ResultFlags,
    max_time: o.MaxTime = None,
) -> None:
    """Go on shrinking a stored case, with more time or on another target."""
    from npufuzz.cli.launch import launch
    from npufuzz.parent.corpus.store import Corpus
    from npufuzz.parent.engine.reshrink import shrink_further
    from npufuzz.parent.engine.run import Plan

    if len(names := [each.target.name for each in targets.settings(())]) > 1:
        choice = f"choose from {', '.join(names)} with --target"
        raise UsageError(f"a case is shrunk on one target: {choice}")
    file = Corpus(results.corpus).one(name)
    plan = Plan(
        work=partial(shrink_further, file=file),
        recorded=lambda info: file.seen[info.key].settings if info.key in file.seen else {},
    )
    launch(ctx.obj, targets, results, plan, max_time=max_time, names=[name], save_to=results.corpus)
