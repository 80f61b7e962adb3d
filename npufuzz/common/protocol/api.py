"""All that the parent can ask of a worker, as in `worker.call(WorkerApi.repair, case)`.

The worker's `Server` implements it, so the type checker sees both ends of each call.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from npufuzz.common.edits.roles import Roles
from npufuzz.common.model.audit import Sample, Verdict
from npufuzz.common.model.captured_calls import Call, Prepared
from npufuzz.common.model.op_info import OpInfo
from npufuzz.common.model.results import Result, Spot
from npufuzz.common.model.rows import Row
from npufuzz.common.model.target import TargetInfo, TargetRequest
from npufuzz.common.model.tolerances import Tolerance
from npufuzz.common.protocol.batch import Batch, BatchReport
from npufuzz.common.protocol.error_map import ErrorMap
from npufuzz.common.stored.records import Record
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.spec.search_space import SearchSpace

# Three tensors of 2^31 bytes fit, and with its processes a run stays under 8 GB.
DEFAULT_HUGE_MEMORY = 25 << 28
DEFAULT_START_TIMEOUT = 600.0


@dataclass(frozen=True)
class WorkerSettings:
    target: TargetRequest
    case_timeout: float | None = None
    invalid_inputs: bool = False
    tolerances: tuple[Tolerance, ...] = ()
    batched: bool = True
    memory_budget: int | None = None
    """In bytes. None for the default, where the device takes one."""
    huge_memory: int = DEFAULT_HUGE_MEMORY
    """In bytes, for one huge case."""
    seconds_per_element: float = 0.0
    """The time that a case is allowed for its size, as a kernel's example has shown."""
    start_timeout: float = DEFAULT_START_TIMEOUT


@dataclass(frozen=True)
class Ready:
    target: TargetInfo
    ops: Mapping[str, OpInfo]
    kernel: str | None = None
    """The op of the kernel that was asked for."""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    timeout_scale: float = 1.0
    hurried: bool = False
    """Allow a new signature little more time than the slowest so far: a hang is expected."""
    valid_only: bool = False
    """Keep a case that the CPU rejects from the target, even under `--invalid-inputs`."""
    fast: bool = False
    """Judge with fewer reruns: for a large case whose failure will be checked in full later."""
    together: bool = True
    """The cases may share copies, a wait or a graph."""
    only_together: bool = False
    """Leave out those that share nothing, and run none again alone. For cheap guesses."""
    measured: bool = False
    """Note how near to float64 the results that pass are."""
    resolved: frozenset[tuple[str, bool]] = frozenset()
    """As in a batch."""
    switched: tuple[tuple[str, str], ...] = ()
    """Values of the target's `switchable` settings, for these cases alone."""


class WorkerApi(Protocol):
    # These run cases on the target.

    def run(self, cases: Sequence[Case], options: RunOptions) -> dict[int, Result]:
        """By position. The cases are of one kind."""

    def run_batch(self, batch: Batch) -> BatchReport: ...

    def kernel_calls(self, case: Case, ops: frozenset[str], *, on_target: bool) -> list[Case]:
        """Its calls of these ops, as cases. A trace on the target is exact, and on the CPU safe."""

    def passes_without(self, case: Case, kernels: frozenset[str]) -> bool:
        """Whether it calls one of these kernels, and passes when the CPU stands in for them."""

    def culprit(self, case: Case) -> str:
        """The last of its kernels without which it passes, or "" if there is none."""

    def error_map(self, case: Case) -> ErrorMap | None: ...

    # The CPU answers these.

    def roles(self, op: str) -> Roles: ...

    def cases_of(self, batch: Batch) -> list[Case]: ...

    def subchains(self, case: Case) -> list[Case]: ...

    def kernels_of(self, case: Case) -> frozenset[str]: ...

    def repair(self, case: Case) -> Case:
        """An edited case, made consistent again."""

    def oversized_result(self, case: Case, limit: int) -> int | None:
        """The size of a result that is past the limit, found without allocating it."""

    def cpu_error(self, case: Case, fingerprint: int) -> float | None:
        """None if the CPU no longer gives the result that had this fingerprint."""

    def case_of_row(self, content: Row | Case) -> Case | str:
        """Or what is wrong with it."""

    def cases_of_calls(
        self, calls: Sequence[Call], space: SearchSpace, most: int
    ) -> list[Prepared]:
        """`most` is the limit for the elements of one tensor."""

    def neighbours(self, captured: Case, batch: Batch) -> tuple[Case, ...]:
        """The cases for a batch, or fewer if the CPU refuses most edits of the captured one."""

    def verdict(self, sample: Sample) -> Verdict:
        """On a call of an audited script."""

    def real_case(self, sample: Sample, spot: Spot | None, most: int) -> Case | None:
        """With the script's own values, cut down around the spot to at most so many elements."""

    def load_plugin(self, target: str) -> None:
        """Load the target's entry point, if it has one, without opening the target."""

    def script(
        self, case: Case, case_id: str, record: Record, *, unittest: bool = False
    ) -> str: ...
