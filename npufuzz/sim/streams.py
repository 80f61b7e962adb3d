"""The streams and events of `torch.npu`."""

import contextlib
import itertools
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, cast

import torch

from npufuzz.sim import internals, queues
from npufuzz.sim.memory import check_device_index
from npufuzz.sim.messages import with_error_code
from npufuzz.sim.queues import Queue, Task

Device = torch.device | str | int | None

_ids = itertools.count(1)
_selected = threading.local()


class Stream(torch.Stream):
    queue: Queue
    _outer: list["Stream"]

    def __new__(cls, device: Device = None, priority: int = 0) -> "Stream":
        _check(device)
        made = _stream_of(cls, next(_ids), Queue())
        queues.side_streams.add(made.stream_id)
        weakref.finalize(made.queue, queues.side_streams.discard, made.stream_id)
        return made

    def __init__(self, device: Device = None, priority: int = 0) -> None:
        pass

    def __enter__(self) -> "Stream":
        self._outer.append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *error: object) -> None:
        set_stream(self._outer.pop())

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def wait_stream(self, stream: Any) -> None:
        self.wait_event(stream.record_event())

    def record_event(self, event: Any = None) -> Any:
        event = Event() if event is None else event
        event.record(self)
        return event

    def query(self) -> bool:
        return _poll(self.queue, self.queue.submitted)

    def synchronize(self) -> None:
        self.queue.finish()


class Event:
    """A place in a queue. One that was never recorded has been reached."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self.queue, self.place = queues.DEFAULT, 0
        self._timed = enable_timing
        self._reached_at: list[float] | None = None

    def record(self, stream: Stream | None = None) -> None:
        self.queue = _queue_of(stream)
        if self._timed:
            times = self._reached_at = []
            _after_the_rest(self.queue, Task("event", lambda: times.append(time.perf_counter())))
        self.place = self.queue.submitted

    def wait(self, stream: Stream | None = None) -> None:
        waiting = _queue_of(stream)
        if waiting is not self.queue and self.queue.started < self.place:
            waiting.submit(Task("event", after=(self.queue, self.place)))

    def query(self) -> bool:
        return _poll(self.queue, self.place)

    def synchronize(self) -> None:
        self.queue.run_until(self.place)

    def elapsed_time(self, end_event: "Event") -> float:
        """In milliseconds. It waits for both, as torch_npu does."""
        if self._reached_at is None or end_event._reached_at is None:
            text = "Both events must have enable_timing=True, and be recorded."
            raise RuntimeError(with_error_code(text, "ERR00005 PTA internal error"))
        self.synchronize()
        end_event.synchronize()
        return 1000 * (end_event._reached_at[0] - self._reached_at[0])


def default_stream(device: Device = None) -> Stream:
    _check(device)
    return _stream_of(Stream, 0, queues.DEFAULT)


def current_stream(device: Device = None) -> Stream:
    _check(device)
    return getattr(_selected, "stream", None) or default_stream()


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        queues.select(stream.queue)
        _selected.stream = stream


@contextlib.contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    with stream or contextlib.nullcontext():
        yield


def _stream_of(cls: type[Stream], number: int, queue: Queue) -> Stream:
    made = cast(Stream, internals.new_stream(cls, number))
    made.queue, made._outer = queue, []
    return made


def _queue_of(stream: Stream | None) -> Queue:
    return queues.current() if stream is None else stream.queue


def _after_the_rest(queue: Queue, task: Task) -> None:
    if queue.tasks:
        queue.submit(task)
    else:
        task.run()


def _poll(queue: Queue, place: int) -> bool:
    """Each question lets one more task run, so that a loop which asks comes to an end."""
    reached = queue.started >= place
    queue.run_until(min(place, queue.started + 1))
    return reached


def _check(device: Device) -> None:
    if device is not None:
        named = torch.device("npu", max(device, 0)) if isinstance(device, int) else device
        check_device_index(torch.device(named))
