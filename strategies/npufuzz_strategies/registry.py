"""Op specs, and the registry in which cases look them up by name."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, TypeAlias

from npufuzz_strategies.case import Variant
from npufuzz_strategies.dtype_table import FLOATS
from npufuzz_strategies.policy import ROUNDED, Policy
from npufuzz_strategies.structure import Call, Draw

Function: TypeAlias = Callable[..., Any]
Structure: TypeAlias = Callable[[Draw], Call]


@dataclass(frozen=True, kw_only=True)
class OpSpec:
    name: str
    family: str
    function: Function
    structure: Structure
    reference: Function | None
    corrected: Function | None
    policy: Policy
    dtypes: tuple[str, ...]
    params: tuple[str, ...]
    inplace: Function | None
    out: bool
    backward: bool
    promotes: bool

    @property
    def variants(self) -> tuple[Variant, ...]:
        offered: dict[Variant, bool] = {
            "functional": True,
            "inplace": self.inplace is not None,
            "out": self.out,
            "backward": self.backward,
        }
        return tuple(variant for variant, present in offered.items() if present)


_OPS: dict[str, OpSpec] = {}


def op(
    function: Function,
    *,
    name: str | None = None,
    reference: Function | None = None,
    corrected: Function | None = None,
    policy: Policy = ROUNDED,
    dtypes: tuple[str, ...] = FLOATS,
    params: str = "input other",
    inplace: Function | None = None,
    out: bool = False,
    backward: bool = True,
    promotes: bool = False,
    family: str | None = None,
) -> Callable[[Structure], Structure]:
    """Register an op, with the decorated function as its strategy.

    `reference` stands in on the CPU for a function that only a device has. `corrected` stands in
    in float64 where the CPU's own kernel is known to be wrong.
    `params` names the positional arguments, for reports. `promotes` says that operands may differ
    in dtype, and that a 0-d one may stay on the host.
    """

    def register(structure: Structure) -> Structure:
        spec = OpSpec(
            name=name or function.__name__,
            family=family or structure.__module__.rpartition(".")[2],
            function=function,
            structure=structure,
            reference=reference,
            corrected=corrected,
            policy=policy,
            dtypes=dtypes,
            params=tuple(params.split()),
            inplace=inplace,
            out=out,
            backward=backward,
            promotes=promotes,
        )
        if spec.name in catalogue():
            raise ValueError(f"an op named {spec.name!r} is already registered")
        _OPS[spec.name] = spec
        return structure

    return register


def catalogue() -> Mapping[str, OpSpec]:
    """Every registered op. The first call imports torch."""
    if not _OPS:
        importlib.import_module("npufuzz_strategies.ops")
    return MappingProxyType(_OPS)
