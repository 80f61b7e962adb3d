"""The command line. Commands import what they need when they run, so `--help` answers at once."""

import sys
import traceback
from collections.abc import Callable

import typer

from npufuzz.cli import (
    audit_command,
    capture_command,
    case_commands,
    corpus_commands,
    machine_commands,
    merge_command,
    run_commands,
)
from npufuzz.cli.command import Command, with_groups
from npufuzz.cli.output import print_error, print_own_fault
from npufuzz.cli.report_paths import remove_older_reports
from npufuzz.cli.streams import guarded_streams
from npufuzz.common.model.errors import UsageError

app = typer.Typer(
    help="Fuzz an accelerator's PyTorch operators against the CPU, and keep tiny reproducers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_COMMANDS: dict[str, Callable[..., None]] = {
    "fuzz": run_commands.fuzz,
    "kernel": run_commands.kernel,
    "smoke": run_commands.smoke,
    "replay": run_commands.replay,
    "check": case_commands.check,
    "shrink": case_commands.shrink,
    "audit": audit_command.audit,
    "capture": capture_command.capture,
    "merge": merge_command.merge,
    "accept": corpus_commands.accept,
    "list": corpus_commands.list_cases,
    "show": corpus_commands.show,
    "ops": machine_commands.ops,
    "doctor": machine_commands.doctor,
    "sim": machine_commands.sim,
}
for _name, _command in _COMMANDS.items():
    _summary = (_command.__doc__ or "").partition(". ")[0].removesuffix(".")
    _own = {"allow_interspersed_args": _name != "audit"}
    app.command(_name, cls=Command, short_help=_summary, context_settings=_own)(
        with_groups(_command, settings=_name != "sim")
    )


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"npufuzz {version('npufuzz')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


def main() -> None:
    with guarded_streams():
        try:
            remove_older_reports(sys.argv[1:])
            app(prog_name="npufuzz")
        except UsageError as error:
            print_error(str(error))
            sys.exit(2)
        except Exception:
            print_own_fault(traceback.format_exc())
            sys.exit(3)
