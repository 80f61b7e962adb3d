"""What an audited script tells the parent: messages through a pipe, and notes in shared memory."""

import mmap
import struct
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from npufuzz.common.model.audit import Sample, Site
from npufuzz.common.model.captured_calls import Call
from npufuzz.common.model.target import TargetRequest


@dataclass(frozen=True)
class Refused:
    """The script was not started."""

    reason: str


@dataclass(frozen=True)
class Device:
    """The target that behaves as the script's device does, at its first op and after a change."""

    request: TargetRequest


@dataclass(frozen=True)
class Model:
    modules: tuple[tuple[str, str], ...]
    """The path and class of each, the root first."""


@dataclass(frozen=True)
class NewSite:
    number: int
    site: Site


@dataclass(frozen=True)
class NewSignature:
    number: int
    call: Call
    unchecked: str = ""
    """Why no call of it will be checked."""


@dataclass(frozen=True)
class Begun:
    """Sent before the op runs, in case it never returns."""

    sample: Sample


@dataclass(frozen=True)
class Unread:
    """A call's tensors could not be copied from the device."""

    signature: int
    error: str


@dataclass(frozen=True)
class Counts:
    calls: Mapping[int, int]
    """By signature, since the last counts."""
    steps: int


@dataclass(frozen=True)
class Left:
    """The program has left the audit's context, and goes on."""

    error: str = ""
    """What it raised there."""


Message: TypeAlias = (
    Refused
    | Device
    | Model
    | NewSite
    | NewSignature
    | Begun
    | Sample
    | Unread
    | Counts
    | Left
    | None
)


class Judged(NamedTuple):
    samples: int
    bytes: int
    seconds: float


class LastOp(NamedTuple):
    started: float
    signature: int
    site: int
    step: int
    running: bool


_JUDGED, _OP, _RUNNING = struct.Struct("qqd"), struct.Struct("dqqqq"), struct.Struct("q")
_THREADS = 64


class Board:
    """Each thread's last op, which outlives a crash, and how far the parent has come."""

    def __init__(self, folder: Path) -> None:
        with (folder / "board").open("a+b") as file:
            file.truncate(_JUDGED.size + _THREADS * _OP.size)
            self._memory = mmap.mmap(file.fileno(), 0)

    @staticmethod
    def slot(thread: int) -> int:
        return _JUDGED.size + thread % _THREADS * _OP.size

    def enter(self, slot: int, signature: int, site: int, step: int) -> None:
        _OP.pack_into(self._memory, slot, time.monotonic(), signature, site, step, 1)

    def leave(self, slot: int) -> None:
        _RUNNING.pack_into(self._memory, slot + _OP.size - _RUNNING.size, 0)

    def last_ops(self) -> list[LastOp]:
        """Those that are running come last, and among them the newest."""
        slots = (LastOp(*each) for each in _OP.iter_unpack(self._memory[_JUDGED.size :]))
        return sorted((op for op in slots if op.started), key=lambda op: (op.running, op.started))

    @property
    def judged(self) -> Judged:
        return Judged(*_JUDGED.unpack_from(self._memory))

    @judged.setter
    def judged(self, judged: Judged) -> None:
        _JUDGED.pack_into(self._memory, 0, *judged)
