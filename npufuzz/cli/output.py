"""Where a command's output goes."""

import json
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from npufuzz.cli.streams import stdout_error
from npufuzz.common.model.errors import UsageError

if TYPE_CHECKING:
    from rich.console import Console

STDOUT = Path("-")
_LOG_WIDTH = 120


def console_for(json_path: Path | None = None, *, stderr: bool = False) -> "Console":
    """The text for people moves to standard error when JSON takes standard output."""
    from rich.console import Console

    console = Console(stderr=stderr or json_path == STDOUT, highlight=False)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    return console


def print_error(text: str) -> None:
    from npufuzz.parent.report.cards import say_lines

    say_lines(console_for(stderr=True), f"error: {text}", "red")


def print_own_fault(traceback: str) -> None:
    print_error(f"a fault in npufuzz itself; please report it\n{traceback}")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = "standard output" if path == STDOUT else path
        raise UsageError(f"cannot write the report to {where}: {error.strerror}") from None


def check_writable(path: Path) -> None:
    """Try it, and change nothing. Only the system knows of a full disk or a read-only mount."""
    with _writing(path):
        try:
            if path == STDOUT:
                write_text(path, "")
            # To open a named pipe would end its reader's input.
            elif not stat.S_ISFIFO(path.stat().st_mode):
                with path.open("ab", buffering=0) as file:
                    file.write(b"")
        except FileNotFoundError:
            nearest = next(each for each in Path(os.path.realpath(path)).parents if each.exists())
            with tempfile.TemporaryFile(dir=nearest, buffering=0) as trial:
                trial.write(b"0")


def write_json(path: Path | None, document: object) -> None:
    """The path is that of `--json`: None if the flag was not given."""
    if path is not None:
        write_text(path, json.dumps(document, indent=2) + "\n")


def write_text(path: Path, text: str) -> None:
    with _writing(path):
        if path != STDOUT:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8", errors="backslashreplace")
            return
        print(text, end="")
        if error := stdout_error():
            raise error
