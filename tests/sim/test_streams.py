"""Queued work runs only when something waits for it."""

import copy
import itertools

import pytest
import torch

from npufuzz.sim import queues
from npufuzz.sim.formats import Format
from npufuzz.worker.execution.kernel_hooks import AfterEachKernel
from npufuzz_strategies.ops import streams
from tests.sim.support import close, in_format, same

pytestmark = pytest.mark.on_device

WAITS = {
    "wait_stream": lambda side: torch.npu.current_stream().wait_stream(side),
    "wait_event": lambda side: torch.npu.current_stream().wait_event(side.record_event()),
    "event.wait": lambda side: side.record_event().wait(),
    "event.synchronize": lambda side: side.record_event().synchronize(),
    "stream.synchronize": lambda side: side.synchronize(),
    "synchronize": lambda side: torch.npu.synchronize(),
    "torch.Event": lambda side: side.record_event(torch.Event()).synchronize(),
    "accelerator": lambda side: torch.accelerator.synchronize(),
    "query": lambda side: list(iter(side.query, True)),
}


def test_a_side_streams_work_shows_only_after_a_wait():
    for name, wait in WAITS.items():
        x, side = torch.zeros(3).npu(), torch.npu.Stream()
        with torch.npu.stream(side):
            assert torch.npu.current_stream() == side != torch.npu.default_stream()
            doubled = x.add_(1) * 2
        assert torch.npu.current_stream() == torch.npu.default_stream()
        assert (x + 0).tolist() == [0, 0, 0], name
        wait(side)
        assert (x + doubled).tolist() == [3, 3, 3], name


def test_a_side_stream_must_wait_for_its_inputs_and_so_must_a_writer():
    x, side = torch.zeros(1).npu(), torch.npu.Stream()
    x.fill_(1)
    with side:
        assert (x * 2).item() == 0
        side.wait_stream(torch.npu.default_stream())
        assert (x * 2).item() == 2
        late = x * 2
    x.record_stream(side)
    x.fill_(5)
    torch.npu.synchronize()
    assert late.item() == 10


def test_an_event_covers_only_what_came_before_it():
    x, side, event = torch.zeros(1).npu(), torch.npu.Stream(), torch.npu.Event()
    assert event.query()
    with side:
        x.add_(1)
        event.record()
        x.add_(1)
    event.wait()
    event.record(side)
    assert x.item() == 1
    assert not event.query()


def test_torchs_own_streams_are_the_devices():
    x = torch.zeros(1).npu()
    with torch.Stream(x.device) as side:
        assert torch.accelerator.current_stream() == side
        x.add_(1)
    assert x.item() == 0
    side.synchronize()
    assert x.item() == 1
    assert isinstance(side, torch.Stream) and isinstance(torch.npu.Event(), torch.Event)
    assert torch.Stream("cpu").device.type == "cpu"


def test_timed_events_need_to_be_recorded():
    start, end = (torch.npu.Event(enable_timing=True) for _ in range(2))
    start.record()
    with pytest.raises(RuntimeError, match="be recorded"):
        start.elapsed_time(end)
    host = torch.ones(1).npu().to("cpu", non_blocking=True)
    end.record()
    assert isinstance(start.elapsed_time(end), float) and host.item() == 1


def test_only_copies_with_pinned_memory_are_late():
    pageable, pinned = torch.ones(2), torch.ones(2).pin_memory()
    assert pinned.is_pinned() and pinned[1:].is_pinned() and not pageable.is_pinned()
    early, late = (each.to("npu", non_blocking=True) for each in (pageable, pinned))
    pageable.fill_(7), pinned.fill_(7)
    assert (early.tolist(), late.tolist()) == ([1, 1], [7, 7])

    assert pageable.copy_(early, non_blocking=True).tolist() == [1, 1]
    fetched = early.to("cpu", non_blocking=True)
    pinned.copy_(early, non_blocking=True)
    early.add_(1)
    assert fetched.is_pinned() and (fetched.tolist(), pinned.tolist()) == ([0, 0], [7, 7])
    torch.npu.current_stream().synchronize()
    assert fetched.tolist() == pinned.tolist() == [1, 1]
    assert not queues.in_use()


def test_a_task_gets_its_arguments_as_they_were_at_the_launch():
    x, scale = torch.arange(6.0).view(2, 3).npu(), torch.tensor(2.0)
    with torch.npu.Stream():
        result = x * scale
        x.t_(), scale.zero_()
        del x
        same(result, torch.arange(6.0).view(2, 3) * 2)
    assert not queues.in_use()


def test_calls_that_cannot_be_queued_wait_for_their_stream():
    x = torch.zeros(2, 3).npu()
    with torch.npu.Stream():
        assert len(x.add_(1).nonzero()) == 6
        assert (x.add_(1).long() // x.long()).sum().item() == 6
        assert torch.neg(x.add_(1), out=x.new_empty(0)).sum().item() == -18
        assert in_format(x.add_(1), Format.FRACTAL_NZ).add_(1).sum().item() == 30
        assert copy.deepcopy(x.add_(1)).sum().item() == 30
        with pytest.raises(RuntimeError, match="must match"):
            x + x.t()


def test_an_error_that_depends_on_values_comes_at_the_wait():
    x, index, side = torch.ones(2).npu(), torch.tensor([5]).npu(), torch.npu.Stream()
    with side:
        x.gather(0, index)
    with pytest.raises(RuntimeError, match="out of bounds"):
        side.synchronize()


def test_a_full_queue_blocks():
    x = torch.zeros(1).npu()
    with torch.npu.Stream():
        for _ in range(queues.MOST_TASKS + 2):
            x.add_(1)
    assert x.item() == 2


def test_two_streams_can_take_many_turns():
    x, pair = torch.zeros(1).npu(), [torch.npu.default_stream(), torch.npu.Stream()]
    for _ in range(400):
        pair.reverse()
        pair[0].wait_stream(pair[1])
        with pair[0]:
            x.add_(1)
    assert x.item() == 400


def test_a_mode_sees_each_call_once():
    seen = []

    x = torch.ones(2).npu()
    with torch.npu.Stream(), AfterEachKernel(lambda name, *_: seen.append(name)):
        x.neg()
        torch.npu.synchronize()
    assert seen == ["neg"]


def test_training_on_a_side_stream_gives_the_same_weights():
    def trained():
        torch.manual_seed(0)
        nn = torch.nn
        layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten()
        model = nn.Sequential(*layers, nn.Linear(12, 4)).npu()
        for _ in range(2):
            batch = torch.randn(4, 2, 6, 6).pin_memory().to("npu", non_blocking=True)
            nn.functional.cross_entropy(model(batch), torch.arange(4).npu()).backward()
            for each in model.parameters():
                each.data.sub_(each.grad, alpha=0.1)
        return [each.cpu() for each in model.state_dict().values()]

    wanted = trained()
    with torch.npu.Stream():
        for got, each in zip(trained(), wanted, strict=True):
            close(got.npu(), each)


def test_the_fuzzers_programs_need_each_of_their_waits():
    x, wait_for = torch.ones(2).npu(), streams.wait_for

    def losing(turn):
        turns = itertools.count()
        streams.wait_for = lambda *args: next(turns) == turn or wait_for(*args)

    for wait in ("device", "stream", "event", "reused_event", "query"):
        for program, waits in ((streams.downloaded, 1), (streams.moved_on_side_stream, 2)):
            for turn in range(waits + 1):
                losing(turn)
                assert program(x, wait=wait).tolist() == [turn == waits] * 2, (wait, turn)
