"""The command that checks a running script's ops against the CPU."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from npufuzz.cli import options as o
from npufuzz.cli.output import STDOUT
from npufuzz.cli.parsing import Names, hardware, items, target_requests
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.runtimes import RUNTIMES


def audit(
    ctx: typer.Context,
    script: Annotated[
        Path, typer.Argument(metavar="SCRIPT", help="A Python script that runs a model.")
    ],
    results: o.ResultFlags,
    args: Annotated[
        Names, typer.Argument(metavar="[ARGS]...", help="The script's own. Ours go before it.")
    ] = None,
    target: Annotated[
        Names,
        o.flag(
            "--target",
            "NAME",
            o.TARGET,
            "sim installs the simulated NPU as `npu`, and cpu checks the CPU's own ops. "
            "Default: the device that the script uses.",
        ),
    ] = None,
    target_option: o.TargetOptions = None,
    fault: o.Faults = None,
    imports: o.Imports = None,
    steps: Annotated[
        str | None, o.flag("--steps", "LIST", o.WHAT, "Only these steps, from 0: 5 or 0-2,50-.")
    ] = None,
    module: Annotated[
        Names, o.flag("--module", "GLOB", o.WHAT, "Only these modules, such as *.layers.3.")
    ] = None,
    every_call: Annotated[
        bool, o.flag("--every-call", None, o.WHAT, "Do not sample, however long it takes.")
    ] = False,
    case_timeout: Annotated[
        str | None, o.flag("--case-timeout", "TIME", o.LIMITS, "A longer op is a hang.")
    ] = None,
    start_timeout: o.StartTimeout = None,
    max_time: o.MaxTime = None,
    attach: Annotated[tuple[int, Path] | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run a script, and name the first op that is wrong on its device. It is shrunk and saved."""
    from npufuzz.cli.launch import launch
    from npufuzz.common.model.audit import Scope, step_ranges
    from npufuzz.parent.engine.audit.watch import Watch
    from npufuzz.parent.engine.check import OnlyRecognising
    from npufuzz.parent.engine.options import Search
    from npufuzz.parent.engine.run import Plan
    from npufuzz.parent.importers.audited_script import AuditedScript

    if attach is None and not script.is_file():
        raise UsageError(f"there is no script {script}")
    request, *others = target_requests(target, target_option, fault, imports)
    if others or request.kind in RUNTIMES:
        raise UsageError("a script runs on one torch device: give one --target, such as sim")
    scope = Scope(step_ranges(steps), items(module), every_call)
    # After `--`, as `capture` and `sim` take them.
    argv = [str(script), *(args or [])[(args or [""])[0] == "--" :]]
    with ExitStack() as exits:

        def start() -> AuditedScript:
            if attach is not None:
                return exits.enter_context(closing(AuditedScript.attached(*attach)))
            stdout = 2 if results.json == STDOUT else None
            return exits.enter_context(closing(AuditedScript.started(argv, request, scope, stdout)))

        watch = Watch(str(script), start)
        plan = Plan(
            selection=OnlyRecognising(),
            search=Search(seed=0),
            hardware=hardware(1, None),
            choose_target=watch.choose_target,
            work=watch,
            replay_all=False,
        )
        targets = o.TargetFlags(
            target,
            target_option,
            fault,
            imports,
            case_timeout=case_timeout,
            start_timeout=start_timeout,
        )
        launch(ctx.obj, targets, results, plan, max_time=max_time, save_to=results.corpus)
