"""Before a command starts: remove its older reports, and refuse a bad path for a new one."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from npufuzz.cli.output import STDOUT, check_writable
from npufuzz.common.model.errors import UsageError

_FORMATS = ("json", "junit", "markdown", "html")
_FLAGS = tuple(f"--{each}" for each in _FORMATS)
# The parameters that name files which a command reads, and those that may also name folders.
_FILES = ("baseline", "captures", "file", "imports", "name", "script", "config")
_FILES_OR_FOLDERS = ("corpus", "names", "sources")
_OF_A_RUN = re.compile(
    rb'\{\s+"schema_version": \d+,\s+"exit_status": '
    rb'|<\?xml .*\s+<testsuites name="npufuzz"'
    rb"|## \S+ npufuzz "
    rb"|\s*<!doctype html>(?s:.*?)<title>npufuzz"
)
# The JSON of each other command, by a key of its own.
_KEYS = {
    "accept": "reason",
    "capture": "distinct_calls",
    "doctor": "works",
    "list": "accepted",
    "ops": "family",
    "show": "path",
    "sim": "exit_status",
}


def remove_older_reports(args: Sequence[str]) -> None:
    """So that none can pass for this run's, however it ends.

    It goes by the bare words, since they may not parse. A mistyped flag must not cost a file, so
    only what the command itself once wrote is removed, and only if no other word names it.
    """
    command, (reports, others) = "".join(args[:1]), _reports_and_other_words(args)
    if {"-h", "--help"} & set(args[: _own_words(args)]):
        return
    for path in reports:
        # Whatever stops this is named by `check_report_paths`.
        with suppress(OSError):
            if not path.is_file() or any(_same(path, each) for each in others):
                continue
            content = path.read_bytes()
            # `merge` reads the reports in a folder, except those of an earlier merge.
            merged = command == "merge" and any(_within(path, each) for each in others)
            if _was_written_by(command, content) and (not merged or b'"duplicates": ' in content):
                _remove(path)


def _own_words(args: Sequence[str]) -> int:
    """How many there are before a script's arguments."""
    for place, (before, word) in enumerate(pairwise(args), 1):
        if word == "--":
            return place
        if args[0] == "audit" and before not in ("--import", "--config", *_FLAGS):
            with suppress(OSError):
                if Path(word).is_file():
                    return place
    return len(args)


def _reports_and_other_words(args: Sequence[str]) -> tuple[list[Path], list[str]]:
    end, flags = _own_words(args), ("--json",) if "".join(args[:1]) in _KEYS else _FLAGS
    reports, others = list[Path](), list[str]()
    for place, (before, word) in enumerate(pairwise(args), 1):
        flag, value = word.split("=", 1) if re.match(r"--?[\w-]+=", word) else (before, word)
        if flag in flags and place < end:
            reports += [Path(value)] * (Path(value) != STDOUT)
        else:
            others.append(value)
    return reports, others


def _was_written_by(command: str, content: bytes) -> bool:
    if command not in _KEYS:
        return _OF_A_RUN.match(content) is not None
    own_key = re.search(rf'\n {{2,4}}"{_KEYS[command]}": '.encode(), content)
    return content == b"[]\n" or (own_key is not None and not _OF_A_RUN.match(content))


def _remove(path: Path) -> None:
    """A link, a mounted file, or one in a read-only folder, is emptied instead."""
    with suppress(OSError):
        if not path.is_symlink():
            return path.unlink()
    return os.truncate(path, 0)


def _same(path: Path, other: str | Path) -> bool:
    with suppress(OSError):
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)


def _within(path: Path, folder: str | Path) -> bool:
    """Whether it is among the files that are read from the folder."""
    inside = Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
    return inside and (path.suffix.lower() == ".json" or path.name.lower() == "accepted.toml")


def check_report_paths(values: Mapping[str, Any]) -> None:
    """Refuse a bad path before a long run, not after it. `values` are the command's parameters."""
    taken = {"out": Path(values["out"])} if values.get("out") else {}
    for option in _FORMATS:
        # For `show`, --markdown is a switch.
        if not isinstance(given := values.get(option), str | Path):
            continue
        if (path := Path(given)) == STDOUT and option != "json":
            raise UsageError(f"--{option} needs a file: only --json writes to standard output")
        for other in (name for name, each in taken.items() if _same(path, each)):
            raise UsageError(f"--{other} and --{option} both name {path}")
        taken[option] = path
        check_writable(path)
        # A baseline is read first, so each night's report can replace the last one.
        read = {**values, "baseline": None} if option == "json" else values
        if path != STDOUT and _is_input(path, read):
            raise UsageError(f"--{option} would write over {path}, which is this run's input")


def _is_input(path: Path, values: Mapping[str, Any]) -> bool:
    if any(_same(path, each) for each in _paths(values, (*_FILES, *_FILES_OR_FOLDERS))):
        return True
    has_content = path.is_file() and path.stat().st_size > 0
    return has_content and any(_within(path, each) for each in _paths(values, _FILES_OR_FOLDERS))


def _paths(values: Mapping[str, Any], names: Iterable[str]) -> Iterator[str | Path]:
    for value in filter(None, map(values.get, names)):
        yield from [value] if isinstance(value, str | Path) else value
