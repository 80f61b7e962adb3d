"""A worker's note of what it is about to do, in memory that outlives its crash."""

import math
import multiprocessing
import pickle
import time
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from npufuzz.common.protocol.first_calls import FirstCalls
from npufuzz_strategies.model.case import Case

# In the last three, no one case can be blamed: several are in a graph, in a queue or in one copy.
Phase: TypeAlias = Literal["reference", "transfer", "op", "graph", "queued", "packing"]
PHASES: tuple[Phase, ...] = get_args(Phase)
_NUMBERS = {phase: number for number, phase in enumerate(PHASES)}
_STAGE_BYTES = 1024


class Progress:
    def __init__(self, cases: Path) -> None:
        """A batch's cases go into that file, since their size has no limit."""
        self._cells = multiprocessing.RawArray("d", 4)
        self._cases = cases
        cases.touch(mode=0o600)
        self._packing_failed = multiprocessing.RawValue("b", 0)
        self._stage = multiprocessing.RawArray("B", _STAGE_BYTES)
        self.first_calls = FirstCalls()
        self.reset()

    def reset(self) -> None:
        self._cells[:] = [0, 0, math.inf, 0]

    def begin_case(self, position: int) -> None:
        self._cells[0] = position

    def note_cases(self, cases: list[Case]) -> None:
        # It is not emptied first, which makes some file systems write it out at once.
        with self._cases.open("r+b") as file:
            pickle.dump(cases, file)

    def enter(self, phase: Phase, allowed_s: float) -> None:
        cells = self._cells
        cells[2] = time.monotonic() + allowed_s
        cells[1], cells[3] = _NUMBERS[phase], allowed_s

    def note_stage(self, text: str) -> None:
        encoded = text.encode(errors="backslashreplace")[:_STAGE_BYTES]
        memoryview(self._stage).cast("B")[:] = encoded.ljust(_STAGE_BYTES)

    @property
    def stage(self) -> str:
        """What it is doing while it starts, such as "importing torch"."""
        return bytes(self._stage).decode(errors="replace").rstrip()

    @property
    def packing_failed(self) -> bool:
        return bool(self._packing_failed.value)

    @packing_failed.setter
    def packing_failed(self, failed: bool) -> None:
        self._packing_failed.value = failed

    @property
    def position(self) -> int:
        return int(self._cells[0])

    def case_at(self, position: int) -> Case:
        cases: list[Case] = pickle.loads(self._cases.read_bytes())
        return cases[position]

    @property
    def phase(self) -> Phase:
        return PHASES[int(self._cells[1])]

    @property
    def overdue(self) -> bool:
        return bool(time.monotonic() > self._cells[2])

    @property
    def allowed_s(self) -> float:
        return float(self._cells[3])
