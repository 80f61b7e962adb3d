"""`capture` and `fuzz --from`, through the command line."""

import json
from pathlib import Path

from npufuzz.parent.importers.captures.capture_file import read_calls
from tests.support import ROOT, needs_sim

SCRIPTS = Path(__file__).with_name("scripts")
CAPTURE = ROOT / "tests/samples/capture-1/tiny_model.json"
DUMP = Path(__file__).with_name("dump.json")
FUZZ = "fuzz --target sim --seed 1 --workers 1 --json -"
pytestmark = needs_sim


def test_a_script_that_dies_on_the_device_leaves_its_calls(cli):
    ran = cli("capture --target sim --out c.json", SCRIPTS / "tiny_model.py", "--", "npu", "abort")
    assert ran.status == 134 and "its calls until then are kept" in ran.err
    calls = read_calls(Path("c.json"))
    assert [call.count for call in calls if call.name == "F.linear"] == [3, 3]
    assert calls[-1].name == "aten::special_bessel_j0"
    # Weights are initialised on the host, which is not the device's work.
    assert not any("uniform" in call.name for call in calls)


def test_faults_in_a_models_calls_are_traced_to_their_ops_and_shrunk(cli):
    faults = ["--fault", "nll_mean_counts_ignored", "--import", SCRIPTS / "model_faults.py"]
    report = cli(f"{FUZZ} --max-cases 40 --from", CAPTURE, *faults).json
    found = {each["op"]: each["elements"] for each in report["findings"]}
    assert found == {"cross_entropy": 4, "convolution": 2}
    assert "not covered (not in the catalogue): aten::special_bessel_j0 ×1" in report["notes"]


def test_a_fault_that_the_model_just_misses_is_found_near_its_calls(cli):
    options = "--op cross_entropy,nll_loss --max-elements 4096 --fault nll_mean_ignores_weights"
    report = cli(f"{FUZZ} --max-cases 160 {options} --from", DUMP).json
    assert "the model's own calls: 2 passed" in report["notes"]
    assert any(note.startswith("cut down to fit --max-elements") for note in report["notes"])
    assert [(each["op"], "weight" in each["call"]) for each in report["findings"]] == [
        ("cross_entropy", True)
    ]


def test_a_correct_device_passes_the_same_cases_with_any_number_of_workers(cli):
    one, two = (cli(f"{FUZZ} --max-cases 250 --workers {n} --from", DUMP).json for n in (1, 2))
    assert (one["exit_status"], one["cases"]) == (0, 250) and one["compared"] > 240
    assert (one["ops"], one["signatures"]) == (two["ops"], two["signatures"])


def test_another_dtype_casts_the_models_calls(cli):
    # The device takes the dump's float16, and has no matmul for float64.
    report = cli(f"{FUZZ} --max-cases 2 --op linear --dtype float64 --from", DUMP).json
    assert "the model's own calls: 2 unsupported" in report["notes"]


def test_a_capture_that_tests_nothing_is_not_green(cli):
    call = {"name": "os.system", "args": ["touch ran"]}
    Path("c.json").write_text(json.dumps({"format_version": 1, "calls": [call]}))
    ran = cli(f"{FUZZ} --from c.json")
    assert ran.status == 2 and "none of the captured calls can run" in ran.err
    assert not Path("ran").exists()


def test_a_convolution_without_a_bias_is_traced_to_its_kernel_too(cli):
    image, weight = (
        {"dtype": "float32", "shape": shape, "range": [-1, 1]}
        for shape in ([1, 1, 2, 2], [1, 1, 1, 1])
    )
    call = {"name": "F.conv2d", "args": [image, weight, None, 2]}
    Path("c.json").write_text(json.dumps({"format_version": 1, "calls": [call]}))
    report = cli(f"{FUZZ} --max-cases 1 --from c.json --import", SCRIPTS / "model_faults.py").json
    assert [each["op"] for each in report["findings"]] == ["convolution"]


def test_calls_that_a_limit_left_unrun_are_not_green(cli):
    ran = cli(f"{FUZZ} --max-cases 3 --from", DUMP)
    assert ran.status == 2 and "did not run: give --max-cases" in ran.err


def test_shards_share_the_models_calls_and_the_cases_near_them(cli):
    reports = [cli(f"{FUZZ} --max-cases 60 --shard {n}/2 --from", DUMP).json for n in (1, 2)]
    own = [note for each in reports for note in each["notes"] if "own calls" in note]
    whole = cli(f"{FUZZ} --max-cases 60 --from", DUMP).json
    (all_calls,) = (note for note in whole["notes"] if "own calls" in note)
    assert sum(int(note.split()[4]) for note in own) == int(all_calls.split()[4])
    assert [each["exit_status"] for each in reports] == [0, 0]
    assert sum(each["cases"] for each in reports) == 60
