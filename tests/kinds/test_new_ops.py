"""Ops that training loops call around their layers: a planted fault, and an audit of them."""

import json
from pathlib import Path

from tests.kinds.support import found_and_replayed
from tests.support import needs_sim

pytestmark = needs_sim
UNSCALE = "_amp_foreach_non_finite_check_and_unscale"
TRAINING = """
import torch

torch.manual_seed(0)
layers = torch.nn.Conv2d(2, 3, 3), torch.nn.BatchNorm2d(3), torch.nn.PReLU(3)
model = torch.nn.Sequential(*layers).to("npu")
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
scaler = torch.amp.GradScaler("npu", growth_interval=2)
mask = torch.ones(4, 4, dtype=torch.bool).tril(-1).to("npu")
for overflows in (False, False, True):
    x = model(torch.randn(2, 2, 6, 6, device="npu"))
    scores = torch.ops.aten._safe_softmax(x.masked_fill(~mask, -torch.inf), -1)
    experts = scores.argmax(-1).int()
    assert torch.equal(experts.histc(4, 0, 3).sum(), torch.tensor(experts.numel(), device="npu"))
    scaler.scale((scores * x).mean()).backward()
    if overflows:
        model[0].bias.grad[1] = torch.inf
    scaler.step(optimiser)
    scaler.update()
    optimiser.zero_grad()
assert scaler.get_scale() == 2**16
assert torch.ones(1000).bfloat16().to("npu").histc(1).item() == 1000
"""
TWO_DTYPES = """
import torch

found, scale = torch.zeros((), device="npu"), torch.ones((), device="npu")
for gradient in torch.tensor([torch.inf]).bfloat16(), torch.ones(3):
    torch._amp_foreach_non_finite_check_and_unscale_([gradient.to("npu")], found, scale)
"""


def audited(cli, script, options=""):
    Path("script.py").write_text(script)
    ran = cli(f"audit --target sim --json report.json {options} script.py")
    return ran, json.loads(Path("report.json").read_text())


def test_a_cleared_overflow_flag_is_found_and_replayed(cli):
    options = f"--op {UNSCALE} --max-cases 100 --max-elements 64"
    finding, case = found_and_replayed(cli, "unscale_clears_found_inf", options)
    assert (finding["kind"], finding["severity"]) == ("wrong_value", "major")
    assert case["tensors"]["found_inf"]["values"] == [1]


def test_an_audit_checks_every_op_of_a_scaled_training_loop(cli):
    ran, report = audited(cli, TRAINING, "--every-call")
    assert (ran.status, report["audit"]["unchecked"]) == (0, []), ran.out
    new = {
        UNSCALE,
        "_amp_update_scale",
        "_prelu_kernel_backward",
        "_safe_softmax",
        "histc",
        "equal",
    }
    assert new <= {name for name, counts in report["ops"].items() if counts["passed"]}


def test_an_audit_finds_a_cleared_overflow_flag(cli):
    ran, report = audited(cli, TWO_DTYPES, "--fault unscale_clears_found_inf")
    assert ran.status == 1, ran.out
    assert [each["op"] for each in report["findings"]] == [UNSCALE]
