"""The commands that run cases: fuzz, kernel, smoke and replay."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from npufuzz.cli import options as o
from npufuzz.cli.parsing import Names, hardware
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.target import KernelRequest

_DEFAULT_TIME = "60"
_SMOKE_SEED, _SMOKE_CASES = 0, 5000
_Baseline = Annotated[
    Path | None,
    o.flag(
        "--baseline", "OLD.json", o.WHAT, "Rerun an earlier --json report, and say what changed."
    ),
]


def fuzz(
    ctx: typer.Context,
    targets: o.TargetFlags,
    chosen: o.SelectionFlags,
    how: o.SearchFlags,
    results: o.ResultFlags,
    captures: Annotated[
        list[Path] | None,
        o.flag(
            "--from", "FILE", o.WHAT, "Run the calls of a capture or dump, then fuzz near them."
        ),
    ] = None,
    baseline: _Baseline = None,
    seed: o.Seed = None,
    max_cases: o.MaxCases = None,
) -> None:
    """Search for mismatches, shrink them and save them. Runs for a minute unless given a limit."""
    _search(ctx, targets, chosen, how, results, seed, max_cases, baseline, captures=captures or ())


def _search(
    ctx: typer.Context,
    targets: o.TargetFlags,
    chosen: o.SelectionFlags,
    how: o.SearchFlags,
    results: o.ResultFlags,
    seed: int | None,
    max_cases: int | None,
    baseline: Path | None,
    *,
    captures: Sequence[Path] = (),
    kernel: KernelRequest | None = None,
) -> None:
    from npufuzz.cli.launch import launch, search_plan
    from npufuzz.parent.engine.baseline import Rerun
    from npufuzz.parent.engine.fuzz.from_captures import work_from
    from npufuzz.parent.importers.baseline import Baseline

    if baseline and captures:
        raise UsageError("choose one of --baseline and --from")
    if how.huge and (baseline or captures):
        raise UsageError("--huge does not go with --baseline or --from: give --no-huge")
    if old := baseline and Baseline(baseline):
        seed = old.seed or 0
    search = how.search(secrets.randbits(32) if seed is None else seed, max_cases)
    plan = replace(search_plan(chosen, how, search), replay_all=False)
    if old:
        plan = replace(plan, work=Rerun(old, plan.selection, search), recorded=old.settings_on)
        if not (targets.target or targets.fault):
            targets = replace(targets, target=list(old.targets))
    elif captures:
        plan = replace(plan, work=work_from(list(captures), plan.selection, search))
    unlimited = how.max_time is None and not (max_cases or baseline)
    launch(
        ctx.obj,
        targets,
        results,
        plan,
        max_time=_DEFAULT_TIME if unlimited else how.max_time,
        inputs=[*captures, *([kernel.path] if kernel and kernel.path else [])],
        kernel=kernel,
        save_to=results.corpus,
    )


def kernel(
    ctx: typer.Context,
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE.py",
            help="It defines kernel, reference and examples(), or is in KernelBench's form.",
        ),
    ],
    targets: o.TargetFlags,
    how: o.SearchFlags,
    results: o.ResultFlags,
    dtype: o.DTypes = None,
    storage_format: o.Formats = None,
    baseline: _Baseline = None,
    rtol: Annotated[
        float, o.flag("--rtol", "X", o.RESULTS, "Also allow this relative error.", min=0)
    ] = 0,
    atol: Annotated[
        float, o.flag("--atol", "X", o.RESULTS, "Also allow this absolute error.", min=0)
    ] = 0,
    seed: o.Seed = None,
    max_cases: o.MaxCases = None,
) -> None:
    """Fuzz your own kernel, from example calls. Unless --fail-on is given, minor findings pass."""
    if file.suffix != ".py" or not file.is_file():
        raise UsageError(f"there is no Python file {file}: it must exist, and end in .py")
    stated = {key: value for key, value in {"rtol": rtol, "atol": atol}.items() if value}
    request = KernelRequest(path=str(file), stated=stated)
    chosen = o.SelectionFlags(dtype=dtype, storage_format=storage_format)
    results = replace(results, fail_on=results.fail_on or ["major"])
    _search(ctx, targets, chosen, how, results, seed, max_cases, baseline, kernel=request)


def smoke(
    ctx: typer.Context,
    targets: o.TargetFlags,
    chosen: o.SelectionFlags,
    how: o.SearchFlags,
    results: o.ResultFlags,
    seed: o.Seed = _SMOKE_SEED,
    max_cases: o.MaxCases = _SMOKE_CASES,
    out: Annotated[
        Path | None, o.flag("--out", "DIR", o.RESULTS, "Save new findings here.")
    ] = None,
) -> None:
    """For CI: replay the corpus, then fuzz briefly with a fixed seed. The corpus is not changed."""
    from npufuzz.cli.launch import launch, search_plan

    plan = search_plan(chosen, how, how.search(seed or _SMOKE_SEED, max_cases))
    launch(ctx.obj, targets, results, plan, max_time=how.max_time, save_to=out)


def replay(
    ctx: typer.Context,
    targets: o.TargetFlags,
    chosen: o.SelectionFlags,
    results: o.ResultFlags,
    names: Annotated[
        Names, typer.Argument(metavar="[FILE, DIR or ID]...", help="Default: the whole corpus.")
    ] = None,
    devices: o.Devices = None,
    cluster: o.Cluster = None,
) -> None:
    """Run stored cases again, on any target."""
    from npufuzz.cli.launch import launch
    from npufuzz.parent.engine.run import Plan

    plan = Plan(selection=chosen.selection(), hardware=hardware(None, devices, cluster))
    launch(ctx.obj, targets, results, plan, names=names or ())
