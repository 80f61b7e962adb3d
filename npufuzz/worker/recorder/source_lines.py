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
Lines: TypeAlias = tuple[Line, Line]

_CALL_OF_A_MODULE = torch.nn.Module.__call__.__code__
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


def current_lines(of_the_module: Lines | None = None, *, entering: bool = False) -> Lines:
    """The user's innermost line, and the innermost one of a library that it called.

    Within a module, the search ends where that was called, since its lines are known.
    `entering` is for the hook of a module within that one.
    """
    frame: FrameType | None = sys._getframe(2)
    library = None
    while frame is not None:
        code = frame.f_code
        if (owner := _owner(code.co_filename)) is None:
            if of_the_module and code is _CALL_OF_A_MODULE:
                if not entering:
                    return of_the_module[0], library or of_the_module[1]
                entering = False
        elif owner == "user":
            return (code.co_filename, frame.f_lineno), library
        elif library is None:
            library = code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None, library


def line_text(line: Line, folder: Path) -> str | None:
    """Relative to its package or to the folder, where that is possible."""
    if line is None:
        return None
    return f"{_INSTALLED.sub('', line[0]).removeprefix(f'{folder}{os.sep}')}:{line[1]}"
