"""The line of the user's code that made the current call."""

import functools
import os
import re
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Literal, TypeAlias

import torch

Line: TypeAlias = tuple[str, int] | None

_INSTALLED = re.compile(r".*/(site|dist)-packages/")
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_BENEATH = tuple(
    f"{folder}{os.sep}" for folder in (Path(torch.__file__).parent, Path(__file__).parents[2])
)


@functools.cache
def _owner(file: str) -> Literal["user", "library"] | None:
    if file.startswith((*_BENEATH, "<frozen")) or "/torch_npu/" in file:
        return None
    if _INSTALLED.match(file):
        return "library"
    return None if file.startswith(_STANDARD) else "user"


def current_lines() -> tuple[Line, Line]:
    """The user's innermost line, and the innermost one of a library that it called."""
    frame: FrameType | None = sys._getframe(1)
    library = None
    while frame is not None:
        file = frame.f_code.co_filename
        if (owner := _owner(file)) == "user":
            return (file, frame.f_lineno), library
        if owner and library is None:
            library = file, frame.f_lineno
        frame = frame.f_back
    return library, None


def line_text(line: Line, folder: Path) -> str | None:
    """Relative to its package or to the folder, where that is possible."""
    if line is None:
        return None
    return f"{_INSTALLED.sub('', line[0]).removeprefix(f'{folder}{os.sep}')}:{line[1]}"
