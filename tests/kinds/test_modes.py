"""Autocast, second derivatives, unusual `out=` tensors, and writes and gradients within chains."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from npufuzz.common.model.target import TargetRequest
from npufuzz.worker.targets.eager import plugin as eager
from npufuzz_strategies.model.case import Case, Ref, Step, Tensor
from tests.kinds.support import found_and_replayed
from tests.support import needs_sim, one_step, write_case

pytestmark = needs_sim
SMALL = "--max-elements 64"
ONE = Tensor((1, 1), "float32", (1.0,))


def in_mode(case, mode):
    return case.with_step(replace(case.step, mode=mode))


@pytest.mark.parametrize(
    ("fault", "op", "mode"),
    [
        ("linear_backward_detaches", "linear", "second_derivative"),
        ("unary_ignores_out_dtype", "exp", "cast_out"),
        ("addcmul_overwrites_factor", "addcmul", "aliased_out"),
    ],
)
def test_a_fault_of_a_mode_is_one_tiny_finding(cli, fault, op, mode):
    finding, case = found_and_replayed(cli, fault, f"--op {op} --max-cases 400 {SMALL}")
    assert (finding["elements"], case["steps"][0]["mode"]) == (1, mode)


def test_an_op_that_autocast_forgets_is_found(cli):
    options = f"--op scaled_dot_product_attention --max-cases 300 {SMALL}"
    finding, case = found_and_replayed(cli, "autocast_skips_attention", options, kind="error")
    assert finding["elements"] == 1
    assert "needs     autocast\n" in cli("show", finding["id"]).out
    assert len({tensor["dtype"] for tensor in case["tensors"].values()}) == 2


def test_a_gradient_that_skips_a_write_through_a_view_is_one_finding(cli):
    options = f"--op mul,slice,select,tanh --dtype float32 --chains 1 --max-cases 96 {SMALL}"
    finding, case = found_and_replayed(cli, "view_write_gradient_lost", options)
    assert finding["kind"] == "wrong_gradient"
    assert [step.get("variant") for step in case["steps"]][-2:] == ["inplace", "backward"]


def test_a_write_through_a_view_of_an_input_may_change_that_input(cli):
    steps = (
        Step("select", (Ref("x"), 0, 0), results=("row",)),
        Step("mul", (Ref("row"), 3), variant="inplace", results=("tripled",)),
        Step("sum", (Ref("x"),)),
    )
    path = write_case(Path("chain.json"), Case({"x": Tensor((2, 2), "float32", (1.5,))}, steps))
    assert cli("replay --target sim --json -", path).json["ops"]["sum"]["passed"] == 1


def test_the_cpu_is_not_held_to_the_autocast_lists_of_cards(cli):
    half = Tensor((3,), "float16", (1.0,))
    path = write_case(Path("exp.json"), in_mode(one_step("exp", {"x": half}), "autocast_float16"))
    counts = [cli(f"replay --target {t} --json -", path).json["ops"]["exp"] for t in ("sim", "cpu")]
    assert (counts[0]["passed"], counts[1]["unsupported"]) == (1, 1)


@pytest.mark.parametrize(("name", "held"), [("xpu", True), ("mps", False), ("hpu", False)])
def test_only_devices_with_cudas_lists_are_held_to_them(monkeypatch, name, held):
    # Opening them must not need the device.
    monkeypatch.setattr(torch, name, None, raising=False)
    monkeypatch.setattr(eager, "_warn_at_every_call", lambda: None)
    target = eager.DevicePlugin(name=name).open(TargetRequest(name=name))
    assert target.info.capabilities.autocast == held


@pytest.mark.parametrize("mode", ["second_derivative", "cast_out", "aliased_out"])
def test_a_mode_that_does_not_suit_its_step_is_named(cli, mode):
    path = write_case(Path("bad.json"), in_mode(one_step("exp", {"x": ONE}), mode))
    ran = cli("replay --target cpu", path)
    assert ran.status == 2
    assert f"the mode {mode} does not suit this step" in ran.out + ran.err


def test_a_chains_gradient_may_lose_the_tail_of_an_activation(cli):
    tensors = {
        "x": Tensor((8,), "float32", tuple(5.0 + n / 2 for n in range(8)), requires_grad=True),
        "grad": Tensor((8,), "float32", (1.0,)),
    }
    steps = (
        Step("neg", (Ref("x"),), results=("y",)),
        Step("sigmoid", (Ref("y"),), variant="backward", upstream=("grad",)),
    )
    path = write_case(Path("chain.json"), Case(tensors, steps))
    assert cli("replay --target sim --json -", path).json["ops"]["sigmoid"]["passed"] == 1


def test_a_large_second_derivative_of_lazy_zeros_is_judged(cli):
    x = Tensor((5000,), "float32", (2.0,))
    tensors = {"input": replace(x, requires_grad=True), "grad": x}
    case = one_step("abs", tensors, variant="backward", upstream=("grad",))
    path = write_case(Path("abs.json"), in_mode(case, "second_derivative"))
    assert cli("replay --target sim --json -", path).json["ops"]["abs"]["passed"] == 1
