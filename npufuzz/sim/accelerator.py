"""Torch's streams and events for any device. For one written in Python, they wait for nothing."""

from collections.abc import Callable
from typing import Any

import torch

from npufuzz.sim import streams


def patch(synchronize: Callable[..., None]) -> None:
    """Make them the device's own."""
    vars(torch.accelerator).update(
        current_stream=streams.current_stream,
        set_stream=streams.set_stream,
        synchronize=synchronize,
    )
    vars(torch).update(
        Stream=_giving(streams.Stream, torch.Stream), Event=_giving(streams.Event, torch.Event)
    )


def _giving(own: type, original: type) -> type:
    """Torch's classes cannot be changed, so another takes the name."""

    class Routing(type):
        def __call__(cls, *args: Any, **options: Any) -> Any:
            device = args[0] if args else options.get("device")
            by_id = "stream_id" in options or len(args) == 3
            if cls is routed and not by_id and _is_ours(device):
                return own(**{key: each for key, each in options.items() if key != "device"})
            return super().__call__(*args, **options)

        def __instancecheck__(cls, thing: object) -> bool:
            return issubclass(type(thing), cls)

        def __subclasscheck__(cls, other: type) -> bool:
            if cls is routed:
                return issubclass(other, (own, original))
            return super().__subclasscheck__(other)

    routed: type = Routing(original.__name__, (original,), {"__module__": "torch"})
    return routed


def _is_ours(device: Any) -> bool:
    return device is None or torch.device(device).type == "npu"
