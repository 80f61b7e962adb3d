"""An audit names the wrong op, its module, its line and its step, and shrinks it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import needs_sim

pytestmark = needs_sim
MODEL = Path(__file__).with_name("scripts") / "model.py"
BLOCK_LINE = next(n for n, s in enumerate(MODEL.read_text().splitlines(), 1) if "block's" in s)


def places(report):
    return [(f["op"], f["module"], f["phase"], f["step"]) for f in report["findings"]]


def test_one_bug_in_every_layer_is_one_finding_at_its_first_place(audit, cli):
    ran, report = audit(addmm="biased_if_wide")
    (finding,) = report["findings"]
    assert (ran.status, places(report)) == (1, [("addmm", "layers.0.down", "forward", 0)])
    assert finding["source"] == f"{MODEL}:{BLOCK_LINE}"
    assert finding["modules"] == [f"layers.{n}.down" for n in range(3)]
    assert (finding["elements"], finding["user_values"]) == (33, 0)
    assert "addmm in layers.0.down, at step 0" in ran.out
    assert cli("replay --target sim --import plant.py").status == 1
    assert cli("replay --target sim").status == 0

    cli("accept --all --reason known")
    ran, report = audit(addmm="biased_if_wide")
    assert ran.status == 0 and places(report) == [("addmm", "layers.0.down", "forward", 0)]
    assert "no op that was checked is wrong" not in ran.out


def test_the_first_wrong_op_comes_first_in_any_pass_and_on_any_thread(audit):
    faults = {"sqrt": "biased", "tanh_backward": "biased", "_log_softmax": "biased"}
    _, report = audit("", "thread", **faults)
    assert places(report) == [
        ("log_softmax", None, "forward", 0),
        ("tanh_backward", "layers.2", "backward", 0),
        ("sqrt", "embed", "optimiser", 0),
    ]
    assert report["findings"][1]["source"].endswith(f"model.py:{BLOCK_LINE}")


def test_an_item_of_an_optimisers_list_is_blamed_on_its_parameters_module(audit):
    _, report = audit(_foreach_div="biased_in_a_late_item")
    assert places(report) == [("_foreach_div", "layers.0.down", "optimiser", 0)]


def test_a_bug_that_needs_a_real_value_keeps_that_one_and_says_so(audit):
    ran, report = audit("--html r.html", "outlier", tanh="on_one_value")
    (finding,) = report["findings"]
    assert places(report) == [("tanh", "layers.1", "forward", 2)]
    assert (finding["elements"], finding["user_values"]) == (1, 1)
    assert "1 value of your weights or data" in ran.out
    (stored,) = Path("corpus").glob("*.json")
    assert "it holds 1 value of the audited script" in stored.read_text()


def test_a_stored_case_goes_on_saying_that_it_holds_the_users_values(audit, cli):
    script = 'torch.tensor([3e9, 1234.5678]).to("npu").tanh()'
    for _ in range(2):
        ran, report = audit(script=script, tanh="on_one_value")
        assert report["findings"][0]["user_values"] == 1 and "1 value of your weights" in ran.out
    assert cli("replay --target sim --import plant.py").out.count("it holds 1 value") == 1


def test_a_large_call_that_needs_a_real_value_is_cut_down_around_it(audit):
    script = """
        x = torch.rand(3000, 1000) * 1e12 + 2000
        x[2345, 678] = 1234.5678
        x.to("npu").tanh()
    """
    (finding,) = audit(script=script, tanh="on_one_value")[1]["findings"]
    assert (finding["elements"], finding["user_values"]) == (1, 1)


def test_the_format_that_an_earlier_op_left_is_kept(audit):
    script = """
        import torch_npu
        torch.npu.config.allow_internal_format = True
        x = torch_npu.npu_format_cast(torch.randn(20, 40).half().to("npu"), 29)
        x.exp()
    """
    (finding,) = audit(script=script, exp="on_a_format")[1]["findings"]
    assert finding["op"] == "exp" and "FRACTAL_NZ" in " ".join(finding["needs"])


def test_an_earlier_call_that_a_failure_needs_is_in_its_case(audit):
    script = 'x = torch.randn(4, 6, device="npu"); x.exp(); x.sigmoid(); (x + 1).cos(); x.exp()'
    (finding,) = audit(script=script, sigmoid="remembered", exp="after_a_sigmoid")[1]["findings"]
    assert [step["op"] for step in finding["case"]["steps"]] == ["sigmoid", "exp"]
    assert finding["source"] == "script.py:2" and finding["flaky_rate"] is None


def test_one_wrong_row_of_a_large_gradient_is_found(audit):
    script = """
        table = torch.nn.Embedding(40_000, 256).to("npu")
        table(torch.randint(40_000, (64,)).to("npu")).square().sum().backward()
    """
    _, report = audit(script=script, embedding_dense_backward="in_one_row")
    assert places(report) == [("embedding_dense_backward", "Embedding", "backward", 0)]


def test_a_backward_kernel_with_saved_statistics_is_checked_and_named(audit):
    script = """
        model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 3), torch.nn.BatchNorm2d(3)).to("npu")
        model(torch.randn(2, 2, 6, 6, device="npu")).relu().sum().backward()
    """
    _, report = audit(script=script, native_batch_norm_backward="biased_gradient")
    assert places(report) == [("native_batch_norm_backward", "1", "backward", 0)]
    assert report["findings"][0]["kind"] == "wrong_value"


def test_a_fused_op_is_checked_against_its_reference(audit):
    Path("fused.py").write_text(
        "import torch_npu\nright = torch_npu.npu_rms_norm\n"
        "torch_npu.npu_rms_norm = lambda x, gamma, epsilon=0: right(x, gamma, 0.5)\n"
    )
    script = """
        import torch_npu
        x = torch.randn(4, 32, device="npu")
        torch_npu.npu_swiglu(x, -1)
        torch_npu.npu_rms_norm(x, x[0], 1e-5)
    """
    _, report = audit("--import fused.py", script=script)
    assert [(f["op"], f["source"]) for f in report["findings"]] == [("npu_rms_norm", "script.py:6")]
    assert report["ops"]["npu_swiglu"]["passed"] == 1


@pytest.mark.parametrize(
    ("fault", "kind", "ending"),
    [
        ("aborts", "crash", "died (Aborted)"),
        ("hangs", "hang", "hung"),
        ("raises", "error", "exited with status 1"),
    ],
)
def test_a_script_that_ends_badly_has_its_last_op_named_and_keeps_what_was_found(
    audit, fault, kind, ending
):
    ran, report = audit("--case-timeout 1", tanh="biased", _log_softmax=fault)
    assert [(f["op"], f["kind"]) for f in report["findings"]] == [
        ("tanh", "wrong_value"),
        ("log_softmax", kind),
    ]
    assert ran.status == 1 and f"the script {ending}; its last op was _log_softmax" in ran.err


def test_a_changed_input_is_a_finding(audit):
    script = 'torch.randn(8, device="npu").cos()'
    (finding,) = audit(script=script, cos="changes_its_input")[1]["findings"]
    assert (finding["op"], finding["kind"]) == ("cos", "input_changed")


def test_steps_and_modules_can_be_chosen(audit):
    _, report = audit("--steps 1- --module *.1", addmm="biased_if_wide")
    assert places(report) == [("addmm", "layers.1.down", "forward", 1)]
    assert report["findings"][0]["modules"] == ["layers.1.down"]


def test_ctrl_c_stops_the_script_and_its_findings_are_still_shrunk(audit):
    audit(script="", tanh="biased")
    Path("script.py").write_text(
        "import os, signal, time, torch\ntorch.randn(50, device='npu').tanh()\n"
        "time.sleep(6); os.killpg(0, signal.SIGINT); time.sleep(60)"
    )
    command = "-m npufuzz audit --target sim --import plant.py script.py"
    ran = subprocess.run(
        [sys.executable, *command.split()], capture_output=True, text=True, start_new_session=True
    )
    assert ran.returncode == 130 and "tanh(float32[])" in ran.stdout


def test_a_program_can_audit_a_part_of_itself(audit, cli):
    audit(script="", exp="biased", cos="biased")
    Path("program.py").write_text(
        "import torch, npufuzz\nx = torch.randn(9, device='npu')\nx.cos()\n"
        "with npufuzz.audit(corpus='found') as audited:\n    x.exp()\nx.cos()\n"
        "print('got', audited.exit_status, [(f['op'], f['source']) for f in audited.findings])"
    )
    command = [sys.executable, "-m", "npufuzz", "sim", "--import", "plant.py", "program.py"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert "got 1 [('exp', 'program.py:5')]" in ran.stdout, ran.stderr
    assert len([*Path("found").glob("exp-*.json")]) == 1


def test_a_failure_that_is_saved_as_it_was_seen_has_no_token_as_a_number(audit):
    script = """
        import faults
        faults.plant(masked_fill="biased")
        x = torch.ones(3, device="npu")
        x.masked_fill(x > 0, 48213)
    """
    (finding,) = audit("--html r.html", script=script)[1]["findings"]
    assert finding["op"] == "masked_fill" and finding["flaky_rate"] == 0
    files = [*Path("corpus").glob("*.json"), Path("r.json"), Path("r.html")]
    assert not any("48213" in each.read_text() for each in files)
