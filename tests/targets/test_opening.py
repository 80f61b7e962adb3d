import pytest

from tests.support import needs_sim, plugin

QUICK = "--max-cases 64 --max-elements 64 --seed 1 --json -"


@pytest.mark.parametrize(
    ("source", "target", "cure"),
    [
        ("raise ImportError('libhccl.so: cannot open shared object file')", "", "set_env.sh"),
        ("raise RuntimeError('Two accelerators cannot be used')", "--target npu", "CPU build"),
    ],
)
def test_a_broken_torch_npu_never_falls_back(cli, tmp_path, monkeypatch, source, target, cure):
    (tmp_path / "torch_npu.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    ran = cli(f"fuzz {target} {QUICK}")
    assert (ran.status, ran.json["targets"]) == (2, [])
    assert cure in ran.err


def test_npu_without_torch_npu_says_what_to_install(cli):
    ran = cli("fuzz --target npu")
    assert ran.status == 2
    assert "torch_npu is not installed" in ran.err


@needs_sim
def test_with_no_accelerator_the_target_is_sim_said_plainly(cli):
    ran = cli(f"fuzz --op abs {QUICK}")
    assert (ran.status, ran.json["targets"], ran.json["simulated"]) == (0, ["sim"], True)
    assert "no accelerator was found" in ran.err


@needs_sim
def test_the_npu_adapter_applies_and_records_settings(cli):
    options = "--target-option matmul_hf32=true --import"
    ran = cli(f"fuzz --target npu:0 --op linear {QUICK} {options}", plugin("npu_without_card"))
    target = ran.json["by_target"]["npu:0"]
    assert ran.status == 0
    assert target["settings"]["matmul_hf32"] == "true"
    assert target["settings"]["jit_compile"] == "false"
    assert "cann" in target["versions"]
    assert target["formats"]


@needs_sim
def test_a_card_that_is_not_there(cli):
    ran = cli("fuzz --target npu:5 --import", plugin("npu_without_card"))
    assert ran.status == 2
    assert "there is no npu:5" in ran.err


@needs_sim
def test_a_young_back_end_gets_one_line_for_each_gap(cli):
    ran = cli(f"fuzz --target npu --op abs {QUICK} --import", plugin("young_back_end"))
    fallback, dtype, views = ran.json["notes"]
    assert "no fallback detector" in fallback
    assert "lacks the dtype int16" in dtype
    assert "lacks the view layout" in views
    # A second derivative needs views.
    assert ran.status == 0 and ran.json["compared"] >= 60


@needs_sim
def test_a_format_that_is_never_given_is_not_green(cli):
    options = "--target-option allow_internal_format=false --format NC1HWC0 --format ND"
    ran = cli(f"fuzz --target sim --op abs {options} {QUICK}")
    assert ran.status == 2
    assert "NC1HWC0" not in ran.json["by_target"]["sim"]["formats"]
    assert "lacks the storage format NC1HWC0" in ran.err


@needs_sim
def test_fallback_is_remembered_after_its_only_warning(cli):
    options = "--target-option fallback=_log_softmax --workers 1"
    ran = cli(f"fuzz --target sim --op log_softmax,cross_entropy,abs {options} {QUICK}")
    ops = ran.json["ops"]
    assert ops["cross_entropy"]["fallback"] > 10 and ops["log_softmax"]["fallback"] > 10
    assert ops["log_softmax"]["passed"] == ops["abs"]["fallback"] == 0


@needs_sim
@pytest.mark.parametrize("chip", ["Ascend910B4", "Ascend910A"])
def test_a_chips_legitimate_numerics_raise_no_alarm(cli, chip):
    options = f"--target-option chip={chip} --max-cases 760 --max-elements 512"
    ran = cli(f"fuzz --target sim --seed 7 {options} --json")
    assert (ran.status, ran.findings) == (0, [])
    assert ran.json["compared"] > 680
