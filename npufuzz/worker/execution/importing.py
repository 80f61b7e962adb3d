"""Import the user's modules and files."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from npufuzz.common.model.errors import UsageError


@contextmanager
def _importing(what: object) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot import {what}: {type(error).__name__}: {error}") from None


def import_module(module: str) -> ModuleType:
    if module.endswith(".py"):
        return import_file(Path(module))
    if module.lower().endswith(".py") and Path(module).is_file():
        raise UsageError(f"cannot import {module}: Python needs .py in small letters; rename it")
    sys.path.append(os.curdir)
    with _importing(module):
        return importlib.import_module(module)


def import_file(path: Path, name: str | None = None) -> ModuleType:
    sys.path.append(str(path.resolve().parent))
    spec = importlib.util.spec_from_file_location(name or path.stem, path.resolve())
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    with _importing(path):
        spec.loader.exec_module(module)
    return module
