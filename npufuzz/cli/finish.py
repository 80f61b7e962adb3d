"""End a run: print its summary, write its reports, and exit."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import typer
from rich.console import Console

from npufuzz.cli.options import ResultFlags
from npufuzz.cli.output import (
    console_for,
    print_error,
    print_own_fault,
    write_json,
    write_text,
)
from npufuzz.cli.parsing import failing_kinds
from npufuzz.common.model.errors import UsageError
from npufuzz.common.protocol.stop_signals import on_stop_signal
from npufuzz.parent.report.cards import say
from npufuzz.parent.report.job_summary import job_summary
from npufuzz.parent.report.json_report import run_report
from npufuzz.parent.report.junit import junit_xml
from npufuzz.parent.report.overview import Overview
from npufuzz.parent.report.rows import RowListing
from npufuzz.parent.report.summary import print_summary
from npufuzz.parent.summary.run import Summary


def conclude(
    summary: Summary,
    flags: ResultFlags,
    replay_flags: Sequence[str],
    more_json: dict[str, Any],
    rows: RowListing | None = None,
) -> NoReturn:
    fail_on = failing_kinds(flags.fail_on)
    run = Overview(summary, summary.exit_status(fail_on), replay_flags, fail_on)
    # A late signal has nothing left to stop. The files come first, since a console can stall.
    with on_stop_signal(lambda _: None):
        errors = write_report_files(replace(flags, html=None), run, more_json)
    errors += _errors_of(partial(_print, run, console_for(flags.json), rows))
    # The page comes last, since it alone needs workers.
    errors += write_report_files(ResultFlags(html=flags.html), run, more_json)
    status = run.status
    for error in errors:
        if isinstance(error, UsageError):
            print_error(str(error))
            status = status or 2
        else:
            print_own_fault("".join(traceback.format_exception(error)))
            status = max(status, 3)
    raise typer.Exit(status)


def _print(run: Overview, console: Console, rows: RowListing | None) -> None:
    summary = run.summary
    if rows is not None:
        rows.print(console)
    if summary.targets:
        print_summary(console, run)
    elif summary.interrupted:
        say(console, "interrupted before any case ran", "yellow")
    for problem in summary.problems:
        print_error(problem)
    if summary.internal_error:
        print_own_fault(summary.internal_error)


def _errors_of(step: Callable[[], None]) -> list[Exception]:
    try:
        step()
    except Exception as error:
        return [error]
    return []


def write_report_files(
    flags: ResultFlags, run: Overview, more_json: dict[str, Any]
) -> list[Exception]:
    """Return the errors: a file that cannot be made or written does not stop the others."""
    writers: dict[Path | None, Callable[[Path], None]] = {
        flags.junit: lambda path: write_text(path, junit_xml(run)),
        flags.markdown: lambda path: write_text(path, job_summary(run)),
        flags.json: lambda path: write_json(path, run_report(run) | more_json),
        flags.html: lambda path: _write_page(path, run),
    }
    steps = (partial(write, path) for path, write in writers.items() if path is not None)
    return [error for step in steps for error in _errors_of(step)]


def _write_page(path: Path, run: Overview) -> None:
    """It is saved before each step that waits for a worker, so that a kill leaves a page."""
    from npufuzz.parent.engine.attachments.error_maps import pictures_of
    from npufuzz.parent.engine.attachments.scripts import scripts_of
    from npufuzz.parent.report.page import html_page

    write_text(path, html_page(run, {}, {}))
    if not run.findings:
        return
    targets = run.summary.targets
    scripts = {found: each for target in targets for found, each in scripts_of(target).items()}
    write_text(path, html_page(run, scripts, {}))
    if not run.summary.interrupted:
        drawn = {found: each for target in targets for found, each in pictures_of(target).items()}
        write_text(path, html_page(run, scripts, drawn))
