"""Get a batch's inputs onto a device, and its results back."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from npufuzz.common.model.errors import CannotExpress
from npufuzz.common.model.target import TargetInfo
from npufuzz.worker.execution.steps import Output, same
from npufuzz.worker.execution.target import Job, Monitor, Observation
from npufuzz.worker.targets.eager import packing
from npufuzz.worker.targets.eager.aliasing import confirmed_aliases, wrong_alias_suspects
from npufuzz.worker.targets.eager.freed_memory import poison_before
from npufuzz.worker.targets.eager.storage_formats import StorageFormats
from npufuzz.worker.targets.eager.transfers import Transfers
from npufuzz_strategies.model.autocast import HALVES
from npufuzz_strategies.model.case import Case, Symbol, leaves
from npufuzz_strategies.model.formats import is_private
from npufuzz_strategies.spec.draw import LARGE
from npufuzz_strategies.torch_tensors import CPU, TORCH_OBJECTS

_FLOAT64 = Symbol("float64")


class Placed(NamedTuple):
    storages: dict[str, torch.Tensor]
    formats: dict[str, str | None]
    """Those that differ from the ones asked for."""


def refusal(case: Case, info: TargetInfo) -> str:
    """Why the device cannot be given the case, or nothing."""
    profile, formats = info.profile, info.capabilities.formats
    for step in case.steps if profile.missing_dtypes or not profile.casts_to_float64 else ():
        for leaf in leaves((*step.args, *step.kwargs.values())):
            if isinstance(leaf, Symbol) and leaf.name in profile.missing_dtypes:
                return f"the target has no {leaf.name}"
            if leaf == _FLOAT64 and not profile.casts_to_float64:
                return "a cast to float64 gives float32 on this target"
    if case.step.mode in HALVES and not info.capabilities.autocast:
        return "the target's autocast is not known to follow CUDA's lists"
    if not profile.casts_to_float64 and _widens_a_gradient(case):
        return "autograd would cast a gradient to float64, which gives float32 on this target"
    for spec in case.tensors.values():
        if spec.shares:
            continue
        if spec.dtype in profile.missing_dtypes:
            return f"the target has no {spec.dtype}"
        if spec.format and spec.format not in formats and is_private(spec.format):
            return f"the target has no storage format {spec.format}"
        if spec.format and spec.format in formats and len(spec.shape) not in formats[spec.format]:
            return f"{spec.format} cannot hold rank {len(spec.shape)}"
        if spec.device_dtype == "int32" and spec.dtype == "int64" and not profile.int32_indices:
            return "the target takes no int32 indices"
    return ""


def _widens_a_gradient(case: Case) -> bool:
    """A gradient is computed in the dtype of a result, which its upstream gradient shares."""
    tensors = case.tensors
    fed = (tensors[name].dtype for step in case.steps for name in step.upstream if name)
    if all(dtype in ("float64", "complex128") for dtype in fed):
        return False
    return any(each.requires_grad and each.dtype == "float64" for each in tensors.values())


class Copies:
    """Each tensor has a copy of its own."""

    def __init__(self, transfers: Transfers, info: TargetInfo, formats: StorageFormats) -> None:
        self._transfers, self._info, self._formats = transfers, info, formats
        self._observed: dict[Job, Observation] = {}

    def outgoing(self, job: Job) -> dict[str, torch.Tensor]:
        """The host's storages in the dtypes that the device is to get, if it can take the case."""
        if reason := refusal(job.case, self._info):
            raise CannotExpress(reason)
        storages = dict(job.buffers)
        for name, spec in job.case.tensors.items():
            if spec.device_dtype is not None and name in storages:
                storages[name] = storages[name].to(TORCH_OBJECTS[spec.device_dtype])
        return storages

    def place(self, job: Job) -> Placed:
        self._formats.prepare_for(job.case)
        storages, formats, cast = self._send(job), {}, self._formats.cast
        for name, tensor in storages.items():
            if (wanted := job.case.tensors[name].format) is not None:
                actual = None
                if cast and wanted in self._info.capabilities.formats:
                    # A lone tensor of two rows would unpack too.
                    if not isinstance(answer := cast(tensor, wanted), tuple):
                        raise TypeError("cast must return the tensor, and the name of its format")
                    storages[name], actual = answer
                if actual != wanted:
                    formats[name] = actual
        return Placed(storages, formats)

    def _send(self, job: Job) -> dict[str, torch.Tensor]:
        return {
            name: each.clone() if job.case.tensors[name].host else self._transfers.send(each)
            for name, each in self.outgoing(job).items()
        }

    def poison_freed_memory(self, job: Job) -> None:
        self._transfers.leave_in_freed_memory(poison_before(job))

    def collect(self, job: Job, outputs: list[Output], placed: Placed) -> None:
        self._observed[job] = self._fetched(job, outputs, placed)

    def observations(self) -> dict[Job, Observation]:
        return self._observed

    def _fetched(self, job: Job, outputs: list[Output], placed: Placed) -> Observation:
        probed = wrong_alias_suspects(job.case, job.expected, outputs)
        # A copy even on the CPU, since probing for aliases writes to the inputs.
        fetch = _copied if probed else self._transfers.fetch
        return Observation(
            [output.holding(fetch(output.tensor)) for output in outputs],
            {name: fetch(each) for name, each in placed.storages.items()},
            placed.formats,
            confirmed_aliases(probed, outputs, placed.storages) if probed else {},
        )


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(CPU, copy=True)


