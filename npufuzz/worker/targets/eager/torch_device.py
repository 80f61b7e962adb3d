"""Any eager torch device as a target."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

import torch

from npufuzz.common.model.op_info import TRANSFER
from npufuzz.common.model.profile import FallbackDetector
from npufuzz.common.model.target import TargetInfo
from npufuzz.worker.execution.steps import Output, execute, scratch_of
from npufuzz.worker.execution.target import Job, LateError, Monitor, Observation, Target
from npufuzz.worker.targets.eager.copies import Copies, PackedCopies, Placed, refusal
from npufuzz.worker.targets.eager.freed_memory import poisoned_allocations
from npufuzz.worker.targets.eager.memory_use import MemoryUse
from npufuzz.worker.targets.eager.storage_formats import StorageFormats
from npufuzz.worker.targets.eager.transfers import Transfers
from npufuzz_strategies.registry import catalogue, is_users
from npufuzz_strategies.spec.draw import LARGE
from npufuzz_strategies.torch_tensors import views_of


def _no_remarks(job: Job) -> AbstractContextManager[Sequence[str]]:
    return nullcontext(())


class TorchDevice(Target):
    def __init__(
        self,
        device: torch.device,
        info: TargetInfo,
        formats: StorageFormats,
        detect_fallback: FallbackDetector | None,
    ) -> None:
        self.device, self.info = device, info
        self.formats, self._detect_fallback = formats, detect_fallback
        self._synchronize = getattr(getattr(torch, device.type, None), "synchronize", lambda: None)
        self._transfers, self.memory = Transfers(device), MemoryUse(device, self._synchronize)
        self.short_cut: Callable[[], Transfers | None] = lambda: None
        """Quicker transfers, for as long as they do just what torch's would."""
        self.around_op: Callable[[Job], AbstractContextManager[Sequence[str]]] = _no_remarks
        """Entered around the op alone. It gives the observation's remarks."""
        self._last_inputs: Placed | None = None
        self._spare: torch.Tensor | None = None
        if device.type != "cpu":
            # A young back end may lack even this op.
            with suppress(Exception):
                self._spare = torch.neg(torch.ones(1).to(device))

    def copies(self) -> Copies:
        return Copies(self._transfers, self.info, self.formats)

    def can_share(self, job: Job) -> bool:
        # Beside a compilation or a large kernel, a copy costs nothing.
        if job.rejected or job.case.op == TRANSFER or self.info.compiles(job.case):
            return False
        tensors = [*job.buffers.values(), *[each.tensor for each in job.expected]]
        small = max(map(torch.Tensor.numel, tensors), default=0) <= LARGE
        return small and not refusal(job.case, self.info)

    def run(self, jobs: Sequence[Job], monitor: Monitor) -> Mapping[Job, Observation]:
        """Launch every job before waiting for any."""
        # A watch must see the transfers as kernels.
        short_cut = None if any(job.watch for job in jobs) else self.short_cut()
        copies = Copies(short_cut or self._transfers, self.info, self.formats)
        if packed := self.info.profile.dear_copies and monitor.may_pack:
            copies = PackedCopies(self._transfers, self.info, self.formats)
            copies.send_all(jobs, monitor)
        remarks: dict[Job, Sequence[str]] = {}
        for job in jobs:
            with monitor.one(job):
                monitor.enter("transfer")
                # The last call's inputs are let go only after this one's are made, so that a
                # kernel which kept their addresses reads old data.
                placed = self._last_inputs = copies.place(job)
                # Views are made here, since a transfer would compact them.
                tensors = views_of(job.case, placed.storages)
                copies.poison_freed_memory(job)
                monitor.enter("op")
                with job.watch or nullcontext():
                    with self._allocations(job), self.around_op(job) as remarks[job]:
                        outputs = execute(job.case, tensors, self.device)
                    if not packed:
                        self._synchronize()
                    # Still watched: fetching a lazily conjugated result runs kernels of its own.
                    copies.collect(job, outputs, placed)
                # Their memory is the next job's to reuse.
                del tensors, outputs
        with monitor.shared("queued"):
            if packed:
                self._synchronize()
            self._run_one_more_op()
        observed = copies.observations()
        for job, each in observed.items():
            each.remarks = remarks[job]
        return observed

    def calls(self, job: Job) -> Generator[list[Output], None, None]:
        """The results of ever more runs, on the host. Inputs are sent again only if written."""
        transfers = (None if job.watch else self.short_cut()) or self._transfers
        copies, tensors = Copies(transfers, self.info, self.formats), None
        writes = job.written or any(map(scratch_of, job.case.steps))
        while True:
            if writes or tensors is None:
                tensors = views_of(job.case, copies.place(job).storages)
            with job.watch or nullcontext(), self.around_op(job):
                outputs = execute(job.case, tensors, self.device)
                # A `non_blocking` copy to the host may still be under way.
                self._synchronize()
                outputs = [each.holding(transfers.fetch(each.tensor)) for each in outputs]
            yield outputs

    def _allocations(self, job: Job) -> AbstractContextManager[None]:
        """On the CPU, only a kernel that is not torch's own can leave a result unwritten."""
        if self.info.device_type != "cpu":
            return nullcontext()
        foreign = self.info.capabilities.python_kernels or is_users(catalogue()[job.case.op])
        return poisoned_allocations(job) if foreign else nullcontext()

    def finish(self) -> None:
        self._synchronize()
        self._run_one_more_op()

    def _run_one_more_op(self) -> None:
        """An error that waits for the next kernel must not be blamed on the next case."""
        if self._spare is not None:
            try:
                torch.neg(self._spare)
                self._synchronize()
            except Exception as error:
                raise LateError from error

    def stop_following_up(self) -> None:
        self._spare = None

    def healthy(self) -> bool:
        sent = torch.arange(4.0)
        try:
            returned = sent.to(self.device, copy=True).cpu()
            self._synchronize()
        except Exception:
            return False
        return torch.equal(sent, returned)

    def fallback(self, printed: str) -> str | None:
        return self._detect_fallback(printed) if self._detect_fallback else None
