"""What a fault is, and how the planted ones are wrapped around kernels."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from npufuzz.sim.calls import Kernel, Operator

FaultyKernel = Callable[..., Any]
"""It gets a kernel and a `Call`, or a patched method and that method's arguments."""
AUTOCAST = "autocast:"
"""Before an op's name, it stands for the casts that autocast makes for the op."""
Group = Literal["op", "transfer", "lifecycle", "huge"]


@dataclass(frozen=True)
class Fault:
    name: str
    summary: str
    source: str | None
    # A bare name such as `add` covers all its overloads; `sqrt.out` covers just that one.
    ops: tuple[str, ...]
    wrapper: FaultyKernel
    group: Group = "op"
    # The elements of the largest input, in the smallest trigger known.
    smallest: int = 1
    patches: tuple[tuple[type, str], ...] = ()
    """Methods and properties that it wraps in place of kernels, as torch_npu wraps some."""

    def applies_to(self, name: str) -> bool:
        packet, _, overload = name.partition(".")
        return packet in self.ops or f"{packet}.{overload or 'default'}" in self.ops


planted: list[Fault] = []


def patch_methods() -> None:
    for fault in planted:
        for owner, name in fault.patches:
            setattr(owner, name, _patched(getattr(owner, name), fault.wrapper))


def _patched(original: Any, wrapper: FaultyKernel) -> Any:
    if not callable(original):
        return property(original.__get__, functools.partial(wrapper, original.__set__))

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return method


def with_faults(operator: Operator, kernel: Kernel, prefix: str = "") -> Kernel:
    for fault in planted:
        if fault.applies_to(f"{prefix}{operator.packet_name}.{operator.overload_name}"):
            kernel = functools.partial(fault.wrapper, kernel)
    return kernel
