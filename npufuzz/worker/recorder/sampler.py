"""Send a script's calls on the device to the parent, which has them judged in another process.

Nothing is computed here, so the script's results, settings and random streams stay as they are.
"""

import functools
import itertools
import math
import os
import shutil
import threading
import time
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import torch

from npufuzz.common.model.audit import Sample, Scope
from npufuzz.common.model.captured_calls import Opaque
from npufuzz.common.model.error_text import error_text, shortened
from npufuzz.common.model.target import AUTO, TargetRequest
from npufuzz.common.protocol import audit_stream as stream
from npufuzz.worker.builders.captures.matching import has_an_op
from npufuzz.worker.builders.kernel_calls import results_of
from npufuzz.worker.execution.heap import trim_heap_after
from npufuzz.worker.execution.kernel_hooks import Kernel, OuterKernels, kernel_name, without_modes
from npufuzz.worker.recorder.arguments import computes, described_call
from npufuzz.worker.recorder.fused_ops import fused_ops_as_kernels
from npufuzz.worker.recorder.sample_files import SampleFile, StorageNumbers
from npufuzz.worker.recorder.sampling import Sampling
from npufuzz.worker.recorder.signatures import device_of, is_on_lists, items_of, signature_of
from npufuzz.worker.recorder.sites import Sites
from npufuzz.worker.recorder.threads import in_new_threads
from npufuzz.worker.targets.eager.plugin import device_plugin
from npufuzz_strategies.model.case import leaves
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

_EARLIER_CALLS = 96
_MOST_BYTES_WAITING = 1 << 28
# So that tiny samples cannot pile up without end either.
_BYTES_A_SAMPLE = 1 << 18
_COUNTS_EVERY_S, _WAIT_S = 1.0, 0.005
_HOST = torch.device("cpu")
_computes = functools.cache(computes)


class _Signature(NamedTuple):
    number: int
    device: torch.device | None
    checkable: bool
    elements: int


def _elements(args: Sequence[Any]) -> int:
    return sum(each.numel() for each in leaves(args) if isinstance(each, torch.Tensor))


class _Begun(NamedTuple):
    sample: Sample
    file: SampleFile
    item: int | None
    written: list[torch.Tensor]


class _Thread(threading.local):
    _numbers = itertools.count()

    def __init__(self) -> None:
        self.slot = stream.Board.slot(next(self._numbers))


@functools.cache
def _is_whole(kernel: Kernel) -> bool:
    """Other kernels are split if the device lacks them, so that a finding names what it ran."""
    # Python's functions do not reach the overloads for a number, so no case would run those.
    only_wraps = is_on_lists(kernel.name) or kernel.name.endswith(".Scalar")
    has_its_own_op = kernel_name(kernel.name) in catalogue() and not only_wraps
    return has_its_own_op or not computes(kernel)


