"""What the parent keeps of each case is small, or has a limit."""

import errno
import gc
import pickle
import random
import tempfile
import tracemalloc
from collections import Counter
from itertools import combinations, product

import pytest

from npufuzz.common.model.results import Failure, Result
from npufuzz.common.model.signature import Signature
from npufuzz.common.protocol.batch import BatchReport
from npufuzz.common.stored.ledger import Ledger, batches_of
from npufuzz.parent.summary.tally import Tally
from npufuzz_strategies.model.case import Tensor
from npufuzz_strategies.model.dtypes import DTYPES
from tests.support import one_step


def bytes_kept(work):
    tracemalloc.start()
    try:
        work()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def add_passed(tally, signatures):
    for each in signatures:
        # As from a worker, each has sets and strings of its own.
        outcome = pickle.loads(pickle.dumps((each, "passed", "")))
        tally.add(BatchReport(outcomes=Counter([outcome])))


def test_a_signature_that_no_report_shows_costs_a_few_bytes():
    tally, dtypes = Tally(), frozenset(["float32"])
    own = [Signature("add", "out", dtypes, frozenset([(f"x{n}", "host")])) for n in range(3000)]
    assert bytes_kept(lambda: add_passed(tally, own)) < 24 * len(own)


def test_counts_share_their_sets():
    tally, pairs = Tally(), product(range(100), combinations(DTYPES, 2))
    own = [Signature(f"op{n}", "out", frozenset(pair), frozenset()) for n, pair in pairs]
    assert bytes_kept(lambda: add_passed(tally, own)) < 90 * len(own)
    assert sum(map(len, tally.support.values())) == len(own)


def declined(name):
    case = one_step("abs", {name: Tensor((1,), "float32", host=True)})
    return Result(case, "unsupported", reason="no", decline=Failure("declined", "no"))


def test_only_recent_and_doubted_declines_wait_for_their_signature_to_run():
    tally, results = Tally(), [declined(f"x{n}") for n in range(2000)]
    tally.note_ran(Signature.of(declined("other").case))
    for result in results:
        report = BatchReport()
        report.add(result)
        tally.add(report)
    doubted = tally.take_doubtful_declines()
    for result in results:
        tally.note_ran(Signature.of(result.case))
    failed = [each.case for each in tally.take_failed_declines()]
    assert doubted and failed == [each.case for each in (*doubted, *results[-512:])]
    assert tally.totals == {"failed": len(failed), "unsupported": len(results) - len(failed)}


@pytest.mark.parametrize("disk_is_full", [False, True])
def test_a_ledger_stays_out_of_memory_unless_the_disk_is_full(disk_is_full, monkeypatch):
    def refuse(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if disk_is_full:
        monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    ledger, noise = Ledger(), random.Random(0)
    values = [noise.randbytes(5000).hex() for _ in range(400)]

    def fill():
        for each in values:
            ledger.add([f'[{{"x":"{each}"}},"passed",null]'])

    assert (bytes_kept(fill) > 1 << 20) == disk_is_full
    assert [entry.case["x"] for (entry,) in batches_of(ledger.document()["packed"])] == values