class PackedCopies(Copies):
    """All of a batch's inputs go out in one copy, and all its results come back in one."""

    def send_all(self, jobs: Sequence[Job], monitor: Monitor) -> None:
        self._monitor, self._storages = monitor, {job: self.outgoing(job) for job in jobs}
        self._unfetched: dict[Job, tuple[list[Output], Placed]] = {}
        inputs = {
            job: {name: each for name, each in own.items() if not job.case.tensors[name].host}
            for job, own in self._storages.items()
        }
        poison = {job: poison_before(job) for job in jobs}
        self._sent = [tensor for own in inputs.values() for tensor in own.values()]
        self._sent += [tensor for own in poison.values() for tensor in own]
        with monitor.shared("packing"):
            arrived = iter(packing.send(self._sent, self._transfers.device))
        self._inputs = {job: {name: next(arrived) for name in own} for job, own in inputs.items()}
        self._poison = {job: [next(arrived) for _ in own] for job, own in poison.items()}

    def _send(self, job: Job) -> dict[str, torch.Tensor]:
        arrived, storages = self._inputs[job], self._storages[job]
        return {n: arrived[n] if n in arrived else each.clone() for n, each in storages.items()}

    def poison_freed_memory(self, job: Job) -> None:
        self._poison[job].clear()

    def collect(self, job: Job, outputs: list[Output], placed: Placed) -> None:
        large = any(output.tensor.numel() > 4 * LARGE for output in outputs)
        aliased = wrong_alias_suspects(job.case, job.expected, outputs)
        # A private format comes back through the device's own conversion, which is under test.
        private = any(map(is_private, job.case.formats)) or any(
            self._formats.is_private(each.tensor) for each in outputs if not each.tensor.is_cpu
        )
        if private or large or aliased:
            super().collect(job, outputs, placed)
        else:
            self._unfetched[job] = outputs, placed

    def observations(self) -> dict[Job, Observation]:
        left = [
            tensor
            for outputs, placed in self._unfetched.values()
            for tensor in (*(output.tensor for output in outputs), *placed.storages.values())
            if not tensor.is_cpu
        ]
        with self._monitor.shared("packing"):
            fetched = dict(zip(map(id, left), packing.fetch(left), strict=True))
        observed = self._observed | {
            job: Observation(
                [o.holding(fetched.get(id(o.tensor), o.tensor)) for o in outputs],
                {name: fetched.get(id(each), each) for name, each in placed.storages.items()},
                placed.formats,
            )
            for job, (outputs, placed) in self._unfetched.items()
        }
        return {
            job: replace(each, without_batch=partial(self._unpacked, job))
            for job, each in observed.items()
        }

    def _unpacked(self, job: Job) -> Observation | None:
        """None if the packing damages the job's inputs."""
        own = {id(tensor) for tensor in self._storages[job].values()}
        with self._monitor.shared("packing"):
            again = packing.send(self._sent, self._transfers.device)
            for sent, arrived in zip(self._sent, again, strict=True):
                if id(sent) in own and not same(sent, arrived.cpu()).all():
                    return None
            return self._observed.get(job) or self._fetched(job, *self._unfetched[job])
