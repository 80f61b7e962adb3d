"""Ask a worker for a case as a unit test, since writing one needs torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from npufuzz.corpus.records import Record
from npufuzz.worker.messages import Task
from npufuzz_strategies.case import Case

if TYPE_CHECKING:
    from npufuzz.worker.serving import Server


@dataclass(frozen=True)
class UnittestOf(Task):
    case: Case
    case_id: str
    record: Record

    def answer(self, server: "Server") -> str:
        from npufuzz.corpus.unittest_script import unit_test

        return unit_test(self.case, self.case_id, self.record)
