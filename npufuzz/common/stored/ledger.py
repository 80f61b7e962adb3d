"""The cases of a run and what became of each, small enough to fit in its JSON report.

They are stored, and not drawn again: what is drawn depends on the target's answers, and on the
releases of torch and Hypothesis, which an upgrade changes.
"""

import base64
import json
import threading
import zlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, get_args

from pydantic import TypeAdapter

from npufuzz.common.model.results import Measure, Outcome, Result
from npufuzz.common.stored.case_format import StoredCase, encode
from npufuzz.common.stored.spilled_bytes import SpilledBytes
from npufuzz_strategies.model.case import Case, Mode

FORMAT_VERSION = 3
# What each version added. The oldest that will do is written, so that earlier releases open it.
_ADDED = {
    ',"waived",': 2,
    '"huge":{"how"': 2,
    **{f'"mode":"{mode}"': 3 for mode in get_args(Mode)},
    '"repeats":': 3,
}
MOST_CASES = 100_000


class Entry(NamedTuple):
    case: dict[str, Any]
    outcome: Outcome
    measure: Measure | None

    def decoded(self) -> Case:
        return StoredCase.model_validate(self.case).decode()


_ENTRIES = TypeAdapter(list[Entry])


def entry_text(case: Case, result: Result) -> str:
    return json.dumps([encode(case), result.outcome, result.measure], separators=(",", ":"))


def entries_of(texts: Collection[str]) -> list[Entry]:
    return _ENTRIES.validate_json(f"[{','.join(texts)}]")


class Ledger:
    """A line for each batch of cases that ran together."""

    def __init__(self) -> None:
        self._cases, self._version = 0, 1
        self._packer, self._packed = zlib.compressobj(), SpilledBytes()
        self._lock = threading.Lock()

    @property
    def is_full(self) -> bool:
        return self._cases >= MOST_CASES

    def add(self, texts: Collection[str]) -> None:
        with self._lock:
            if texts and not self.is_full:
                self._cases += len(texts)
                line = f"{','.join(texts)}\n"
                self._version = max([self._version, *(n for k, n in _ADDED.items() if k in line)])
                self._packed.add(self._packer.compress(line.encode()))

    def add_packed(self, packed: str) -> None:
        for line in _lines(packed):
            self.add([json.dumps(each, separators=(",", ":")) for each in json.loads(f"[{line}]")])

    def document(self) -> dict[str, Any]:
        packed = base64.b64encode(bytes(self._packed) + self._packer.copy().flush()).decode()
        return {"format_version": self._version, "cases": self._cases, "packed": packed}


def batches_of(packed: str) -> Iterator[list[Entry]]:
    for line in _lines(packed):
        yield entries_of([line])


def _lines(packed: str) -> list[str]:
    return zlib.decompress(base64.b64decode(packed)).decode().splitlines()
