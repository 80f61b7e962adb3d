"""What the executor asks of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

import torch

from npufuzz.common.model.target import TargetInfo
from npufuzz.common.protocol.progress import Phase
from npufuzz.worker.execution.steps import Output, written_by
from npufuzz_strategies.model.case import Case


class RanOnHost(Exception):
    """The target handed this node of its graph back to the CPU."""


class TargetError(Exception):
    """A runtime broke on a case. The message is that of the innermost cause, with its type."""


class LateError(Exception):
    """The op seemed to succeed, and the next call raised this error's cause."""


@dataclass(slots=True)
class Observation:
    """Everything that a run left behind, on the host."""

    outputs: list[Output]
    buffers: Mapping[str, torch.Tensor]
    """Each input's whole storage afterwards, where the target exposes it."""
    formats: Mapping[str, str | None]
    """The format that an input really had, where it is not the one asked for."""
    aliases: Mapping[int, tuple[str, bool]] = field(default_factory=dict)
    """Results that differ from the CPU's in this: an input, and whether a write to it shows."""
    remarks: Sequence[str] = ()
    """What else a reader of its failure should know."""
    without_batch: "Callable[[], Observation | None] | None" = None
    """Set if the case shared a graph or a copy, which could be at fault. It gives the same results
    without what was shared, or None if the case has to run again alone."""


@dataclass(slots=True, eq=False)
class Job:
    """One case for the target, which works on copies of its host buffers."""

    case: Case
    buffers: Mapping[str, torch.Tensor]
    expected: Sequence[Output]
    """The CPU's outputs, which say what memory to poison first and which results are views."""
    rejected: bool = False
    """The CPU raised an error, and so should the target."""
    usual_poison: bool = True
    watch: AbstractContextManager[object] | None = None
    """Entered around the op alone."""

    @property
    def written(self) -> set[str]:
        return {name for step in self.case.steps for name in written_by(step)}

    @property
    def bytes(self) -> int:
        """Of its inputs and results."""
        results = (each.tensor for each in self.expected)
        return sum(tensor.nbytes for tensor in (*self.buffers.values(), *results))


class Monitor(Protocol):
    """Told what the target is about to do, so that an error, a crash or a hang can be blamed."""

    @property
    def may_pack(self) -> bool:
        """Whether the batch's tensors may share one copy."""

    def one(self, job: Job) -> AbstractContextManager[None]:
        """Around the work for one job. In a batch, it keeps an error that harms no other job."""

    def enter(self, phase: Phase) -> None:
        """Within `one`."""

    def shared(self, phase: Phase) -> AbstractContextManager[None]:
        """Around work for all the jobs."""


class Target(ABC):
    info: TargetInfo

    @abstractmethod
    def run(self, jobs: Sequence[Job], monitor: Monitor) -> Mapping[Job, Observation]:
        """Run a batch. A job that is left out runs again as a batch of one, which must answer."""

    def can_share(self, job: Job) -> bool:
        """Whether the job may come in one batch with others."""
        return False

    @abstractmethod
    def healthy(self) -> bool:
        """Whether this process can still be trusted after an error."""

    def fallback(self, printed: str) -> str | None:
        """The op that ran on the host, if what the last case printed shows one."""
        return None

    def stop_following_up(self) -> None:  # noqa: B027
        """Run no extra op after each batch, since that op itself falls back to the host."""
