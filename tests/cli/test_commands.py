import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from npufuzz.parent.corpus.store import Corpus
from npufuzz.sim import FAULTS
from npufuzz_strategies.registry import catalogue
from tests.support import NPUFUZZ, ROOT, needs_sim, plugin, shipped_corpus

SMALL = "--op nll_loss --max-cases 600 --max-elements 64 --workers 1"
FIRST, SECOND = "--fault nll_mean_ignores_weights", "--fault nll_mean_counts_ignored"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "npufuzz", "fuzz", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "typer" in imported and "Search for mismatches" in ran.stdout
    assert not imported & {"torch", "numpy", "hypothesis"}


@needs_sim
def test_accepted_bugs_stay_green_new_ones_turn_red_and_fixes_are_told(cli):
    (known,) = cli(f"fuzz {FIRST} {SMALL} --seed 9 --json").findings
    assert cli(f"smoke {FIRST} {SMALL}").status == 1
    assert cli("accept --reason", "ticket 12", known["id"][:5]).status == 0
    before = {path: path.read_bytes() for path in Path("corpus").iterdir()}

    green = cli(f"smoke {FIRST} {SMALL}")
    assert green.status == 0
    assert "accepted: nll_loss wrong value" in green.out and "ticket 12" in green.out

    red = cli(f"smoke {FIRST} {SECOND} {SMALL} --out new --json")
    assert red.status == 1
    assert [(f["accepted"], Path(f["path"]).parent.name) for f in red.findings] == [
        (False, "new"),
        (True, "corpus"),
    ]

    fixed = cli(f"smoke --target sim {SMALL}")
    assert fixed.status == 0
    assert f"fixed: nll_loss {known['id']} now passes" in fixed.out
    assert before == {path: path.read_bytes() for path in Path("corpus").iterdir()}


@needs_sim
def test_an_acceptance_for_another_chip_does_not_count(cli):
    cli(f"fuzz {FIRST} {SMALL} --seed 9")
    cli("accept --all --reason old --device Ascend910A*")
    red = cli(f"replay {FIRST}")
    assert red.status == 1
    assert "is accepted only for target 'sim', device 'Ascend910A*'" in red.out
    assert cli(f"replay {FIRST} --target-option chip=Ascend910A").status == 0


@needs_sim
def test_the_report_and_the_printed_replay_command(cli):
    ran = cli(f"fuzz {FIRST} {SMALL} --seed 9 --json out/report.json --corpus", "my cases")
    report = json.loads(Path("out/report.json").read_text())
    assert report.keys() >= {"schema_version", "targets", "seed", "elapsed_s", "fuzz_s", "cases"}
    counts = report["ops"]["nll_loss"]
    assert sum(counts.values()) == report["cases"] == 600
    assert counts["passed"] + counts["failed"] == report["compared"]
    (finding,) = report["findings"]
    assert (finding["target"], finding["severity"], finding["elements"]) == ("sim", "major", 1)
    assert 0 < finding["found_at_s"] < report["elapsed_s"]
    assert "simulated" in ran.out.splitlines()[0] and "simulated" in ran.out.splitlines()[-1]

    printed = next(line for line in ran.out.splitlines() if line.startswith("  replay"))
    assert cli("", *shlex.split(printed)[2:]).status == 1
    assert "weight given" in cli("show", finding["id"], "--corpus", "my cases").out
    assert cli("show", finding["path"], "--json").json["id"] == finding["id"]


@needs_sim
def test_each_fault_has_a_shipped_case_that_is_red_with_it_alone(cli):
    corpus = ("--invalid-inputs", "--corpus", shipped_corpus())
    assert cli("replay --target sim", *corpus).status == 0
    files = Corpus(ROOT / "corpus").load().files
    shipped = {file.seen["sim"].faults: file.path for file in files if "sim" in file.seen}
    assert set(shipped) == {(name,) for name in FAULTS}
    for (fault,), path in shipped.items():
        # A copy, so that the whole corpus is not read each time.
        ran = cli(f"replay --invalid-inputs --fault {fault}", shutil.copy(path, "."))
        assert ran.status == 1, fault


def test_ops_lists_the_catalogue(cli):
    listed = {op["name"]: op for op in cli("ops --op *max* --json").json}
    assert list(listed) == sorted(name for name in catalogue() if "max" in name)
    assert listed["softmax"]["aten"] == ["_softmax"]
    assert {"input", "dim", "dtype"} == set(listed["softmax"]["arguments"])
    assert "losses" in cli("ops --op nll*").out


def test_doctor_says_what_works_and_why_not(cli):
    ran = cli("doctor --target cpu --target npu --json")
    cpu, npu = ran.json
    assert (ran.status, cpu["works"], npu["works"]) == (2, True, False)
    assert "torch_npu is not installed" in npu["problem"]


@needs_sim
def test_sim_runs_a_script_with_its_arguments_and_status(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import sys, torch\nprint(torch.ones(1).npu().device, sys.argv[1:])\nexit(7)")
    ran = subprocess.run([*NPUFUZZ, "sim", script, "--", "-v"], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (7, "npu:0 ['-v']\n")
    assert "simulated" in ran.stderr


def test_doctor_says_how_to_get_a_runtime(cli):
    ran = cli("doctor --target openvino --json - --import", plugin("no_runtimes"))
    assert "pip install '.[openvino]'" in ran.json[0]["problem"]
