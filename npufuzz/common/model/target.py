"""A target as the user names it, and as a worker reports it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from npufuzz.common.model.errors import CannotExpress, UsageError
from npufuzz.common.model.profile import Profile
from npufuzz.common.model.runtimes import RUNTIMES

if TYPE_CHECKING:
    # Importing the strategies would slow `--help`.
    from npufuzz_strategies.model.case import Case, Variant

AUTO = "auto"


def card_numbers(what: str, text: str) -> tuple[int, ...]:
    """From a list such as `0-3,6`."""
    numbers: list[int] = []
    for part in filter(None, map(str.strip, text.split(","))):
        ends = re.fullmatch(r"(\d{1,3})(?: *- *(\d{1,3}))?", part)
        if ends is None or int(ends[1]) > int(ends[2] or ends[1]):
            raise UsageError(f"{what} takes cards such as 0-7 or 0,2,5, not {text!r}")
        numbers += range(int(ends[1]), int(ends[2] or ends[1]) + 1)
    return tuple(dict.fromkeys(numbers))


@dataclass(frozen=True, kw_only=True)
class KernelRequest:
    """A user's kernel: a file, or what `check_kernel` was given."""

    path: str | None = None
    name: str = ""
    pickled: bytes = field(default=b"", repr=False)
    modules: Mapping[str, str] = field(default_factory=dict)
    """The files of the modules that the pickle comes from."""
    stated: Mapping[str, Any] = field(default_factory=dict)
    """The limits that flags or keywords give."""
    limits: Mapping[str, Any] | None = None
    """Once a first worker has inferred them."""


@dataclass(frozen=True, kw_only=True)
class TargetRequest:
    name: str
    """NAME[:DETAIL], or AUTO for the machine's accelerator."""
    options: Mapping[str, str] = field(default_factory=dict)
    faults: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    kernel: KernelRequest | None = None
    card: int | None = None
    """Chosen by --devices or a cluster. It is no part of the target's name."""

    @property
    def modules(self) -> tuple[str, ...]:
        """What another command needs as --import."""
        return *self.imports, *([self.kernel.path] if self.kernel and self.kernel.path else [])

    @property
    def kind(self) -> str:
        return self.name.partition(":")[0]

    @property
    def detail(self) -> str:
        return self.name.partition(":")[2]

    @property
    def torch_device(self) -> str:
        """Where torch holds its tensors."""
        if self.kind in RUNTIMES and RUNTIMES[self.kind].in_torch:
            return self.options.get("device", "cpu")
        return "cpu" if self.kind in RUNTIMES else self.name

    @property
    def on_host(self) -> bool:
        if self.kind in RUNTIMES and not RUNTIMES[self.kind].in_torch:
            return self.options.get("device", self.detail or "cpu").lower().startswith("cpu")
        return self.torch_device.partition(":")[0] in ("cpu", "sim")

    @property
    def has_cards(self) -> bool:
        return self.torch_device.partition(":")[0] != "cpu"

    @property
    def forkable(self) -> bool:
        """Whether its workers can be forked from a process that has imported torch alone.

        torch_npu is imported after the fork. Other back ends rely on being loaded with torch.
        """
        return self.torch_device.partition(":")[0] in ("cpu", "sim", "npu")


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a target can be asked to do. The engine goes by these, and not by the target's name."""

    ops: frozenset[str] | None = None
    """None for every op."""
    variants: "tuple[Variant, ...]" = ("functional", "inplace", "out", "backward")
    views: bool = True
    """If not, it gets the values of a strided input, and none are drawn for it."""
    formats: Mapping[str, range] = field(default_factory=dict)
    """Its storage formats, and the ranks that each can hold."""
    torch_kernels: bool = True
    """It runs torch's kernels one by one, so each can be traced, or replaced by the CPU's."""
    python_kernels: bool = False
    """Its kernels are written in Python, so an error's traceback tells whether it is a refusal."""
    graphs: bool = False
    generates_code: bool = False
    """It needs a compiler on the machine, and without one only runs the cases that need no code."""
    chain_share: float = 0.1
    autocast: bool = True
    """If it has one, its autocast follows CUDA's lists."""

    @property
    def runs_eagerly(self) -> bool:
        """Whether it is torch's own autograd and dispatcher that run a case."""
        return self.torch_kernels and not self.python_kernels

    def has(self, op: str) -> bool:
        return self.ops is None or op in self.ops

    def check(self, case: "Case") -> None:
        for step in case.steps:
            if not self.has(step.op):
                raise CannotExpress(f"the target has no counterpart of {step.op}")
            if step.variant not in self.variants:
                raise CannotExpress(f"the target has no counterpart of the variant {step.variant}")
            if step.mode and not self.runs_eagerly:
                raise CannotExpress(f"the target has no counterpart of the mode {step.mode}")
        writes = any(step.variant == "inplace" for step in case.steps[1:])
        if writes and case.is_chain and not self.runs_eagerly:
            raise CannotExpress("the target has no counterpart of a write within a chain")


@dataclass(frozen=True, kw_only=True)
class TargetInfo:
    name: str
    key: str
    """The name under which findings are stored and accepted: the same for every card."""
    runtime: str | None = None
    """The name of its plug-in, if it is no torch device."""
    device_type: str
    device: str
    versions: Mapping[str, str]
    settings: Mapping[str, str] = field(default_factory=dict)
    switchable: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The settings that options of the same names can change in a live worker, and their values."""
    profile: Profile
    capabilities: Capabilities = Capabilities()
    checks_fallback: bool = False
    simulated: bool = False
    faults: tuple[str, ...] = ()
    cards: int = 1
    """How many the machine has."""
    plantable: Mapping[str, str] = field(default_factory=dict)

    def compiles(self, case: "Case") -> bool:
        """Whether a new shape of this case costs a compilation."""
        from npufuzz_strategies.model.formats import is_private

        private = self.profile.compiles == "private formats" and any(map(is_private, case.formats))
        named = any(step.op in self.profile.compiled_ops for step in case.steps)
        return private or named or self.profile.compiles == "everything"

    @property
    def device_name(self) -> str:
        """What its cards are called, before their numbers."""
        return "sim" if self.simulated else self.device_type

    @property
    def title(self) -> str:
        return f"{self.name} (simulated NPU)" if self.simulated else self.name
