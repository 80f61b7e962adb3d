"""A user's kernel, as it goes to a worker and as the worker describes it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npufuzz_strategies.model.case import Case

PREFIX = "kernel."
"""Of the name of a kernel's op."""
_LONGEST_NAME = 80


def as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]|^(?=\d)", "_", text)


def op_of(name: str) -> str:
    return PREFIX + as_name(name)[:_LONGEST_NAME]


def is_among(op: str, modules: Iterable[str]) -> bool:
    """Whether one of these modules or files is named as the op's would be."""
    names = (
        Path(each).stem if each.endswith(".py") else each.rpartition(".")[2] for each in modules
    )
    return op in map(op_of, names)


def is_kernel(op: str) -> bool:
    return op.startswith(PREFIX)


@dataclass(frozen=True, kw_only=True)
class KernelInfo:
    limits: Mapping[str, Any]
    """As the user would write them."""
    examples: tuple[Case, ...]
