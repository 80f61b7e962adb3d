"""What the parent process knows of an op. It never imports torch, so workers tell it."""

from dataclasses import dataclass

from npufuzz.common.model.kernels import KernelInfo
from npufuzz_strategies.model.case import Variant

TRANSFER = "transfer"
CHAIN = "a chain"
"""Stands for an op or a variant where chains are counted apart."""


@dataclass(frozen=True, kw_only=True)
class OpInfo:
    name: str
    family: str
    source: str
    """How a script names the function."""
    comparison: str
    dtypes: tuple[str, ...]
    variants: tuple[Variant, ...]
    params: tuple[str, ...]
    symmetric: bool
    """Its operands are interchangeable, so a bug in one is a bug in the other."""
    aten: tuple[str, ...] = ()
    common: bool = False
    chainable: bool = False
    links_chains: bool = False
    """It is one of the views that go between the ops of a chain."""
    framework: str | None = None
    """For a lifecycle, the framework whose actions the target runs."""
    kernel: KernelInfo | None = None
