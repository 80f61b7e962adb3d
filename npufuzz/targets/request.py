"""A target as the user names it, and as a worker reports it. Free of torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from npufuzz.targets.profile import Profile

AUTO = "auto"


@dataclass(frozen=True, kw_only=True)
class TargetRequest:
    name: str
    """NAME[:DETAIL], or AUTO for the machine's accelerator."""
    options: Mapping[str, str] = field(default_factory=dict)
    faults: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        return self.name.partition(":")[0]

    @property
    def on_host(self) -> bool:
        return self.kind in ("cpu", "sim")

    @property
    def forkable(self) -> bool:
        """Whether its workers can be forked from a process that has imported torch alone.

        torch_npu is imported after the fork. Other back ends rely on being loaded with torch.
        """
        return self.on_host or self.kind == "npu"


@dataclass(frozen=True, kw_only=True)
class TargetInfo:
    name: str
    key: str
    """The name under which findings are stored and accepted: the same for every card."""
    device_type: str
    device: str
    versions: Mapping[str, str]
    settings: Mapping[str, str] = field(default_factory=dict)
    profile: Profile
    has_formats: bool = False
    checks_fallback: bool = False
    simulated: bool = False
    faults: tuple[str, ...] = ()
    plantable: Mapping[str, str] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.name} (simulated NPU)" if self.simulated else self.name
