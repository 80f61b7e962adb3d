"""Results that change from run to run, or with the other rows of a batch."""

import math
from pathlib import Path

import pytest

from npufuzz.common.edits.repeats import repeated
from npufuzz.common.stored.records import Record
from npufuzz_strategies.model.case import Recipe, Tensor
from tests.kinds.support import found_and_replayed
from tests.support import needs_sim, one_step, plugin, write_case

pytestmark = needs_sim
ROW = Tensor((4,), "float32", (1.5, 2.5, 3.5, 4.5))
INDEX = Tensor((4,), "int64", (0, 0, 1, 2))


def replayed(cli, case, repeats, *more):
    path = write_case(Path("case.json"), repeated(case, repeats))
    return cli("replay", path, "--target=sim", *more, "--json")


def test_a_rare_race_is_found_and_keeps_enough_repeats(cli):
    finding, case = found_and_replayed(
        cli, "layer_norm_races", "--op layer_norm --dtype float32 --max-cases 500"
    )
    assert (finding["kind"], finding["severity"]) == ("unrepeatable", "major")
    *rows, width = case["tensors"]["input"]["shape"]
    assert width == 2048 and {"weight", "bias"} <= case["tensors"].keys()
    assert math.prod(rows) * case["steps"][0]["repeats"] > 6 * 20_000


def test_layer_norm_repeats_exactly_on_the_correct_device(cli):
    x, weight = (Tensor(s, "float32", Recipe("uniform", -4, 4)) for s in ((64, 2048), (2048,)))
    tensors = {"input": x, "weight": weight, "bias": weight}
    case = one_step("layer_norm", tensors, positional=["input", (2048,), "weight", "bias"])
    ran = replayed(cli, case, 1000)
    assert (ran.status, ran.json["compared"]) == (0, 1)


@pytest.mark.parametrize(
    ("op", "arguments", "severity"),
    [
        ("index_add", ["input", 0, "index", "input"], None),
        ("sum", ["input"], None),
        ("exp", ["input"], "minor"),
        ("scatter_add", ["input", 0, "index", "input"], "major"),
    ],
)
def test_rounding_counts_only_where_torch_promises_the_same_bits(cli, op, arguments, severity):
    case = one_step(op, {"input": ROW, "index": INDEX}, positional=arguments).pruned()
    ran = replayed(cli, case, 40, "--import", plugin("unsteady_kernels"))
    assert ran.json["compared"] == 1
    found = [(each["kind"], each["severity"]) for each in ran.findings]
    assert found == [("unrepeatable", severity)] * bool(severity)


def test_a_call_in_place_gets_its_inputs_anew(cli):
    ran = replayed(cli, one_step("exp", {"input": ROW}, variant="inplace"), 5)
    assert (ran.status, ran.json["compared"]) == (0, 1)


def test_a_fixed_race_that_was_never_explained_is_replayed_once(cli):
    seen = {"sim": Record(kind="unrepeatable", device_type="npu")}
    path = write_case(Path("case.json"), repeated(one_step("exp", {"input": ROW}), 50), seen)
    assert cli("replay", path, "--target=sim", "--import", plugin("counting_calls")).status == 0
    assert 50 <= len(Path("calls.txt").read_text()) < 100


def test_too_many_repeats_are_refused(cli):
    ran = replayed(cli, one_step("exp", {"input": ROW}), 1 << 40)
    assert ran.status == 2 and "`repeats` must be from 0 to" in ran.err


def test_a_nan_that_reaches_another_row_is_found(cli):
    options = "--op bmm --dtype bfloat16 --max-elements 4096 --max-cases 1200"
    finding, case = found_and_replayed(cli, "product_reads_next_row", options)
    assert (finding["kind"], finding["severity"]) == ("wrong_value", "major")
    assert case["tensors"]["input"]["shape"] == [1, 2, 33]


def test_a_nan_stays_in_its_row_on_the_correct_device(cli):
    left = Tensor((1, 2, 33), "bfloat16", (*[1.0] * 33, *[math.nan] * 33))
    case = one_step("bmm", {"input": left, "mat2": Tensor((1, 33, 1), "bfloat16", (1.0,))})
    ran = replayed(cli, case, 0)
    assert (ran.status, ran.json["compared"]) == (0, 1)
    assert replayed(cli, case, 0, "--fault", "product_reads_next_row").status == 1
