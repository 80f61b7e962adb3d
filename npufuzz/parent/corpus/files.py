"""Read and write the user's files. Each error names the file and the cause."""

import fcntl
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from tomlkit.exceptions import TOMLKitError

from npufuzz.common.model.errors import UsageError

NOT_UTF8 = "not UTF-8 text; save it as UTF-8"
_CONFLICT = re.compile(rb"^(\xef\xbb\xbf)?(<{7}|>{7})( .*)?\r?$", re.MULTILINE)


class DamagedFile(UsageError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")


class WriteError(UsageError):
    pass


def cause_of(error: Exception) -> str:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        message = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        return f"{'.'.join(map(str, problem['loc']))}: {message}"
    return getattr(error, "strerror", None) or str(error)


@contextmanager
def reading(path: Path, prefix: str = "") -> Iterator[None]:
    """Turn the errors that a missing file or bad content causes into DamagedFile."""
    try:
        yield
    # pydantic's ValidationError and our MalformedCase are ValueErrors.
    except (OSError, ValueError, OverflowError, RecursionError, zlib.error, TOMLKitError) as error:
        raise DamagedFile(path, prefix + cause_of(error)) from None


def any_case(pattern: str) -> str:
    """A glob that ignores letter case, as the Windows that a team's files come from does."""
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", pattern)


def files_called(name: str, folder: Path) -> list[Path]:
    """In any letter case. The spelling that we write, in small letters, comes first."""
    # A folder that may not be listed still gives a file by its name.
    listed = sorted(folder.glob(any_case(name)), reverse=True)
    return listed or [folder / name] * os.path.lexists(folder / name)


def read_bytes(path: Path) -> bytes:
    with reading(path):
        content = path.read_bytes()
    if mark := _CONFLICT.search(content):
        line = content.count(b"\n", 0, mark.start()) + 1
        cure = "keep the right lines, and delete the <<<<<<<, ======= and >>>>>>> lines"
        raise DamagedFile(path, f"line {line}: an unresolved merge conflict; {cure}")
    return content


def read_json(path: Path) -> Any:
    content = read_bytes(path)
    with reading(path, "not valid JSON: "):
        return json.loads(content)


def read_text(path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise DamagedFile(path, NOT_UTF8) from None


def check_version(path: Path, version: object, newest: int) -> None:
    if not isinstance(version, int) or version < 1:
        raise DamagedFile(path, f"format_version {version!r:.40} is not a version")
    if version > newest:
        cause = f"format version {version} is newer than this npufuzz reads ({newest}); upgrade it"
        raise DamagedFile(path, cause)


@contextmanager
def changing(folder: Path) -> Iterator[None]:
    """Lock the folder against other runs. A full disk or a read-only folder raises WriteError."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
    except OSError as error:
        raise WriteError(f"cannot write to {folder}: {cause_of(error)}") from None


def write_atomically(path: Path, text: str) -> None:
    """A kill leaves the old file or the new one. Call it inside `changing`: there is one draft."""
    draft = path.with_name(".draft")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
