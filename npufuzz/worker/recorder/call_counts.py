"""Count a script's calls, and measure the values of a few of each kind."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

import torch

from npufuzz.common.model.captured_calls import Call, Contents
from npufuzz.common.protocol.journal import Journal
from npufuzz.worker.builders.captures.contents import contents_of
from npufuzz.worker.builders.captures.privacy import blurred

# Measuring copies every operand to the host. Later calls are measured at powers of two.
_ALWAYS_MEASURED = 8


class CallCounts:
    def __init__(self, journal: Journal, most_values: int) -> None:
        self._journal, self._most_values = journal, most_values
        self._counts: Counter[Hashable] = Counter()
        self._unwritten: Counter[Hashable] = Counter()
        self._latest: dict[Hashable, Call] = {}

    def enter(self, call: Call, tensors: Sequence[torch.Tensor | None]) -> Call:
        """The call with contents. The tensors are its last operands, or None if not to be read."""
        key = call.identity
        self._counts[key] += 1
        self._unwritten[key] += 1
        if (count := self._counts[key]) <= _ALWAYS_MEASURED or count.bit_count() == 1:
            most = self._most_values * (count == 1)
            contents = [each.contents for each in call.operands()]
            contents[len(contents) - len(tensors) :] = [
                Contents() if each is None else contents_of(each, most) for each in tensors
            ]
            measured = call.with_contents(contents)
            self._latest[key] = measured if self._most_values else blurred(measured)
            self._write(key)
        return self._latest[key]

    def close(self) -> None:
        for key in self._unwritten.keys() & self._latest.keys():
            self._write(key)

    def _write(self, key: Hashable) -> None:
        self._journal.write(replace(self._latest[key], count=self._unwritten.pop(key)))