class Sampler:
    def __init__(
        self, connection: Connection, folder: Path, request: TargetRequest, scope: Scope
    ) -> None:
        self._connection, self._folder, self._request = connection, folder, request
        self._scope, self._board = scope, stream.Board(folder)
        self._sites, self._storages = Sites(self.send, self._end_step), StorageNumbers()
        self._sampling = Sampling(self._board, every_call=scope.every_call)
        self._thread, self._lock, self._is_on = _Thread(), threading.RLock(), True
        self._has_module = functools.cache(scope.has_module)
        self._signatures: dict[Hashable, _Signature] = {}
        self._step, self._chosen = 0, dict[int, bool]()
        self._counts: Counter[int] = Counter()
        self._raised: set[int] = set()
        self._earlier: deque[int] = deque(maxlen=_EARLIER_CALLS)
        self._device: torch.device | None = None
        self._target: TargetRequest | None = None
        self._numbers, self._sent_bytes = itertools.count(), 0
        self._counted_at, self._last_step = time.monotonic(), -1

    @contextmanager
    def sampling(self) -> Iterator[None]:
        # A forked data loader inherits the modes.
        os.register_at_fork(after_in_child=self._switch_off)
        try:
            with (
                self._sites.following(),
                fused_ops_as_kernels(self._run),
                OuterKernels(self._run, _is_whole),
                in_new_threads(lambda: OuterKernels(self._run, _is_whole).in_this_thread()),
            ):
                yield
        finally:
            self._send_counts()
            self._switch_off()

    def _switch_off(self) -> None:
        self._is_on = False

    def send(self, message: stream.Message) -> None:
        if self._is_on:
            with self._lock:
                try:
                    self._connection.send(message)
                except OSError:  # The parent was killed, and cannot delete the user's values.
                    self._switch_off()
                    shutil.rmtree(self._folder, ignore_errors=True)

    def _run(self, kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        sites = self._sites
        if not (self._is_on and _computes(kernel)):
            sites.note_view()
            return kernel.run(*args, **kwargs)
        site, key = sites.current(args), signature_of(kernel, args, kwargs)
        signature = self._signatures.get(key) or self._announce(kernel, key, args, kwargs)
        number, device, checkable, _ = signature
        if device is None:
            return kernel.run(*args, **kwargs)
        step, slot, begun = sites.step, self._thread.slot, []
        if self._is_chosen(step, site) or (is_on_lists(kernel.name) and self._scope.has_step(step)):
            self._counts[number] += 1
            if checkable:
                begun = self._begin(kernel, signature, site, args, kwargs)
        if not begun and self._sampling.in_first_step:
            self._storages.renew([t for t in kernel.written(args, kwargs) if not t.is_sparse])
        self._earlier.append(number)
        self._board.enter(slot, number, site, step)
        try:
            result = kernel.run(*args, **kwargs)
        except Exception as error:
            self._board.leave(slot)
            # Its inputs are worth keeping, even if it was not chosen.
            if checkable and not begun and number not in self._raised:
                self._raised.add(number)
                begun = self._begin(kernel, signature, site, args, kwargs, always=True)
            self._send_samples([(b, replace(b.sample, error=error_text(error))) for b in begun])
            raise
        except BaseException:
            self._board.leave(slot)
            raise
        if begun:
            self._finish(begun, result, device)
        self._board.leave(slot)
        self._sites.pass_on(args, result)
        return result

    def _is_chosen(self, step: int, site: int) -> bool:
        if step != self._step:
            self._step, self._chosen = step, {}
        if (chosen := self._chosen.get(site)) is None:
            own = self._sites.known[site]
            chosen = self._chosen[site] = self._scope.has_step(step) and self._has_module(
                own.module
            )
            if chosen and own.is_part_of(step):
                self._last_step = step
        return chosen

    def _announce(
        self, kernel: Kernel, key: Hashable, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> _Signature:
        device = device_of(args, kwargs) or (_HOST if self._request.kind == "cpu" else None)
        if device is None or device.type == "meta":
            return self._signatures.setdefault(key, _Signature(-1, None, False, 0))
        call = described_call(kernel.name, args, kwargs)[0]
        odd = [x.kind for x in call.leaves() if isinstance(x, Opaque) and x.kind != "Generator"]
        with self._lock:
            if self._device is None:
                self._device = device
                self._send_target()
            unchecked = f"it takes a {odd[0]}" if odd else ""
            unchecked = unchecked if has_an_op(kernel.name) else "not in the catalogue"
            if device.type != self._device.type:
                unchecked = f"it ran on {device.type}"
            if unchecked:
                # Counted with the next sample, so that it is named even if the script dies.
                self._counted_at = -math.inf
            new = _Signature(len(self._signatures), device, not unchecked, _elements(args))
            self.send(stream.NewSignature(new.number, call, unchecked))
            return self._signatures.setdefault(key, new)

    def _send_target(self) -> None:
        if (device := self._device) is not None:
            request = self._request
            options = {**device_plugin(device.type).options_in_use(), **request.options}
            name = str(device if device.index else device.type)
            name = name if request.name in (AUTO, device.type) else request.name
            if (target := replace(request, name=name, options=options)) != self._target:
                self._target = target
                self.send(stream.Device(target))

    def _begin(
        self,
        kernel: Kernel,
        signature: _Signature,
        site: int,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        *,
        always: bool = False,
    ) -> list[_Begun]:
        sites, sampling, begun, number = self._sites, self._sampling, [], signature.number
        place = sites.known[site]
        plotted = sampling.in_first_step and sites.in_a_module and place.phase == "forward"
        for item, own in items_of(kernel.name, args):
            module, elements = place.module, signature.elements
            key: Hashable = number
            if item is not None:
                module, elements = sites.module_of_item(args, item), _elements(own)
                key = signature_of(kernel, own, kwargs)
            chosen = item is None or self._has_module(module)
            turn = site, kernel, item
            if not (always or (chosen and sampling.takes(key, turn, elements, plotted=plotted))):
                continue
            self._wait_for_the_parent(_MOST_BYTES_WAITING)
            self._board.enter(self._thread.slot, number, site, sites.step)
            with self._copying(number):
                call, tensors, read = described_call(kernel.name, own, kwargs)
                count, written = next(self._numbers), kernel.written(own, kwargs)
                file = SampleFile(self._folder / str(count), self._storages)
                sample = Sample(
                    count,
                    number,
                    call,
                    place._replace(module=module),
                    sites.step,
                    str(file.path),
                    file.inputs(tensors, read, written),
                    tuple(self._earlier),
                    plotted,
                    kernel.is_random,
                    DTYPE_NAMES[torch.get_default_dtype()],
                )
                begun.append(_Begun(sample, file, item, written))
            self._board.leave(self._thread.slot)
        for each in begun[:1]:
            self.send(stream.Begun(each.sample))
        return begun

    def _finish(self, begun: Sequence[_Begun], result: Any, device: torch.device) -> None:
        samples = []
        with self._copying(begun[0].sample.signature):
            # A copy to the host may still be under way.
            if any(isinstance(each, torch.Tensor) and each.is_cpu for each in leaves(result)):
                getattr(torch.get_device_module(device), "synchronize", lambda: None)()
            for each in begun:
                own = result if each.item is None or result is None else result[each.item]
                results = results_of(own, each.written)
                samples.append((each, each.file.finished(each.sample, results)))
        self._board.leave(self._thread.slot)
        self._send_samples(samples)
        for each in begun[len(samples) :]:
            each.file.path.unlink(missing_ok=True)

    @contextmanager
    def _copying(self, signature: int) -> Iterator[None]:
        """Our own work, which must neither be sampled nor break the script."""
        started = time.monotonic()
        try:
            with without_modes():
                yield
        except Exception as error:
            self.send(stream.Unread(signature, shortened(error_text(error), 200)))
        self._sampling.copying_s += time.monotonic() - started

    def _send_samples(self, samples: Sequence[tuple[_Begun, Sample]]) -> None:
        for begun, sample in samples:
            trim_heap_after(size := begun.file.size + _BYTES_A_SAMPLE)
            with self._lock:
                self._sent_bytes += size
                self.send(replace(sample, size=size))
        if time.monotonic() > self._counted_at + _COUNTS_EVERY_S:
            self._send_counts()

    def _send_counts(self) -> None:
        counts, self._counts, self._counted_at = self._counts, Counter(), time.monotonic()
        self.send(stream.Counts(dict(counts), self._last_step + 1))

    def _wait_for_the_parent(self, most_bytes: int) -> None:
        while self._is_on and self._sent_bytes - self._board.judged.bytes > most_bytes:
            # It fails once there is no parent to wait for.
            self.send(None)
            time.sleep(_WAIT_S)

    def _end_step(self) -> None:
        if self._sampling.in_first_step and self._sampling.taken:
            self._wait_for_the_parent(0)
            self._sampling.end_first_step()
        self._send_target()
        if time.monotonic() > self._counted_at + _COUNTS_EVERY_S:
            self._send_counts()
