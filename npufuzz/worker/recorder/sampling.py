"""Choose the calls that are checked: nearly all in the first step, and then what time allows."""

import time
from collections import Counter
from collections.abc import Hashable

from npufuzz.common.protocol.audit_stream import Board

_FIRST_FEW, _FIRST_CALLS = 3, 1000
_TINY, _SMALL = 1 << 14, 1 << 22
# Of the time since the first step: what the script and the worker together may spend on checks.
_SHARE, _SHARE_IF_NEW = 0.15, 0.3
_ADVANCE_IF_NEW_S, _SAVED_UP_S = 2.0, 0.5
# What a check is expected to take.
_SECONDS_A_CALL, _SECONDS_AN_ELEMENT = 2e-3, 2e-8


class Sampling:
    def __init__(self, board: Board, *, every_call: bool) -> None:
        self._board, self._every_call = board, every_call
        self._checks: Counter[Hashable] = Counter()
        self._had_their_turn: set[Hashable] = set()
        self._dearest_refused = self._broke_until = 0.0
        self._began: tuple[float, float] | None = None
        self.taken = 0
        self.copying_s = 0.0

    @property
    def in_first_step(self) -> bool:
        return self._began is None

    def end_first_step(self) -> None:
        self._began = time.monotonic(), self.copying_s + self._board.judged.seconds

    def takes(self, signature: Hashable, place: Hashable, elements: int, *, plotted: bool) -> bool:
        """`place` is the op at its site. All places get a turn before any gets a second."""
        checks = self._checks[signature]
        if self._began is None:
            taken = plotted or elements <= _SMALL or checks < _FIRST_FEW
        else:
            # A toy model's steps are too short to earn any time.
            taken = self.taken < _FIRST_CALLS and elements <= _TINY
            taken = taken or self._has_time(place, elements, checks)
        if taken := taken or self._every_call:
            self._checks[signature] += 1
            self._had_their_turn.add(place)
            self.taken += 1
        return taken

    def _has_time(self, place: Hashable, elements: int, checks: int) -> bool:
        assert self._began is not None
        # Working out the credit for every op would cost much of it.
        if checks and time.monotonic() < self._broke_until:
            return False
        judged, elapsed = self._board.judged, time.monotonic() - self._began[0]
        spent = self.copying_s + judged.seconds - self._began[1]
        spent += (self.taken - judged.samples) * _SECONDS_A_CALL
        cost = _SECONDS_A_CALL + elements * _SECONDS_AN_ELEMENT
        if not checks:
            return spent + cost < _SHARE_IF_NEW * elapsed + _ADVANCE_IF_NEW_S
        credit = _SHARE * elapsed - spent
        # Time is saved up only when no place is waiting for it.
        if credit > _SAVED_UP_S + 2 * self._dearest_refused:
            self._had_their_turn.clear()
        if credit < _SECONDS_A_CALL:
            self._broke_until = time.monotonic() + (_SECONDS_A_CALL - credit) / _SHARE
        if checks >= _FIRST_FEW and place in self._had_their_turn:
            return False
        if cost > credit:
            self._dearest_refused = max(self._dearest_refused, cost)
        return cost <= credit
