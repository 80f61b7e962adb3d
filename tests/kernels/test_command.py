"""`npufuzz kernel`, and a kernel's file in the other commands."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SOFTMAX = """\
import torch


def kernel(x):
    e = x.exp()
    return e / e.sum(-1, keepdim=True)


def reference(x):
    return x.softmax(-1)


def examples():
    return [(torch.randn(4, 8),)]
"""
KERNELBENCH = """\
import torch


class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, 5)

    def forward(self, x):
        return self.linear(x).relu()


class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fused = torch.nn.Linear(width, 5)

    def forward(self, x):
        return (x{} @ self.fused.weight.T + self.fused.bias).relu()


def get_inputs():
    return [torch.rand(16, 12)]


def get_init_inputs():
    return [12]
"""
QUICK = "--target cpu --seed 1 --max-cases 150"


def run_python(text):
    Path("script.py").write_text(text)
    return subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)


def test_a_finding_is_reported_replayed_and_scripted_with_the_same_file(cli):
    Path("softmax.py").write_text(SOFTMAX)
    ran = cli(f"kernel softmax.py {QUICK} --json r.json --html r.html")
    report = json.loads(Path("r.json").read_text())
    found = report["findings"][0]
    assert (ran.status, found["op"], found["elements"]) == (1, "kernel.softmax", 1)
    assert report["limits"]["kernel.softmax"] in ran.out
    assert "def kernel(x)" in Path("r.html").read_text()
    replay = f"replay {found['path']} --target cpu --import softmax.py"
    assert f"npufuzz {replay}" in ran.out
    assert cli(replay).status == 1
    script = cli(f"show {found['id']} --script --import softmax.py").out
    assert "import npufuzz" not in script
    assert "AssertionError" in run_python(script).stderr
    without = cli("replay --target cpu")
    assert (without.status, "give --import" in without.out) == (2, True)
    Path("softmax.py").write_text(
        SOFTMAX.replace("x.exp()", "(x.double() - x.max()).exp().to(x.dtype)")
    )
    assert cli(replay).status == 0


def test_a_file_in_kernelbenchs_form_is_tested_beyond_its_positive_inputs(cli):
    Path("1_Linear-ReLU.py").write_text(KERNELBENCH.format(""))
    assert cli(f"kernel 1_Linear-ReLU.py {QUICK}").status == 0
    Path("1_Linear-ReLU.py").write_text(KERNELBENCH.format(".abs()"))
    ran = cli(f"kernel 1_Linear-ReLU.py {QUICK} --json")
    assert ran.status == 1
    script = cli(f"show {ran.findings[0]['id']} --script --import 1_Linear-ReLU.py").out
    assert "AssertionError: expected" in run_python(script).stderr


def test_with_no_target_a_kernel_runs_on_the_cpu_and_on_sim_it_gets_no_format(cli):
    Path("same.py").write_text(SOFTMAX + "kernel = reference\n")
    assert cli("kernel same.py --max-cases 20 --json").json["targets"] == ["cpu"]
    ran = cli("kernel same.py --target sim --max-cases 100 --seed 1 --json")
    assert (ran.status, ran.json["by_target"]["sim"]["formats"]) == (0, {})


def test_a_triton_kernel_with_no_card_is_no_finding_and_no_pass(cli):
    Path("k.py").write_text(
        SOFTMAX + "import triton\n@triton.jit\ndef idle(x): pass\n"
        "def kernel(x): return idle[(1,)](x)\n"
    )
    ran = cli("kernel k.py --target cpu --max-cases 5 --json")
    assert (ran.status, ran.findings) == (2, [])
    assert "--target triton" in ran.json["notes"][0]


def test_a_report_is_a_baseline_for_the_kernels_next_version(cli):
    Path("k.py").write_text(SOFTMAX + "kernel = reference\n")
    assert cli("kernel k.py --target cpu --max-cases 40 --json old.json").status == 0
    Path("k.py").write_text(SOFTMAX + "kernel = lambda x: reference(x) * 2\n")
    ran = cli("kernel k.py --baseline old.json --json")
    assert ran.status == 1
    assert ran.json["by_target"]["cpu"]["baseline"]


def test_a_flag_allows_more_error(cli):
    Path("off.py").write_text(SOFTMAX + "kernel = lambda x: reference(x) * 1.01\n")
    assert cli(f"kernel off.py {QUICK} --rtol 0.05 --atol 0.05").status == 0
    assert cli(f"kernel off.py {QUICK}").status == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "there is no Python file k.py"),
        ("def kernel(): ...\ndef reference(): ...", "k.py lacks examples"),
        ("class Model: ...\ndef get_inputs(): ...", "lacks ModelNew, get_init_inputs"),
        ("import nothing_here", "cannot import k.py: ModuleNotFoundError"),
        (SOFTMAX + "def examples(): return 1 / 0", "examples of k: ZeroDivisionError"),
        (SOFTMAX + "limits = {'size': {}}", "did you mean sizes"),
    ],
)
def test_a_bad_file_is_a_usage_error_that_names_the_cause(cli, text, message):
    if text is not None:
        Path("k.py").write_text(text)
    ran = cli(f"kernel k.py {QUICK}")
    assert (ran.status, message in ran.err) == (2, True), ran.err


def test_an_op_takes_a_tolerance_or_a_derived_bound(cli):
    Path("ops.py").write_text(
        "import torch\n"
        "from npufuzz_strategies import Policy, call, op, tensor\n"
        "def one(draw): return call(tensor(draw.size(least=1, most=64), within=(-4, 4)))\n"
        "def off(x): return x.tanh() * 1.01\n"
        "def by_logsumexp(x): return (x - x.logsumexp(0)).exp()\n"
        "op(off, name='strict', reference=torch.tanh)(one)\n"
        "op(off, name='lenient', reference=torch.tanh, rtol=0.05, atol=0.05)(one)\n"
        "op(by_logsumexp, reference=lambda x: x.softmax(0), policy=Policy(derived=True))(one)\n"
    )
    ran = cli(f"fuzz --import ops.py --op strict,lenient,by_logsumexp {QUICK} --json")
    assert {each["op"] for each in ran.findings} == {"strict"}


def test_a_variable_that_the_users_file_sets_reaches_every_worker(cli):
    Path("early.py").write_text(
        "import os, sys, torch\n"
        "from npufuzz_strategies import call, op, tensor\n"
        "assert 'triton' not in sys.modules\n"
        "def dies(x): return os.abort() if len(x) == 3 else -x\n"
        "op(dies, reference=torch.neg)(lambda draw: call(tensor(draw.size(most=5))))\n"
    )
    ran = cli(f"fuzz --import early.py --op dies {QUICK} --json")
    assert ([each["kind"] for each in ran.findings], ran.json["problems"]) == (["crash"], [])
