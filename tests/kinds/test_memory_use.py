"""Memory that leaks with each call, and tiny calls that run out of it."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import pytest

from npufuzz.common.edits.repeats import repeated
from npufuzz.worker.executor.leaks import leak
from npufuzz_strategies.model.case import Tensor
from tests.kinds.support import found_and_replayed
from tests.support import needs_sim, one_step, plugin, write_case

pytestmark = needs_sim
IMAGE = Tensor((1, 1, 3, 3), "float32", (2.0,))
KERNEL = Tensor((1, 1, 1, 3), "float32", (1.0,))
UNSTEADY = ("--import", plugin("unsteady_kernels"))


def replayed(cli, case, *more):
    return cli("replay", write_case(Path("case.json"), case), "--target=sim", *more, "--json")


def test_a_leak_is_one_finding_for_all_the_ops_that_call_its_kernel(cli):
    options = (
        "--op max_pool2d,max_pool2d_with_indices --dtype float32 --max-elements 64 --max-cases 160"
    )
    finding, case = found_and_replayed(cli, "max_pool_leaks", options)
    assert (finding["kind"], finding["op"]) == ("memory_leak", "max_pool2d_with_indices")
    assert "each call loses 4 bytes, as memory_reserved shows" in finding["detail"]
    assert case["steps"][0]["repeats"]


def test_pooling_keeps_no_memory_on_the_correct_device(cli):
    case = repeated(one_step("max_pool2d", {"input": IMAGE}, kernel_size=2), 16)
    ran = replayed(cli, case)
    assert (ran.status, ran.json["compared"]) == (0, 1)


@pytest.mark.parametrize(("op", "leaks"), [("neg", True), ("abs", False)])
def test_kept_tensors_are_a_leak_only_if_they_never_stop_growing(cli, op, leaks):
    ran = replayed(cli, repeated(one_step(op, {"input": IMAGE}), 2), *UNSTEADY)
    details = [each["detail"] for each in ran.findings]
    assert ran.json["compared"] == 1
    assert details == ["each call loses 36 bytes, as memory_allocated shows"] * leaks


def test_a_leak_that_uses_up_the_memory_within_its_rounds_is_found(cli):
    ran = replayed(cli, repeated(one_step("cos", {"input": IMAGE}), 2), *UNSTEADY)
    (finding,) = ran.findings
    assert finding["kind"] == "memory_leak" and "ran out of memory" in finding["detail"]


def card(used):
    return SimpleNamespace(statistics=["mem_get_info"], used=lambda: {"mem_get_info": used()})


def test_the_whole_card_shows_a_leak_in_whole_pages():
    calls, page = [], 2 << 20
    memory = card(lambda: len(calls) * 300_000 // page * page)
    assert leak(memory, lambda: calls.append(0), 300_000).kind == "memory_leak"


def test_a_neighbour_that_also_grows_while_we_wait_is_no_leak():
    calls, looks = [], itertools.count()
    memory = card(lambda: len(calls) * 1000 + next(looks) * 10_000)
    assert leak(memory, lambda: calls.append(0), 1000) is None


def test_a_leak_that_no_fresh_worker_shows_is_dropped(cli):
    command = "fuzz --target sim --workers 1 --seed 1 --json --op tanh --max-elements 64"
    ran = cli(command, "--max-cases", 96, "--corpus", "found", "--import", plugin("busy_neighbour"))
    assert ran.json["by_target"]["sim"]["ops"]["tanh"]["failed"]
    assert (ran.status, ran.findings, list(Path("found").glob("*.json"))) == (0, [], [])


def test_a_tiny_call_that_runs_out_of_memory_is_found(cli):
    options = "--op conv2d --dtype float32 --max-elements 4096 --max-cases 500"
    finding, case = found_and_replayed(cli, "conv_workspace_explodes", options)
    assert (finding["kind"], finding["severity"]) == ("out_of_memory", "major")
    assert case["tensors"]["weight"]["shape"] == [1, 1, 1, 3]


def test_running_out_is_no_finding_without_room(cli):
    convolution = one_step("conv2d", {"input": IMAGE, "weight": KERNEL})
    assert replayed(cli, convolution).json["compared"] == 1
    limited = replayed(cli, convolution, "--fault=conv_workspace_explodes", "--device-memory=64M")
    full = replayed(cli, one_step("sqrt", {"input": IMAGE}), *UNSTEADY)
    for ran in (limited, full):
        (skipped,) = ran.json["by_target"]["sim"]["not_compared"]
        assert (ran.findings, skipped["reason"]) == ([], "out of memory")
