"""Short programs with streams, events and `non_blocking` copies. Each has every wait it needs.

A missing wait must read a wrong value, and reused memory may hold the right one. So what a stream
is to write holds zeros until then.
"""

from typing import Any

import torch

from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import COPY

_DTYPES = ("float32", "float16", "bfloat16", "int64", "int32")
op = family("streams", policy=COPY, dtypes=_DTYPES, params="input", backward=False)


def streams_of(device: torch.device) -> Any:
    """Its module, such as `torch.npu`, if it has streams."""
    module = getattr(torch, device.type, None)
    return module if device.type != "cpu" and hasattr(module, "Stream") else None


def keep_busy(device: torch.device) -> None:
    """Hold up the current stream. A long, narrow scan leaves a device little to do in parallel."""
    torch.ones(16384, 2, device=device).cumsum(0)


def wait_for(producer: Any, consumer: Any, wait: str, streams: Any) -> None:
    """Make the consumer wait for all that the producer has got. A consumer of None is the host."""
    if wait == "device":
        streams.synchronize()
    elif wait == "stream" and consumer is None:
        producer.synchronize()
    elif wait == "stream":
        consumer.wait_stream(producer)
    else:
        event = streams.Event()
        if wait == "reused_event":
            event.record(streams.Stream())
        event.record(producer)
        if wait == "query":
            while not event.query():
                pass
        elif consumer is None:
            event.synchronize()
        else:
            consumer.wait_event(event)


def _wait(draw: Draw) -> str | None:
    return draw.choice(None, "stream", "stream", "event", "event", "reused_event", "query")


def unchanged(input: torch.Tensor, **options: Any) -> torch.Tensor:
    return input.clone()


def uploaded(
    input: torch.Tensor, source: str = "kept", pinned: bool = False, into: bool = False
) -> torch.Tensor:
    device, host = input.device, input.to("cpu", copy=True)
    streams, result = streams_of(device), torch.zeros_like(input)
    if pinned and streams:
        host = host.pin_memory()
    if streams:
        keep_busy(device)
    if into:
        result.copy_(host, non_blocking=True)
    else:
        result = host.to(device, non_blocking=True, copy=True)
    if source == "freed":
        del host
        # It is likely to get the same memory.
        host = torch.empty_like(input, device="cpu")
        host = host.zero_().pin_memory() if pinned and streams else host.zero_()
    elif source == "overwritten" and streams:
        # Only these two are known to have read pageable memory by the time that they return.
        if pinned or device.type not in ("cuda", "npu"):
            streams.current_stream().synchronize()
        host.zero_()
    return result.to("cpu")


@op(uploaded, name="upload", reference=unchanged)
def upload(draw: Draw) -> Call:
    return call(
        tensor(*draw.shape()),
        source=draw.choice(None, "freed", "freed", "overwritten"),
        pinned=draw.choice(None, None, True),
        into=draw.choice(None, None, True),
    )


def downloaded(input: torch.Tensor, wait: str = "device", side: bool = False) -> torch.Tensor:
    if not (streams := streams_of(input.device)):
        return input.to("cpu", copy=True)
    made = torch.zeros_like(input)
    producer = streams.Stream() if side else streams.current_stream()
    streams.synchronize()
    with streams.stream(producer):
        keep_busy(input.device)
        host = made.copy_(input).to("cpu", non_blocking=True)
    wait_for(producer, None, wait, streams)
    result = host.clone()
    streams.synchronize()
    return result


@op(downloaded, name="download", reference=unchanged)
def download(draw: Draw) -> Call:
    return call(tensor(*draw.shape()), wait=_wait(draw), side=draw.maybe(True))


def moved(input: torch.Tensor, kernel: str = "clone", **options: Any) -> torch.Tensor:
    """Each kernel has to choose the current stream for itself. These ones round nothing."""
    row = input.reshape(-1)
    kernels: dict[str, Any] = {
        "clone": lambda: row.clone(),
        "cat": lambda: torch.cat([row, row]),
        "flip": lambda: row.flip(0),
        "repeat": lambda: row.repeat(2),
        "gather": lambda: row.gather(0, torch.arange(len(row), device=row.device)),
        "index_select": lambda: row.index_select(0, torch.arange(len(row), device=row.device)),
        "where": lambda: torch.where(torch.ones_like(row, dtype=torch.bool), row, row),
    }
    result: torch.Tensor = kernels[kernel]()
    return result


def moved_on_side_stream(
    input: torch.Tensor, kernel: str = "clone", wait: str = "device", freed: bool = False
) -> torch.Tensor:
    """From the current stream to a side stream, through a kernel there, and back."""
    if not (streams := streams_of(input.device)):
        return moved(input, kernel)
    main, side = streams.current_stream(), streams.Stream()
    sent, received = torch.zeros_like(input), torch.zeros_like(input)
    returned = moved(sent, kernel)
    streams.synchronize()
    keep_busy(input.device)
    sent.copy_(input)
    wait_for(main, side, wait, streams)
    with streams.stream(side):
        keep_busy(input.device)
        returned.copy_(moved(received.copy_(sent), kernel))
    if freed:
        sent.record_stream(side)
        del sent
        # Without record_stream, this would get the memory that the side stream has yet to read.
        torch.zeros_like(input)
    wait_for(side, main, wait, streams)
    result = returned.to("cpu")
    streams.synchronize()
    return result


@op(moved_on_side_stream, name="side_stream", reference=moved)
def side_stream(draw: Draw) -> Call:
    kernel = draw.choice(None, "cat", "flip", "repeat", "gather", "index_select", "where")
    return call(tensor(*draw.shape()), kernel=kernel, wait=_wait(draw), freed=draw.maybe(True))
