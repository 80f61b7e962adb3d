"""Faults in the order of queued work."""

from pathlib import Path

import pytest

from tests.kinds.support import found_and_replayed, script_status
from tests.support import needs_sim

pytestmark = needs_sim

SMALL = "--max-elements 64 --chains 0"
FOUND_AS = {
    "upload_reads_freed_source": ("upload", {"source": "freed"}),
    "cat_ignores_current_stream": ("side_stream", {"kernel": "cat"}),
    "event_misses_download": ("download", {"wait": "event"}),
}
# As in the reports, and without npufuzz's ops.
REPORTED = """
import torch

sent = [torch.full((1,), float(n)).to("npu", non_blocking=True) for n in range(3)]
assert torch.cat(sent).tolist() == [0, 1, 2]

x = torch.zeros(1, device="npu")
with torch.npu.stream(torch.npu.Stream()):
    assert torch.cat([x.add_(3), x]).tolist() == [3, 3]

fetched, event = x.to("cpu", non_blocking=True), torch.npu.Event()
event.record()
event.synchronize()
assert fetched.tolist() == [3]
"""


@pytest.mark.parametrize("fault", FOUND_AS)
def test_it_is_found_and_shrunk(cli, fault):
    op, options = FOUND_AS[fault]
    finding, case = found_and_replayed(cli, fault, f"--op {op} --max-cases 48 {SMALL}")
    (step,) = case["steps"]
    assert (finding["kind"], finding["elements"], step["op"]) == ("wrong_value", 1, op)
    assert {key: value.removeprefix("reused_") for key, value in step["kwargs"].items()} == options


def test_a_module_that_frees_its_sources_is_the_same_finding(cli):
    options = f"--op upload,lifecycle.module --max-cases 96 {SMALL} --seed 1 --workers 1 --json"
    ran = cli(f"fuzz --target sim --fault upload_reads_freed_source {options}")
    assert ran.json["ops"]["lifecycle.module"]["failed"]
    assert [each["op"] for each in ran.findings] == ["upload"]


def test_the_correct_device_gives_the_right_values(tmp_path):
    Path(script := tmp_path / "reported.py").write_text(REPORTED)
    assert (ran := script_status(script))[0] == 0, ran[1]


@pytest.mark.parametrize("target", ["sim", "cpu"])
def test_no_false_alarm(cli, target):
    options = f"--op upload,download,side_stream --max-cases 144 {SMALL} --seed 2 --workers 1"
    ran = cli(f"fuzz --target {target} {options} --json")
    assert (ran.status, ran.json["compared"]) == (0, 144)
