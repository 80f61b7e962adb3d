"""What our commands add to Typer's: flag groups, a settings file, and help by section."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from typer import Exit
from typer.core import TyperCommand

from npufuzz.cli.options import SECTIONS, SettingsFlags
from npufuzz.cli.parsing import target_requests
from npufuzz.cli.report_paths import check_report_paths
from npufuzz.cli.settings import Config
from npufuzz.cli.streams import stdout_error
from npufuzz.common.model.errors import UsageError

_RUN_CASES = ("fuzz", "smoke", "replay", "check", "shrink", "audit")
# What these print is their result. For the others, it is only a log.
_PRINT_RESULTS = ("list", "show", "ops")


def with_groups(command: Callable[..., None], *, settings: bool) -> Callable[..., None]:
    """Give Typer the fields of each parameter that is a dataclass, as flags of their own."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, given in own.items()
        for each in (_flags_of(groups[name]) if name in groups else [given])
    ]
    parameters += [
        each.replace(kind=each.KEYWORD_ONLY) for each in _flags_of(SettingsFlags) if settings
    ]

    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{each.name: values[each.name] for each in fields(group)})
        command(**{name: values[name] for name in own})

    run.__doc__, run.__signature__ = command.__doc__, inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _flags_of(group: type) -> Iterable[inspect.Parameter]:
    return inspect.signature(group).parameters.values()


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        as_typed, args = args, _with_bare_json_to_stdout(args)
        # Which of the file's keys hold depends on the flags, so these are read first.
        parsed = self.make_parser(ctx).parse_args(list(args))[0]
        if not ctx.allow_interspersed_args and (theirs := len(parsed.get("args") or ())):
            args[-theirs:] = as_typed[-theirs:]
        typed = {name: value for name, value in parsed.items() if value is not None}
        if "help" not in typed and any(each.name == "config" for each in self.params):
            self._warm_up(typed)
            named = typed.get("config") and Path(typed["config"])
            ctx.obj = None if typed.get("no_config") else Config.load(named or None, Path.cwd())
        if ctx.obj is not None:
            ctx.default_map = ctx.obj.defaults(self.name, typed)
            self._warm_up(ctx.default_map | typed)
            # A flag replaces only the option that it names, so the file's come before it.
            args = [
                f"--target-option={each}" for each in ctx.default_map.pop("target_option", ())
            ] + args
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> None:
        check_report_paths(ctx.params | {"config": ctx.obj and ctx.obj.path})
        status = 0
        try:
            super().invoke(ctx)
        except Exit as ending:
            status = ending.exit_code
        error = stdout_error() if self.name in _PRINT_RESULTS else None
        # A reader such as `head` has had all that it wanted.
        if error and not isinstance(error, BrokenPipeError):
            raise UsageError(f"cannot write to standard output: {error.strerror}")
        raise Exit(status)

    def _warm_up(self, values: Mapping[str, Any]) -> None:
        if self.name in _RUN_CASES and not values.get("cluster"):
            from npufuzz.parent.pool.spawn import warm_up

            if values.get("huge"):
                # With large pages, torch fills gigabytes several times as fast.
                os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
            given = (values.get(name) for name in ("target", "target_option", "fault", "imports"))
            warm_up(target_requests(*given)[0])

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {name: [] for name in ("Arguments", *SECTIONS, "Options")}
        for param in self.get_params(ctx):
            if param.param_type_name == "argument":
                sections["Arguments"].append((param.metavar, getattr(param, "help", "")))
            elif record := param.get_help_record(ctx):
                sections[getattr(param, "rich_help_panel", None) or "Options"].append(record)
        for name, records in sections.items():
            if records:
                with formatter.section(name):
                    formatter.write_dl(records, col_max=26)


def _with_bare_json_to_stdout(args: list[str]) -> list[str]:
    end = args.index("--") if "--" in args else len(args)
    following = [*args[1:end], "--"]
    own = [
        "--json=-" if arg == "--json" and after.startswith("--") else arg
        for arg, after in zip(args[:end], following, strict=False)
    ]
    return [*own, *args[end:]]
