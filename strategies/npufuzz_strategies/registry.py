"""Op specs, and the registry in which cases look them up by name."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any, TypeAlias

from npufuzz_strategies.model.case import Case, Step, Variant
from npufuzz_strategies.model.dtypes import DTYPES, FLOATS
from npufuzz_strategies.spec.draw import Call, Draw
from npufuzz_strategies.spec.policy import ROUNDED, Policy

Function: TypeAlias = Callable[..., Any]
Strategy: TypeAlias = Callable[[Draw], Call]


class VendorOp:
    """A function of a back end's own package, such as `torch_npu`. Other targets lack it."""

    def __init__(self, package: str, name: str) -> None:
        self.package, self.__name__ = package, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = getattr(sys.modules.get(self.package), self.__name__, None)
        if function is None:
            raise NotImplementedError(f"it needs a {self.package} that has this op")
        return function(*args, **kwargs)


@dataclass(frozen=True)
class Kernel:
    """What an op has besides, if it was made from a user's examples."""

    limits: Mapping[str, Any]
    examples: tuple[Case, ...]
    objection: Callable[[Case, Step], str]
    """The limit that a step breaks, or nothing."""
    module: str | None


@dataclass(frozen=True, kw_only=True, eq=False)
class OpSpec:
    name: str
    family: str
    function: Function
    strategy: Strategy
    reference: Function | None
    corrected: Function | None = None
    policy: Policy
    dtypes: tuple[str, ...]
    params: tuple[str, ...]
    inplace: Function | None = None
    out: bool = False
    backward: bool
    promotes: bool = False
    first_on_device: tuple[Variant, ...] = ()
    aten: tuple[str, ...] = ()
    common: bool = False
    rtol: float = 0.0
    atol: float = 0.0
    kernel: Kernel | None = None

    @property
    def checks_arguments(self) -> bool:
        """False for torch's internal kernels, which trust their callers, and for a `reference`."""
        internal = self.name.startswith(("_", "native_")) or self.name.endswith("_backward")
        return not (internal or self.reference)

    def positional(self, count: int) -> tuple[str, ...]:
        """Names for this many positional arguments."""
        return *self.params[:count], *(f"arg{n}" for n in range(len(self.params), count))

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
_VIEW_OF_OPS = MappingProxyType(_OPS)


def _name_of(function: Function, strategy: Strategy) -> str:
    """A lambda, a partial, a module and an overload have no name that says what they compute."""
    own = getattr(function, "__name__", "")
    return own if own.isidentifier() else strategy.__name__


def _tensor_method(function: Function) -> Any:
    return getattr(importlib.import_module("torch").Tensor, f"{function.__name__}_")


def op(
    function: Function,
    *,
    name: str | None = None,
    reference: Function | None = None,
    corrected: Function | None = None,
    policy: Policy = ROUNDED,
    dtypes: tuple[str, ...] = FLOATS,
    params: str = "input other",
    inplace: Function | bool | None = None,
    out: bool = False,
    backward: bool = True,
    promotes: bool = False,
    first_on_device: tuple[Variant, ...] = (),
    aten: str = "",
    common: bool = False,
    family: str | None = None,
    rtol: float = 0.0,
    atol: float = 0.0,
) -> Callable[[Strategy], Strategy]:
    """Register an op, with the decorated function as its strategy.

    It is named after the function, or after the strategy if the function has no plain name.
    `reference` replaces, on the CPU, a function that only a device has. `corrected` replaces it
    in float64 if the CPU's own kernel is known to be wrong, or is too slow to run many times.
    `params` names the positional arguments. `inplace=True` means the tensor's own method, such as
    `Tensor.add_` for `add`. `promotes` says that operands may differ in dtype, and that a 0-d one
    may stay on the host. `first_on_device` lists the variants in which the first operand may not,
    because torch itself would then mix devices. `aten` lists the ATen ops that it covers besides
    its own. A `common` op is one that most models spend time in, and gets more of a run. `family`
    groups ops in `npufuzz ops`, and has no part in joining findings; the default is "custom".
    A result that is within `atol + rtol * abs(expected)` passes, whatever the policy allows.

    Reproducers hold the source of a function that uses only `torch`, `F`, `math`, `Any` and other
    such functions. For any other, they import the module that registered the op.
    """
    if not callable(function):
        raise TypeError(f"op takes the kernel itself, as in @op(my_kernel), not {function!r}")
    if isinstance(dtypes, str) or not dtypes or not set(dtypes) <= DTYPES.keys():
        raise ValueError(f"dtypes takes a tuple of names from {', '.join(DTYPES)}; not {dtypes!r}")
    if not (rtol >= 0 and atol >= 0):
        raise ValueError(f"rtol and atol take numbers of 0 or more, not {rtol!r} and {atol!r}")

    def decorate(strategy: Strategy) -> Strategy:
        spec = OpSpec(
            name=name or _name_of(function, strategy),
            family=family or "custom",
            function=function,
            strategy=strategy,
            reference=reference,
            corrected=corrected,
            policy=policy,
            dtypes=dtypes,
            params=tuple(params.split()),
            inplace=_tensor_method(function) if inplace is True else inplace or None,
            out=out,
            backward=backward,
            promotes=promotes,
            first_on_device=first_on_device,
            aten=tuple(aten.split()),
            common=common,
            rtol=rtol,
            atol=atol,
        )
        register(spec)
        return strategy

    return decorate


def register(spec: OpSpec) -> None:
    if spec.name in catalogue():
        raise ValueError(f"an op named {spec.name!r} is already registered: give name=")
    _OPS[spec.name] = spec


def family(name: str, **shared: Any) -> Callable[..., Callable[[Strategy], Strategy]]:
    """`op` for one family, with the options that most of its ops share."""
    return partial(op, family=name, **shared)


def is_users(spec: OpSpec) -> bool:
    return spec.strategy.__module__.partition(".")[0] != "npufuzz_strategies"


def catalogue() -> Mapping[str, OpSpec]:
    """Every registered op. The first call imports torch."""
    if not _OPS:
        importlib.import_module("npufuzz_strategies.ops")
    return _VIEW_OF_OPS
