"""With no wrong op, an audit changes nothing, and shows how the error grows."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import needs_sim

pytestmark = needs_sim
MODEL = Path(__file__).with_name("scripts") / "model.py"


@pytest.mark.parametrize("switch", ["single", "autocast", "fused"])
def test_a_correct_device_passes_and_the_scripts_results_stay_the_same(audit, switch):
    command = [sys.executable, "-m", "npufuzz", "sim", MODEL, "--", switch, "--json", "--x"]
    plain = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    ran, report = audit("", switch, "--json", "--x")
    assert (ran.status, report["findings"]) == (0, [])
    assert plain.startswith("hash") and plain in ran.out
    assert "no op that was checked is wrong" in ran.out
    assert (report["audit"]["steps"], report["audit"]["unchecked"]) == (3, [])
    assert {"native_layer_norm_backward", "native_dropout"} <= report["ops"].keys()
    assert ("_fused_adam" in report["ops"]) == (switch == "fused")
    distances = [each["device"] for each in report["audit"]["layers"]]
    assert distances[0] == 0 and 0 < distances[-1] < (0.05 if switch == "autocast" else 1e-5)


def test_rounding_that_builds_up_is_plotted_and_never_blamed(audit):
    script = """
        class Step(torch.nn.Module):
            def forward(self, x):
                return x * 3.9 * (1 - x)

        class Scale(torch.nn.Module):
            def forward(self, x):
                return (x * 1e5) * 0

        torch.manual_seed(0)
        model = torch.nn.Sequential(*[Step() for _ in range(12)], Scale())
        model(torch.rand(500).half().to("npu"))
        torch.special.bessel_j0(torch.ones(2, device="npu"))
    """
    ran, report = audit(script=script)
    layers, marks = report["audit"]["layers"], report["audit"]["non_finite"]
    assert ran.status == 0 and [each["module"] for each in layers[:12]] == [*map(str, range(12))]
    for side in ("device", "cpu"):
        assert layers[0][side] < 1e-3 < 2e-2 < layers[11][side]
    assert [(each["kind"], each["module"]) for each in marks] == [("overflow", "12"), ("NaN", "12")]
    assert "first half-precision overflow: mul in 12" in ran.out
    assert "could not be checked (not in the catalogue): special_bessel_j0 ×1" in ran.out


def test_a_part_of_a_model_keeps_its_path_and_a_masks_infinity_is_not_marked(audit):
    script = """
        layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        model = torch.nn.ModuleDict({"encoder": layer}).to("npu")
        mask = torch.nn.Transformer.generate_square_subsequent_mask(4, device="npu")
        mask[0] = -torch.inf
        with torch.inference_mode():
            model["encoder"](torch.randn(2, 4, 8, device="npu"), mask)
    """
    ran, report = audit(script=script)
    assert ran.status == 0 and report["audit"]["non_finite"] == []
    assert report["audit"]["layers"][-1]["module"] == "encoder.norm2"
    assert 0 < report["audit"]["layers"][-1]["cpu"] < 1e-5


def test_later_steps_are_sampled_unless_every_call_is_asked_for(audit):
    script = """
        model = torch.nn.Tanh()
        x = torch.ones(4, device="npu")
        for _ in range(3000):
            model(x)
    """
    sampled, every = (audit(flag, script=script)[1]["audit"] for flag in ("", "--every-call"))
    assert sampled["checks"] < 2000 < every["checks"] == every["calls"] == sampled["calls"]


def test_the_worker_takes_over_the_scripts_precision(audit):
    script = """
        torch.npu.matmul.allow_hf32 = True
        model = torch.nn.Linear(64, 64).to("npu")
        model(x := torch.randn(64, 64, device="npu"))
        torch.npu.conv.allow_hf32 = False
        model(x)
    """
    ran, report = audit(script=script)
    assert ran.status == 0 and report["by_target"]["sim"]["settings"]["matmul_hf32"] == "true"
    assert "the script changed conv_hf32 after its first op" in report["notes"][0]


def test_a_data_loaders_processes_are_left_alone_and_no_values_stay_behind(audit, monkeypatch):
    (scratch := Path("scratch").resolve()).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    script = """
        for batch in torch.utils.data.DataLoader(torch.ones(6, 3), 2, num_workers=1):
            batch.to("npu").exp()
    """
    ran, report = audit(script=script)
    assert ran.status == 0 and report["ops"]["exp"]["passed"] == 3
    assert not [*scratch.glob("npufuzz-*/board")]


@pytest.mark.parametrize(
    ("options", "script", "cause"),
    [
        ("", "torch.ones(2).exp()", "the script ran no op on a device"),
        ("", "torch.ones(2, device='npu'); 1 / 0", "exited with status 1; its last op was ones"),
        ("--module nothing", "torch.ones(2, device='npu')", "nothing was compared"),
        ("--import absent", "", "cannot import absent"),
    ],
)
def test_a_run_that_checked_too_little_is_not_green(audit, options, script, cause):
    ran, report = audit(options, script=script)
    assert ran.status == report["exit_status"] == 2 and cause in ran.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--steps", "3-1", MODEL], "--steps takes numbers from 0"),
        (["--target", "openvino", MODEL], "one torch device"),
        (["absent.py"], "there is no script absent.py"),
        (["--json", MODEL, MODEL], "would write over"),
    ],
)
def test_bad_usage_is_refused_before_the_script_runs(cli, options, cause):
    ran = cli("audit", *options)
    assert (ran.status, ran.out) == (2, "") and cause in ran.err


def test_the_script_is_the_main_module_as_under_python(audit):
    script = """
        import atexit, os, pickle, sys

        class Net(torch.nn.Tanh):
            pass

        Net()(torch.ones(2, device="npu"))
        os.chdir("..")
        atexit.register(lambda: print(sys.argv, os.path.exists(__file__), bool(pickle.dumps(Net))))
    """
    assert "['script.py'] True True" in audit(script=script)[0].out


def test_resizing_is_checked(audit):
    script = """
        resize, x = torch.nn.functional.interpolate, torch.randn(1, 2, 5, 7, device="npu")
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic"):
            resize(x, scale_factor=(2, 1.7), mode=mode)
            resize(x, (3, 9), mode=mode)
        resize(x, (3, 9), mode="bilinear", antialias=True)
        resize(x[0], scale_factor=2, mode="linear", align_corners=True)
        resize(x[None], scale_factor=2, mode="trilinear")
    """
    ran, report = audit(script=script)
    assert (ran.status, report["audit"]["unchecked"]) == (0, [])


def test_an_index_out_of_range_that_the_device_lets_through_is_pointed_out(audit):
    script = """
        table = torch.nn.Embedding(50, 3).to("npu")
        for token in (1, 50, 51):
            table(torch.tensor([token]).to("npu"))
    """
    ran, report = audit("--fault embedding_index_unchecked", script=script)
    (note,) = report["notes"]
    assert ran.status == 0 and "out of range" in note and "in Embedding, at step 1" in note


def test_a_script_that_ends_abruptly_still_has_its_calls_counted(audit):
    script = """
        import os
        model, x = torch.nn.Tanh(), torch.special.bessel_j0(torch.ones(2, device="npu"))
        model(model(model(x)))
        os._exit(0)
    """
    counts = audit(script=script)[1]["audit"]
    assert (counts["steps"], len(counts["unchecked"])) == (3, 1) and counts["calls"] >= 4


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_a_default_dtype_is_no_wrong_dtype(audit, dtype):
    script = f"""
        torch.set_default_dtype(torch.{dtype})
        n = torch.arange(1, 300, device="npu")
        n / 7, n * 0.3, n.sqrt(), 1e4**n, n > 256.5, torch.where(n > 2, 0.1, 0.2)
        torch.linspace(0, 1, 4, device="npu"), torch.rand(3, device="npu")
        torch.full((2,), 0.1, device="npu"), torch.arange(0, 1, 0.1, device="npu")
    """
    ran, report = audit(script=script)
    assert report["ops"]["linspace"]["passed"] == report["ops"]["full"]["passed"] == 1
    assert (ran.status, report["findings"]) == (0, [])


def test_a_fault_of_the_oracle_is_not_blamed_on_the_cpu(audit):
    Path("broken.py").write_text(
        "from npufuzz.worker.oracle.piecewise import Piecewise\n"
        "Piecewise.result = lambda *args, **kwargs: 1 / 0"
    )
    ran, report = audit("--import broken.py", script="torch.ones(2, device='npu').exp()")
    assert ran.status == 3 and "ZeroDivisionError" in ran.err
    assert "the CPU rejects" not in str(report["audit"]["unchecked"])
